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
from jaxops._kernels.fence import fence, read_once
from jaxops._kernels.indexing import along, flat_positions, positions, take, transposed
from jaxops._kernels.reductions import reduce_axes
from jaxops._plan.resizing import ResizePlan
from jaxops._plan.sizes import MAX_SIZE, ceil_div

# The most taps that one fused pass reads.
MAX_TAPS = 16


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
    dtype, x = x.dtype, widened(read_once(x), x.dtype)
    indices = jnp.broadcast_to(flat_positions(x.shape, plan.axes), x.shape) if indexed else None
    for axis in reversed(_resized_axes(plan)):  # last axis first, for row-major ties
        y = fence(_bin_maxima(axis, plan.output_shape[axis], x))
        if indices is not None:
            indices = jnp.take_along_axis(indices, _winners(axis, x, y), axis, mode="clip")
        x = y
    return x.astype(dtype) if indices is None else (x.astype(dtype), indices)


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
    starts, stops = _bins(shape[axis], count)
    width = int(np.max(stops - starts))
    # A wide bin is dealt out to lanes, each of few taps, which a reduction then joins.
    lanes = ceil_div(width, MAX_TAPS)
    starts = (starts[:, None] + np.arange(lanes, dtype=np.int32)).ravel()
    stops = np.repeat(stops, lanes)
    if lanes > 1:
        outputs = [jnp.repeat(y, lanes, axis) for y in outputs]
    taps = []
    for at in (starts + tap for tap in range(0, width, lanes)):
        value = term(along(at, axis, len(shape)), *(take(x, at, axis) for x in inputs), *outputs)
        taps.append(op.masked(value, along(at < stops, axis, len(shape))))
    folded = functools.reduce(op.combine, taps)
    if lanes == 1:
        return folded
    folded = fence(folded).reshape(*shape[:axis], count, lanes, *shape[axis + 1 :])
    return reduce_axes(op, (axis + 1,), folded).squeeze(axis + 1)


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
