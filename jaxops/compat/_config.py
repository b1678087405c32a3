"""What the BigDL and DL4J classes share."""

import functools
from typing import Any, cast

from jaxops._plan.errors import BadType, BadValue, Function


class Config:
    """A frozen dataclass that normalises its own fields."""

    def _store(self, **fields: Any) -> None:
        for name, value in fields.items():
            object.__setattr__(self, name, value)


def refusing(method: Function) -> Function:
    """Raise every refusal as a `ValueError`, as upstream has one kind, and name the class."""

    @functools.wraps(method)
    def named(self: Any, *args: Any, **kwargs: Any) -> Any:
        try:
            return method(self, *args, **kwargs)
        except (BadType, BadValue) as error:
            owner = self if isinstance(self, type) else type(self)
            raise ValueError(f"{owner.__name__}: {error}") from None

    return cast(Function, named)
