"""How the BigDL and DL4J classes refuse."""

from typing import Any

from jaxops._plan.errors import Function, name_errors


def refusing(method: Function) -> Function:
    """Raise every refusal as a `ValueError`, as upstream has one kind, and name the class."""

    def owner(self: Any, *_: Any) -> str:
        return (self if isinstance(self, type) else type(self)).__name__

    return name_errors(method, owner, type_error=ValueError)
