"""Positions along an axis, and reads at them, in the forms that XLA fuses well."""

from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.typing import ArrayLike

from jaxops._plan.sizes import Shape, Size, known, resized


def positions(count: Size) -> Array:
    # JAX cannot always prove that a symbolic count is positive.
    return lax.iota(np.int32, count if known(count) else jax.core.max_dim(count, 1))


def as_index(size: Size) -> Any:
    """A size, which may be symbolic, as an int32 operand."""
    return np.int32(size) if known(size) else jnp.asarray(size).astype(np.int32)


def along(vector: ArrayLike, axis: int, rank: int) -> Array:
    """`vector` laid along one axis of `rank`, ready to broadcast."""
    return lax.expand_dims(vector, [other for other in range(rank) if other != axis])


def flat_positions(shape: Shape, axes: Sequence[int]) -> Array:
    """Each element's row-major index over `axes`, ready to broadcast."""
    flat = jnp.zeros((1,) * len(shape), np.int32)
    for axis in axes:
        flat = flat * as_index(shape[axis]) + along(positions(shape[axis]), axis, len(shape))
    return flat


def take(x: Array, indices: Any, axis: int) -> Array:
    """The slabs of `x` at a vector of `indices`, which are clamped into range."""
    others = tuple(other for other in range(x.ndim) if other != axis)
    sizes = [1 if other == axis else size for other, size in enumerate(x.shape)]
    numbers = lax.GatherDimensionNumbers(others, (axis,), (axis,))
    return lax.gather(x, lax.expand_dims(indices, [1]), numbers, sizes, mode="clip")


def pad_axis(x: Array, fill: Any, lo: Size, hi: Size, axis: int) -> Array:
    amounts = [(lo, hi, 0) if other == axis else (0, 0, 0) for other in range(x.ndim)]
    return lax.pad(x, np.array(fill, x.dtype), amounts)


def split_axis(x: Array, axis: int, *lengths: Size) -> Array:
    return x.reshape(*x.shape[:axis], *lengths, *x.shape[axis + 1 :])


def full_along(x: Array, shape: Shape, axes: Sequence[int]) -> Array:
    """`x`, which broadcasts to `shape`, at full length on `axes`."""
    return jnp.broadcast_to(x, resized(x.shape, {axis: shape[axis] for axis in axes}))


def with_rank(x: Array, rank: int) -> Array:
    """`x` with trailing axes of length 1."""
    return lax.expand_dims(x, range(x.ndim, rank))
