"""Errors are raised bare, and get the name of what the user called on their way out."""

import functools
import inspect
import reprlib
from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeVar, cast

Function = TypeVar("Function", bound=Callable[..., Any])

# Other libraries' keywords, and ours for each. The first that a function has is offered.
OUR_KEYWORDS = {
    **dict.fromkeys(
        ("kernel_size", "kernel_shape", "ksize", "pool_size", "window_shape", "window_size"),
        ("window", "window_shape", "pool_length"),
    ),
    **dict.fromkeys(("dim", "dims", "axis", "axes"), ("axes", "axis")),
    **dict.fromkeys(("pad", "pads", "pad_width"), ("padding",)),
    **dict.fromkeys(("constant_values", "fill_value"), ("value", "empty")),
    "stride": ("strides",),
    "strides": ("stride",),
    "dilations": ("dilation",),
    "keepdim": ("keepdims",),
    "norm_type": ("p",),
    "correction": ("ddof",),
    "where": ("mask",),
    "min_periods": ("min_count",),
    "padding_mode": ("mode",),
    "gamma": ("decay",),
    "centre": ("center",),
    "half_life": ("halflife",),
}


class BadValue(ValueError):
    """A `ValueError` that does not yet name its function."""


class BadType(TypeError):
    """A `TypeError` that does not yet name its function."""


def show(name: str, value: object) -> str:
    """An argument as the user typed it, cut short if it is huge."""
    return f"{name}={reprlib.repr(value)}"


def named(name: str, complaint: str, kind: type[Exception]) -> Exception:
    error = kind(f"{name}: {complaint}")
    error.complaint = complaint  # type: ignore[attr-defined]  # so that a caller can rename it
    return error


def name_errors(
    function: Function,
    name: Callable[..., str],
    type_error: type[Exception] = TypeError,
    *,
    rename: bool = True,
) -> Function:
    """Put `name(*args)` in front of the errors, and with `rename`, of those of ops it calls."""

    @functools.wraps(function)
    def naming(*args: Any, **kwargs: Any) -> Any:
        try:
            return function(*args, **kwargs)
        except (ValueError, TypeError) as error:
            kind = ValueError if isinstance(error, ValueError) else type_error
            complaint: str | None
            if isinstance(error, (BadValue, BadType)):
                complaint = str(error)
            elif hasattr(error, "complaint"):
                complaint = error.complaint if rename else None
            else:
                kind = TypeError
                complaint = misfit(name(*args), inspect.signature(function), args, kwargs)
            if complaint is None:
                raise
            raise named(name(*args), complaint, kind) from None

    return cast(Function, naming)


def public(function: Function) -> Function:
    """Put the function's name in front of its errors."""
    return name_errors(function, lambda *_: function.__name__)


def public_entry(function: Function) -> Function:
    """`public`, for a function that runs the user's own code, whose errors keep their names."""
    return name_errors(function, lambda *_: function.__name__, rename=False)


def public_method(method: Function) -> Function:
    """Put the name of the method's class in front of its errors."""
    return name_errors(method, lambda self, *_: type(self).__name__)


def unknown_keyword(key: str, names: Sequence[str]) -> str:
    ours = [word for word in OUR_KEYWORDS.get(key, ()) if word in names]
    fix = f"use {ours[0]}=" if ours else f"the arguments are {', '.join(names)}"
    if key == "where" and ours:
        fix += ", at the rank of x: a shorter mask lines up with the leading axes, and not the last"
    return f"there is no argument {key}=; {fix}"


def misfit(
    name: str, signature: inspect.Signature, args: Sequence[Any], kwargs: Mapping[str, Any]
) -> str | None:
    """Why a call does not fit `signature`, and how to write it. `None` if it fits."""
    try:
        signature.bind(*args, **kwargs)
    except TypeError as error:
        problem = str(error)
    else:
        return None
    parameters = signature.parameters
    names = [key for key in parameters if key not in ("self", "cls", "parent")]
    is_open = any(p.kind == p.VAR_KEYWORD for p in parameters.values())
    for key in kwargs:
        if key not in parameters and not is_open:
            return unknown_keyword(key, names)
    positional = sum(p.kind < p.KEYWORD_ONLY for p in parameters.values())
    if not positional < len(args) <= len(parameters) - is_open:
        return f"{problem}; the arguments are {', '.join(names)}"
    call = []
    for number, (key, value) in enumerate(zip(parameters, args, strict=False)):
        text = key if hasattr(value, "shape") else reprlib.repr(value)
        if key in names:
            call.append(text if number < positional else f"{key}={text}")
    return f"too many positional arguments; write {name}({', '.join(call)})"
