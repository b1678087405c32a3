"""Positions along an axis, and reads at them, in the forms that XLA fuses well."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.typing import ArrayLike

from jaxops._kernels.core.settings import portable_target
from jaxops._plan.sizes import Shape, Size, known, resized

CPU_COPIES_GATHERS = jax.__version_info__ >= (0, 12, 1)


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


def unravelled(number: Array, sizes: Sequence[int]) -> list[Array]:
    """`jnp.unravel_index`, which would widen its results under `jax_enable_x64`."""
    return [number // math.prod(sizes[axis + 1 :]) % size for axis, size in enumerate(sizes)]


def take(x: Array, indices: Any, axis: int) -> Array:
    """The slabs of `x` at `indices`, which are clamped into range. Their axes replace `axis`."""
    if indices.ndim > 1:
        return split_axis(take(x, indices.ravel(), axis), axis, *indices.shape)
    others = tuple(other for other in range(x.ndim) if other != axis)
    sizes = [1 if other == axis else size for other, size in enumerate(x.shape)]
    numbers = lax.GatherDimensionNumbers(others, (axis,), (axis,))
    return lax.gather(x, lax.expand_dims(indices, [1]), numbers, sizes, mode="clip")


def take_in_order(x: Array, indices: Any, axis: int) -> Array:
    """`take` for CPU, whose compiler may gather with `axis` outermost, and then copy the result.

    With indices for each position on the axes before, it writes the result as it lies in memory.
    """
    if not CPU_COPIES_GATHERS:
        return take(x, indices, axis)
    before, after = tuple(range(axis)), tuple(range(axis + 1, x.ndim))
    indices = lax.broadcast_in_dim(indices, (*x.shape[:axis], indices.shape[0], 1), [axis])
    numbers = lax.GatherDimensionNumbers(after, (axis,), (axis,), before, before)
    return lax.gather(x, indices, numbers, (1,) * (axis + 1) + x.shape[axis + 1 :], mode="clip")


def take_along(x: Array, indices: Array, axis: int) -> Array:
    """For each of the other positions, its own elements. The two broadcast on the other axes."""
    return jnp.take_along_axis(x, jnp.maximum(indices, 0), axis, mode="clip")


def padded(x: Array, fill: Any, amounts: Mapping[int, tuple[Size, Size]]) -> Array:
    """`x` with `(lo, hi)` copies of `fill` on some axes."""
    pairs = resized(((0, 0),) * x.ndim, amounts)
    if portable_target.value == "onnx":  # jax2onnx refuses `lax.pad` beside a symbolic batch
        return jnp.pad(x, pairs, constant_values=np.array(fill, x.dtype))
    return lax.pad(x, np.array(fill, x.dtype), [(lo, hi, 0) for lo, hi in pairs])


def spaced(x: Array, fill: Any, amounts: Sequence[tuple[int, int, int]]) -> Array:
    """`lax.pad`, whose padding between the elements a converter does not know."""
    if portable_target.value is None:
        return lax.pad(x, np.array(fill, x.dtype), amounts)
    for axis, (*_, gap) in enumerate(amounts):
        if gap and (length := x.shape[axis]) > 1:
            x = pad_axis(split_axis(x, axis, length, 1), fill, 0, gap, axis + 1)
            x = lax.slice_in_dim(lax.collapse(x, axis, axis + 2), 0, -gap, axis=axis)
    return padded(x, fill, {axis: (lo, hi) for axis, (lo, hi, _) in enumerate(amounts)})


def pad_axis(x: Array, fill: Any, lo: Size, hi: Size, axis: int) -> Array:
    return padded(x, fill, {axis: (lo, hi)})


def split_axis(x: Array, axis: int, *lengths: Size) -> Array:
    return x.reshape(*x.shape[:axis], *lengths, *x.shape[axis + 1 :])


def full_along(x: Array, shape: Shape, axes: Sequence[int]) -> Array:
    """`x`, which broadcasts to `shape`, at full length on `axes`."""
    return jnp.broadcast_to(x, resized(x.shape, {axis: shape[axis] for axis in axes}))


def with_rank(x: Array, rank: int) -> Array:
    """`x` with trailing axes of length 1."""
    return lax.expand_dims(x, range(x.ndim, rank))
