"""Sizes, which may be unknown or symbolic, and their limits."""

import math
from collections.abc import Iterable, Mapping
from typing import Any, TypeAlias

from jaxops._plan.errors import BadValue

Size: TypeAlias = Any
"""An int, `None` (unknown), or a symbolic dimension of `jax.export`."""
Shape: TypeAlias = tuple[Size, ...]

# Positions are computed in int32.
MAX_SIZE = 2**31 - 1
# An op may enlarge its input to this many elements, or by this factor, whichever is more.
MAX_GROWN_ELEMENTS = 2**30
MAX_GROWTH = 64


def is_symbolic(size: Size) -> bool:
    """Whether it is a length that an export leaves open. A traced integer is not."""
    return hasattr(size, "dimension_as_value") and not hasattr(size, "aval")


def known(*sizes: Size) -> bool:
    """Whether these are plain ints. Checks on any other size are skipped."""
    return all(isinstance(size, int) for size in sizes)


def ceil_div(size: Size, divisor: Size) -> Size:
    return (size + divisor - 1) // divisor


def known_product(sizes: Iterable[Size]) -> int:
    return math.prod(size for size in sizes if known(size))


def most_elements(shape: Shape, axes: Iterable[int]) -> int:
    """A bound on the elements of a group that lies along these axes."""
    lengths = [shape[axis] for axis in axes]
    return math.prod(lengths) if known(*lengths) else MAX_SIZE


def resized(shape: Shape, lengths: Mapping[int, Size]) -> Shape:
    return tuple(lengths.get(axis, size) for axis, size in enumerate(shape))


def interleaved(shape: Shape, splits: Mapping[int, tuple[Size, Size]]) -> Shape:
    """`shape` with some axes split in two."""
    return tuple(part for axis, size in enumerate(shape) for part in splits.get(axis, (size,)))


def tap_axes(axes: Iterable[int]) -> tuple[int, ...]:
    """Where the second halves are, once the ascending `axes` have been split in two."""
    return tuple(axis + number for number, axis in enumerate(axes, 1))


def check_growth(cause: str, shape: Shape, lengths: Mapping[int, Size]) -> None:
    """Refuse to take the axes of `shape` to `lengths` if that passes the size limits."""
    grown = resized(shape, lengths)
    elements = max(MAX_GROWN_ELEMENTS, MAX_GROWTH * known_product(shape))
    too_long = any(known(length) and length > MAX_SIZE for length in lengths.values())
    if too_long or known_product(size or 1 for size in grown if known(size)) > elements:
        raise BadValue(
            f"{cause} takes input shape {shape} to {grown}, past the size limit ({MAX_SIZE} "
            f"along an axis, {elements} elements for this input); use smaller sizes"
        )


def check_indices_fit(cause: str, shape: Shape, axes: Iterable[int]) -> None:
    axes = tuple(axes)
    if known_product(shape[axis] for axis in axes) > MAX_SIZE:
        raise BadValue(
            f"{cause} needs indices beyond int32 for axes {axes} of shape {shape}; "
            "take fewer axes at a time"
        )
