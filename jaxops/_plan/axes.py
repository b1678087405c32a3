"""Which axes an op works on, and how per-axis options line up with them."""

from typing import Any

from jaxops._plan import arguments
from jaxops._plan.arguments import ParsedInts
from jaxops._plan.errors import BadValue, show
from jaxops._plan.sizes import Shape


def parse_axes(axes: Any, name: str = "axes") -> ParsedInts | None:
    if axes is None:
        return None
    parsed = arguments.integers(name, axes)
    if isinstance(parsed, tuple) and len(set(parsed)) < len(parsed):
        raise BadValue(f"{name}={parsed} repeats an axis; name each axis once")
    return parsed


def as_tuple(axes: ParsedInts) -> tuple[int, ...]:
    return axes if isinstance(axes, tuple) else (axes,)


def named_axes(shape: Shape, axes: ParsedInts, name: str = "axes") -> tuple[int, ...]:
    """The axes counted from 0, in the order given."""
    rank = len(shape)
    if not all(-rank <= axis < rank for axis in as_tuple(axes)):
        fix = f"use {-rank} to {rank - 1}" if rank else "a scalar has no axes"
        raise BadValue(f"{name}={axes} is out of range for input shape {shape}; {fix}")
    resolved = tuple(axis % rank for axis in as_tuple(axes))
    if len(set(resolved)) < len(resolved):
        raise BadValue(f"{name}={axes} repeats an axis of input shape {shape}; name each axis once")
    return resolved


def choose_axes(
    shape: Shape, axes: ParsedInts | None, name: str = "", sizes: object = None
) -> tuple[int, ...]:
    """`axes` if given, or else those implied by `sizes`, the op's second argument."""
    rank = len(shape)
    if axes is not None:
        return named_axes(shape, axes)
    if isinstance(sizes, tuple):
        if len(sizes) > rank:
            raise BadValue(
                f"{name}={sizes} has more entries than input shape {shape} has axes; "
                "give one entry per axis"
            )
        stop = rank if len(sizes) == rank else rank - 1
        return tuple(range(stop - len(sizes), stop))
    if rank == 0:
        raise BadValue("input shape () has no axes; pass an array of rank 1 or more")
    if rank == 2:
        raise BadValue(
            f"axes=None is ambiguous for input shape {shape}; pass axes=0 for "
            "(length, channels), axes=1 for (batch, length) or axes=(0, 1) for an image"
        )
    return (0,) if rank == 1 else tuple(range(1, rank - 1))


def check_lengths(axes: ParsedInts | None, **options: object) -> None:
    """Refuse per-axis options that disagree on the number of axes."""
    counted = [("axes", axes, len(as_tuple(axes)))] if axes is not None else []
    counted += [(name, v, len(v)) for name, v in options.items() if isinstance(v, tuple)]
    for name, value, count in counted[1:]:
        if count != counted[0][2]:
            raise BadValue(
                f"{show(name, value)} has {count} entries, but {show(*counted[0][:2])} has "
                f"{counted[0][2]}; give one int, or one entry per axis"
            )


def per_axis(name: str, value: Any, axes: tuple[int, ...], shape: Shape) -> tuple[Any, ...]:
    if not isinstance(value, tuple):
        return (value,) * len(axes)
    if len(value) != len(axes):
        raise BadValue(
            f"{name}={value} has {len(value)} entries for axes {axes} of input shape {shape}; "
            "give one entry per axis, or pass axes"
        )
    return value


def check_mask(mask: Shape, shape: Shape, axes: tuple[int, ...], name: str = "mask") -> None:
    may_be_short = bool(shape) and len(shape) - 1 not in axes
    has_rank = len(mask) in (len(shape), len(shape) - may_be_short)
    if has_rank and all(m in (1, n) for m, n in zip(mask, shape, strict=False)):
        return
    short = f", or shape {shape[:-1]}" if may_be_short else ""
    raise BadValue(
        f"{name} of shape {mask} does not fit input shape {shape}; give it rank {len(shape)}, "
        f"with 1 on the axes it should broadcast over{short}"
    )
