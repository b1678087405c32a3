"""Positions along an axis, and reads at them, in the forms that XLA fuses well."""

import functools
import math
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.typing import ArrayLike

from jaxops._kernels.core.monoids import Op
from jaxops._plan.sizes import MAX_SIZE, Shape, Size, known, resized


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


def starts_of(sizes: Array, axis: int = 0) -> Array:
    """Where each run begins, if runs of these sizes lie end to end."""
    # For a GPU, JAX lowers a forward `cumsum` to an op that the CPU compiler aborts on, if one
    # export is made for both. It lowers a reversed one in the ordinary way.
    return sizes.sum(axis, sizes.dtype, keepdims=True) - lax.cumsum(sizes, axis, reverse=True)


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


def take_along(x: Array, indices: Array, axis: int) -> Array:
    """For each of the other positions, its own elements. The two broadcast on the other axes."""
    return jnp.take_along_axis(x, jnp.maximum(indices, 0), axis, mode="clip")


def padded(x: Array, fill: Any, amounts: Mapping[int, tuple[Size, Size]]) -> Array:
    """`x` with `(lo, hi)` copies of `fill` on some axes."""
    pairs = resized(((0, 0),) * x.ndim, amounts)
    return lax.pad(x, np.array(fill, x.dtype), [(lo, hi, 0) for lo, hi in pairs])


def surrounded(x: Array, value: Any, amounts: Mapping[int, tuple[Size, Size]]) -> Array:
    """`padded`, with a value that may be traced, or an array with length 1 on the padded axes."""
    if isinstance(value, (np.ndarray, np.generic)) and not value.ndim:
        return padded(x, value, amounts)
    # `lax.pad` takes one number, and fails to differentiate with respect to it alone.
    inside = jnp.ones([n if axis in amounts else 1 for axis, n in enumerate(x.shape)], bool)
    value = lax.broadcast_to_rank(value, x.ndim)
    return jnp.where(padded(inside, False, amounts), padded(x, 0, amounts), value)


def pad_axis(x: Array, fill: Any, lo: Size, hi: Size, axis: int) -> Array:
    return padded(x, fill, {axis: (lo, hi)})


def scatter(op: Op, x: Array, rows: Array, count: Size) -> Array:
    """A table of `count` rows, into which those of `x` are merged, unless out of range."""
    blank = lax.full_like(x, op.identity(x.dtype), shape=(count, *x.shape[1:]))
    numbers = lax.ScatterDimensionNumbers(tuple(range(1, x.ndim)), (0,), (0,))
    into = {Op.SUM: lax.scatter_add, Op.MAX: lax.scatter_max, Op.MIN: lax.scatter_min}[op]
    return into(blank, rows[:, None], x, numbers, mode="drop")


def split_axis(x: Array, axis: int, *lengths: Size) -> Array:
    return x.reshape(*x.shape[:axis], *lengths, *x.shape[axis + 1 :])


def full_along(x: Array, shape: Shape, axes: Sequence[int]) -> Array:
    """`x`, which broadcasts to `shape`, at full length on `axes`."""
    return jnp.broadcast_to(x, resized(x.shape, {axis: shape[axis] for axis in axes}))


def with_rank(x: Array, rank: int) -> Array:
    """`x` with trailing axes of length 1."""
    return lax.expand_dims(x, range(x.ndim, rank))


def multiply_divide(x: Any, factor: Any, divisor: Any, most: int) -> tuple[Any, ...]:
    """`divmod(x * factor, divisor)` within 32 bits, for `x` from 0 to `most`.

    The factor and the divisor are both ints or both traced.
    """
    if not isinstance(x, Array):
        return tuple(map(np.int32, divmod(np.int64(x) * factor, divisor)))
    if isinstance(factor, int) and most * factor <= MAX_SIZE:
        return lax.div(x * factor, np.int32(divisor)), lax.rem(x * factor, np.int32(divisor))
    quotient = rest = jnp.zeros_like(x)
    for bit, multiple in enumerate(_doublings(factor, divisor, most.bit_length())):
        is_set = lax.rem(lax.div(x, np.int32(1 << bit)), np.int32(2))  # this is long multiplication
        quotient, rest = _added((quotient, rest), [is_set * one for one in multiple], divisor)
    return quotient, rest


def _doublings(factor: Any, divisor: Any, count: int) -> Iterable[Sequence[Any]]:
    """`divmod(factor << bit, divisor)` for each of so many bits."""
    if isinstance(factor, int):
        return [divmod(factor << bit, divisor) for bit in range(count)]
    double = lambda pair, _: (_added(pair, pair, divisor), pair)  # noqa: E731
    return zip(*lax.scan(double, divmod(factor, divisor), length=count)[1], strict=True)


def _added(a: Sequence[Any], b: Sequence[Any], divisor: Any) -> tuple[Array, Array]:
    """The sum of two numbers that are each a quotient and a rest. No step exceeds the divisor."""
    carries = a[1] >= divisor - b[1]
    rest = jnp.where(carries, a[1] - (divisor - b[1]), a[1] + b[1])
    return a[0] + b[0] + carries.astype(np.int32), rest


def varying_alike(arrays: list[Any]) -> list[Any]:
    """In a `shard_map`, make each array vary over all the mesh axes that any of them does."""
    if not jax.sharding.get_abstract_mesh().manual_axes:
        return arrays
    true = functools.reduce(lax.bitwise_and, [lax.full_like(a, True, bool, ()) for a in arrays])
    return [lax.select(true, a, a) for a in map(jnp.asarray, arrays)]
