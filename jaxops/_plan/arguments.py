"""Arguments as people type them, turned into plain ints, floats, strings and tuples."""

import math
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias, TypeVar

from jaxops._plan.errors import BadType, BadValue, show
from jaxops._plan.sizes import MAX_SIZE, Shape, is_symbolic

Entry = TypeVar("Entry")

Ints: TypeAlias = int | Sequence[int]
"""One int for all axes, or one per axis."""
Pads: TypeAlias = int | Sequence[int | Sequence[int]]
"""One int for all axes, or an int or a (lo, hi) pair per axis."""
Sizes: TypeAlias = int | Sequence[int | None] | None
Scales: TypeAlias = float | Sequence[float | None] | None
ShapeLike: TypeAlias = Sequence[int | None]
OutputShape: TypeAlias = tuple[int | None, ...]

ParsedInts: TypeAlias = int | tuple[int, ...]
ParsedPads: TypeAlias = int | tuple[int | tuple[int, int], ...]


def static(name: str, value: Any) -> Any:
    """`value` with arrays and NumPy scalars as Python's own types, and sequences as tuples."""
    if value is None or isinstance(value, (bool, int, str)):
        return value
    if isinstance(value, (tuple, list, range)):
        if value[64:]:
            raise BadValue(f"{show(name, value)} is too long; give at most one entry per axis")
        return tuple([static(name, entry) for entry in value])
    if hasattr(value, "tolist"):
        try:
            listed = value.tolist()
        except TypeError:
            raise BadType(
                f"{name} is a traced array, but it must be known while tracing; "
                "pass a Python value, or list it in jit's static_argnames"
            ) from None
        return static(name, listed) if isinstance(listed, list) else listed
    return value


def _checked(name: str, whole: Any, entry: Any, least: int) -> int:
    if isinstance(entry, bool) or not isinstance(entry, int):
        found = type(entry).__name__
        raise BadType(f"{show(name, whole)} has a {found} where a whole number belongs; use an int")
    if entry < least:
        raise BadValue(f"{show(name, whole)} is too small; use {least} or more")
    if entry > MAX_SIZE:
        raise BadValue(f"{show(name, whole)} is past the size limit; use {MAX_SIZE} or less")
    return int(entry)


def _each(name: str, value: Any, parse: Callable[[Any], Entry]) -> Entry | tuple[Entry, ...]:
    if not isinstance(value, tuple):
        return parse(value)
    if not value:
        raise BadValue(f"{name}=() is empty; give one entry per axis")
    return tuple([parse(entry) for entry in value])


def integer(name: str, value: Any, least: int = -MAX_SIZE) -> int:
    value = static(name, value)
    return _checked(name, value, value, least)


def integers(name: str, value: Any, least: int = -MAX_SIZE) -> ParsedInts:
    value = static(name, value)
    return _each(name, value, lambda entry: _checked(name, value, entry, least))


def optional_sizes(name: str, value: Any, least: int = 1) -> int | tuple[int | None, ...] | None:
    value = static(name, value)
    return _each(
        name, value, lambda size: None if size is None else _checked(name, value, size, least)
    )


def pads(name: str, value: Any, least: int, *, single_axis: bool) -> ParsedPads:
    """Padding amounts. For a `single_axis`, given as an int, a bare pair is (lo, hi)."""
    value = static(name, value)

    def amount(entry: Any) -> int | tuple[int, int]:
        if not isinstance(entry, tuple):
            return _checked(name, value, entry, least)
        if len(entry) != 2:
            raise BadValue(f"{show(name, value)} holds {entry}; give (lo, hi) pairs")
        return _checked(name, value, entry[0], least), _checked(name, value, entry[1], least)

    is_flat = isinstance(value, tuple) and not any(isinstance(entry, tuple) for entry in value)
    if single_axis and is_flat and len(value) == 2:
        return (amount(value),)
    return _each(name, value, amount)


def pair(amount: int | tuple[int, int]) -> tuple[int, int]:
    return amount if isinstance(amount, tuple) else (amount, amount)


def flag(name: str, value: Any) -> bool:
    value = static(name, value)
    if not isinstance(value, int) or value not in (0, 1):
        raise BadType(f"{show(name, value)} is not a flag; use True or False")
    return bool(value)


def choice(name: str, value: Any, names: Sequence[str]) -> str:
    """The one of `names` that `value` spells, in any letter case."""
    if not isinstance(value, str):
        raise BadType(f"{show(name, value)} is not a name; use one of {', '.join(names)}")
    for known in names:
        if known.lower() == value.lower():
            return known
    raise BadValue(f"{show(name, value)} is unknown; use one of {', '.join(names)}")


def real(name: str, value: Any) -> float:
    value = static(name, value)
    if isinstance(value, bool) or not isinstance(value, (int, float)):
        raise BadType(f"{show(name, value)} is not a real number; use an int or a float")
    try:
        return float(value)
    except OverflowError:
        raise BadValue(f"{show(name, value)} is too large; use what a float can hold") from None


def number(name: str, value: Any) -> complex:
    """A fill value: any one number, or a bool."""
    value = static(name, value)
    if not isinstance(value, (int, float, complex)):
        raise BadType(f"{show(name, value)} is not a number; use a single number")
    return value


def exponent(name: str, value: Any) -> float:
    p = real(name, value)
    if not p > 0:
        raise BadValue(f"{name}={p} is not a valid exponent; use a number above 0, or inf")
    return max(p, 1e-30)  # float32 would flush a smaller one to 0, and the results are the same


def fraction(name: str, value: Any) -> float:
    found = real(name, value)
    if not 0 <= found <= 1:
        raise BadValue(f"{name}={found} is not a fraction; use a number from 0 to 1")
    return found


def scales(name: str, value: Any) -> Any:
    """A number above 0, or one for each axis, which may be `None`."""

    def scale(entry: Any) -> float | None:
        if entry is not None and not 0 < real(name, entry) < math.inf:
            raise BadValue(f"{show(name, value)} is not a scale; use finite numbers above 0")
        return entry and float(entry)

    return _each(name, static(name, value), scale)


def fractions(name: str, value: Any) -> float | tuple[float, ...]:
    """One, or a sequence of any length."""
    if isinstance(value, (tuple, list)) or len(getattr(value, "shape", ())) > 0:
        if not len(value):
            raise BadValue(f"{name}=() is empty; give a number from 0 to 1, or several")
        return tuple(fraction(name, entry) for entry in value)
    return fraction(name, value)


def epsilon(name: str, value: Any) -> float:
    eps = real(name, value)
    if not 0 <= eps < math.inf:
        raise BadValue(f"{name}={eps} is not a valid floor; use a finite number, 0 or more")
    return eps


def shape(value: Any, name: str = "shape") -> Shape:
    value = static(name, value)
    if not isinstance(value, tuple):
        raise BadType(f"{show(name, value)} is not a shape; use a tuple of ints and None")
    for size in value:
        if size is None or is_symbolic(size):
            continue
        if isinstance(size, bool) or not isinstance(size, int):
            raise BadType(f"{show(name, value)} holds {size!r}; use ints, and None for unknown")
        if size < 0:
            raise BadValue(f"{show(name, value)} holds a negative size; use None for unknown")
    return value


class Config:
    """A dataclass that replaces its fields with their checked, hashable forms."""

    def _store(self, **fields: Any) -> None:
        for name, value in fields.items():
            object.__setattr__(self, name, value)  # it may be frozen
