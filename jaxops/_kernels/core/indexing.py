"""Positions along an axis, and reads at them, in the forms that XLA fuses well."""

import functools
import math
import operator
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.typing import ArrayLike

from jaxops._kernels.core.monoids import Op
from jaxops._kernels.core.settings import is_portable, shards
from jaxops._kernels.core.workarounds import CPU_COPIES_GATHERS, SCATTERS_FILLER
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
    # For a GPU a forward sum is a scan, on which a CPU can abort in a program exported for both.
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


def take_in_order(x: Array, indices: Any, axis: int) -> Array:
    """`take` for CPU, whose compiler may gather with `axis` outermost, and then copy the result.

    With indices for each position on the axes before, it writes the result as it lies in memory.
    """
    if is_portable() or not CPU_COPIES_GATHERS:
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
    return lax.pad(x, np.array(fill, x.dtype), [(lo, hi, 0) for lo, hi in pairs])


def surrounded(x: Array, value: Any, amounts: Mapping[int, tuple[Size, Size]]) -> Array:
    """`padded`, with a value that may be traced, or an array with length 1 on the padded axes."""
    if isinstance(value, (np.ndarray, np.generic)) and not value.ndim:
        return padded(x, value, amounts)
    # `lax.pad` takes one number, and fails to differentiate with respect to it alone.
    inside = jnp.ones([n if axis in amounts else 1 for axis, n in enumerate(x.shape)], bool)
    value = lax.broadcast_to_rank(value, x.ndim)
    return jnp.where(padded(inside, False, amounts), padded(x, 0, amounts), value)


# XLA's partitioner gives wrong values for a pad that adds both between the elements and at the
# ends, and for a strided slice of one element. The next two functions and their transposes emit
# neither. Where whole strides fill an axis they reshape it, or their two steps would send borders.


def spaced(x: Array, fill: Any, amounts: Sequence[tuple[int, int, int]]) -> Array:
    """`lax.pad`. A converter does not know its padding between the elements."""
    fills_strides = all(lo + hi == gap and min(lo, hi) >= 0 for lo, hi, gap in amounts)
    if shards.value > 1 and fills_strides and 0 not in x.shape:
        for axis, (lo, hi, _) in enumerate(amounts):
            x = pad_axis(split_axis(x, axis, x.shape[axis], 1), fill, lo, hi, axis + 1)
            x = lax.collapse(x, axis, axis + 2)
        return x
    if not is_portable() and any(gap for *_, gap in amounts):
        x = lax.pad(x, np.array(fill, x.dtype), [(0, 0, gap) for *_, gap in amounts])
    for axis, (*_, gap) in enumerate(amounts):
        if is_portable() and gap and (length := x.shape[axis]) > 1:
            x = pad_axis(split_axis(x, axis, length, 1), fill, 0, gap, axis + 1)
            x = lax.slice_in_dim(lax.collapse(x, axis, axis + 2), 0, -gap, axis=axis)
    return padded(x, fill, {axis: (lo, hi) for axis, (lo, hi, _) in enumerate(amounts)})


def strided(x: Array, start: Size, count: Size, stride: int, axis: int) -> Array:
    """`count` slabs of `x`, a stride apart."""
    if count in (0, 1) or stride == 1:
        return lax.slice_in_dim(x, start, start + count, axis=axis)
    if shards.value > 1 and count * stride == x.shape[axis]:
        return lax.index_in_dim(split_axis(x, axis, count, stride), start, axis + 1, False)
    x = lax.slice_in_dim(x, start, start + (count - 1) * stride + 1, axis=axis)
    return lax.slice_in_dim(x, 0, None, stride, axis)


def pad_axis(x: Array, fill: Any, lo: Size, hi: Size, axis: int) -> Array:
    return padded(x, fill, {axis: (lo, hi)})


def scatter(op: Op, x: Array, rows: Array, count: Size) -> Array:
    """A table of `count` rows, into which those of `x` are merged, unless out of range."""
    blank = lax.full_like(x, op.identity(x.dtype), shape=(count, *x.shape[1:]))
    numbers = lax.ScatterDimensionNumbers(tuple(range(1, x.ndim)), (0,), (0,))
    into = {Op.SUM: lax.scatter_add, Op.MAX: lax.scatter_max, Op.MIN: lax.scatter_min}[op]
    return into(blank, rows[:, None], x, numbers, mode="drop")


def spare_rows() -> int:
    """1 if a scatter needs a row 0 for the filler of uneven shards, and otherwise 0."""
    return int(SCATTERS_FILLER and (shards.value > 1 or is_portable()))


def split_axis(x: Array, axis: int, *lengths: Size) -> Array:
    return x.reshape(*x.shape[:axis], *lengths, *x.shape[axis + 1 :])


def full_along(x: Array, shape: Shape, axes: Sequence[int]) -> Array:
    """`x`, which broadcasts to `shape`, at full length on `axes`."""
    return jnp.broadcast_to(x, resized(x.shape, {axis: shape[axis] for axis in axes}))


def with_rank(x: Array, rank: int) -> Array:
    """`x` with trailing axes of length 1."""
    return lax.expand_dims(x, range(x.ndim, rank))


def multiply_divide(x: Any, factor: int, divisor: int, most: int) -> tuple[Any, ...]:
    """`divmod(x * factor, divisor)` within 32 bits, for `x` from 0 to `most`."""
    if not isinstance(x, Array):
        return tuple(map(np.int32, divmod(int(x) * factor, divisor)))
    if most * factor <= MAX_SIZE:
        return lax.div(x * factor, np.int32(divisor)), lax.rem(x * factor, np.int32(divisor))
    quotient = rest = jnp.zeros_like(x)
    for bit in range(most.bit_length()):  # long multiplication
        is_set = lax.rem(lax.div(x, np.int32(1 << bit)), np.int32(2))
        whole, part = (is_set * amount for amount in divmod(factor << bit, divisor))
        carries = rest >= divisor - part
        quotient += whole + carries.astype(np.int32)
        rest = jnp.where(carries, rest - (divisor - part), rest + part)
    return quotient, rest


def repeat(step: Callable[[Any, Any], Any], carry: Any, count: int) -> Any:
    """`carry = step(carry, turn)` for `count` turns. A portable program has no loops."""
    if is_portable():
        return functools.reduce(step, map(np.int32, range(count)), carry)
    return lax.scan(lambda *both: (step(*both), None), carry, positions(count))[0]


def accumulate(step: Callable[[Any, Any], Any], carry: Any, xs: Any) -> tuple[Any, Any]:
    """`carry = step(carry, x)` along the first axis of `xs`: the last carry, and all of them."""
    if not is_portable():
        return lax.scan(lambda *both: (step(*both),) * 2, carry, xs)
    each = []
    for number in range(len(jax.tree.leaves(xs)[0])):
        each.append(carry := step(carry, jax.tree.map(operator.itemgetter(number), xs)))
    return carry, jax.tree.map(lambda *rows: jnp.stack(rows), *each)


def varying_alike(arrays: list[Any]) -> list[Any]:
    """In a `shard_map`, make each array vary over all the mesh axes that any of them does."""
    if not jax.sharding.get_abstract_mesh().manual_axes:
        return arrays
    true = functools.reduce(lax.bitwise_and, [lax.full_like(a, True, bool, ()) for a in arrays])
    return [lax.select(true, a, a) for a in map(jnp.asarray, arrays)]
