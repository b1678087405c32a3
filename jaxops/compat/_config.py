"""What the BigDL and DL4J classes share."""

from typing import Any

from jaxops._plan.errors import Function, name_errors


class Config:
    """A frozen dataclass that normalises its own fields."""

    def _store(self, **fields: Any) -> None:
        for name, value in fields.items():
            object.__setattr__(self, name, value)


def refusing(method: Function) -> Function:
    """Raise every refusal as a `ValueError`, as upstream has one kind, and name the class."""

    def owner(self: Any, *_: Any) -> str:
        return (self if isinstance(self, type) else type(self)).__name__

    return name_errors(method, owner, type_error=ValueError)
