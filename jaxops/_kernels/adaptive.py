"""Adaptive pooling with uneven bins, one axis at a time.

Bin i of m covers [floor(i n / m), ceil((i + 1) n / m)). The bins that hold element j follow the
same formula with n and m exchanged, so the backward pass is an adaptive pool too.
"""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxops._kernels.algebra import Op, mean_dtype, widened
from jaxops._kernels.dispatch import kernel
from jaxops._kernels.fence import fence
from jaxops._kernels.indexing import along, flat_positions, positions, take, transposed
from jaxops._kernels.reductions import reduce_terms
from jaxops._plan.resizing import ResizePlan
from jaxops._plan.sizes import MAX_SIZE

# Bins up to this wide are read in one fused pass. Wider ones are gathered, then reduced.
MAX_UNROLLED_TAPS = 16


@kernel
def adaptive_avg_pool(plan: ResizePlan, x: Array) -> Array:
    dtype = mean_dtype(x.dtype)
    x = widened(x, dtype)
    counts = jnp.ones((1,) * x.ndim, x.dtype)
    for number, axis in enumerate(_resized_axes(plan)):
        starts, stops = _bins(plan.shape[axis], plan.output_shape[axis])
        counts *= along(jnp.asarray(stops - starts, x.dtype), axis, x.ndim)
        x = _bin_sums(axis, plan.output_shape[axis], fence(x) if number else x)
    return (x / counts).astype(dtype)


@kernel
def adaptive_max_pool(plan: ResizePlan, x: Array, *, indexed: bool) -> Array | tuple[Array, Array]:
    indices = jnp.broadcast_to(flat_positions(x.shape, plan.axes), x.shape) if indexed else None
    for axis in reversed(_resized_axes(plan)):  # last axis first, for row-major ties
        y = fence(_bin_maxima(axis, plan.output_shape[axis], x))
        if indices is not None:
            indices = jnp.take_along_axis(indices, _winners(axis, x, y), axis, mode="clip")
        x = y
    return x if indices is None else (x, indices)


def _resized_axes(plan: ResizePlan) -> list[int]:
    return [axis for axis in plan.axes if plan.shape[axis] != plan.output_shape[axis]]


def _bins(length: int, count: int) -> tuple[np.ndarray, np.ndarray]:
    edges = np.arange(count + 1, dtype=np.int64) * length
    return (edges[:-1] // count).astype(np.int32), (-(-edges[1:] // count)).astype(np.int32)


def _fold_bins(
    op: Op,
    axis: int,
    count: int,
    term: Callable[..., Array],
    inputs: Sequence[Array],
    outputs: Sequence[Array] = (),
) -> Array:
    """Combine `term(position, *inputs there, *outputs)` over each of `count` bins."""
    shape = inputs[0].shape
    edges = _bins(shape[axis], count)
    width = int(np.max(edges[1] - edges[0]))
    starts, stops = (along(edge, axis, len(shape)) for edge in edges)

    def if_inside(value: Array, at: Array, stops: Array, *rest: Array) -> Array:
        return op.masked(term(at, value, *rest), at < stops)

    if width <= MAX_UNROLLED_TAPS:
        taps = []
        for at in (starts + tap for tap in range(width)):
            first, *rest = (take(x, at.ravel(), axis) for x in inputs)
            taps.append(if_inside(first, at, stops, *rest, *outputs))
        return functools.reduce(op.combine, taps)

    stops, *outputs = (jnp.expand_dims(y, axis + 1) for y in (stops, *outputs))
    at = jnp.expand_dims(starts, axis + 1) + along(positions(width), axis + 1, len(shape) + 1)
    first, *rest = (jnp.take(x, at.reshape(count, width), axis, mode="clip") for x in inputs)
    return reduce_terms(op, (axis + 1,), if_inside, first, at, stops, *rest, *outputs).squeeze(
        axis + 1
    )


@functools.partial(jax.custom_jvp, nondiff_argnums=(0, 1))
def _bin_sums(axis: int, count: int, x: Array) -> Array:
    return _fold_bins(Op.SUM, axis, count, lambda _, value: value, [x])


@_bin_sums.defjvp
def _(axis: int, count: int, primals: Any, tangents: Any) -> tuple[Array, Array]:
    y = _bin_sums(axis, count, *primals)
    backward = functools.partial(_bin_sums.fun, axis, primals[0].shape[axis])
    return y, transposed(backward, y.shape, *tangents)


@functools.partial(jax.custom_jvp, nondiff_argnums=(0, 1))
def _bin_maxima(axis: int, count: int, x: Array) -> Array:
    return _fold_bins(Op.MAX, axis, count, lambda _, value: value, [x])


@_bin_maxima.defjvp
def _(axis: int, count: int, primals: Any, tangents: Any) -> tuple[Array, Array]:
    (x,), (dx,) = primals, tangents
    y = fence(_bin_maxima(axis, count, x))

    def if_won(_: Array, g: Array, winner: Array, here: Array) -> Array:
        return jnp.where(winner == here, g, 0)

    def backward(g: Array, winners: Array) -> Array:
        here = along(positions(x.shape[axis]), axis, x.ndim)
        return _fold_bins(Op.SUM, axis, x.shape[axis], if_won, [g, winners], [here])

    return y, transposed(backward, y.shape, dx, _winners(axis, x, y))


def _winners(axis: int, x: Array, y: Array) -> Array:
    """The position along `axis` of the first element that equals its bin's maximum `y`."""

    def position_if_won(at: Array, value: Array, largest: Array) -> Array:
        return jnp.where((value == largest) | (value != value), at, MAX_SIZE)

    x, y = lax.stop_gradient((x, y))
    return fence(
        _fold_bins(Op.MIN, axis, y.shape[axis], position_if_won, [lax.optimization_barrier(x)], [y])
    )
