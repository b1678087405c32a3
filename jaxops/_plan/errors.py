"""Errors are raised bare, and get the name of the public function once, on their way out."""

import functools
import reprlib
from collections.abc import Callable
from typing import Any, TypeVar, cast

Function = TypeVar("Function", bound=Callable[..., Any])


class BadValue(ValueError):
    """A `ValueError` that does not yet name its function."""


class BadType(TypeError):
    """A `TypeError` that does not yet name its function."""


def show(name: str, value: object) -> str:
    """An argument as the user typed it, cut short if it is huge."""
    return f"{name}={reprlib.repr(value)}"


def name_errors(
    function: Function, name: Callable[..., str], type_error: type[Exception] = TypeError
) -> Function:
    @functools.wraps(function)
    def named(*args: Any, **kwargs: Any) -> Any:
        try:
            return function(*args, **kwargs)
        except BadValue as error:
            raise ValueError(f"{name(*args)}: {error}") from None
        except BadType as error:
            raise type_error(f"{name(*args)}: {error}") from None

    return cast(Function, named)


def public(function: Function) -> Function:
    """Put the function's name in front of its errors."""
    return name_errors(function, lambda *_: function.__name__)


def public_method(method: Function) -> Function:
    """Put the name of the method's class in front of its errors."""
    return name_errors(method, lambda self, *_: type(self).__name__)
