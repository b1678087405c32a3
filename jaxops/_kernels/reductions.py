"""Sums, means, maxima and minima over whole axes.

The helpers keep the reduced axes, with length 1. The kernels drop them last.
"""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxops._kernels.algebra import Op, mean_dtype, sum_dtype, widened
from jaxops._kernels.dispatch import by_platform, kernel
from jaxops._kernels.fence import fence, read_once
from jaxops._kernels.indexing import flat_positions
from jaxops._plan.errors import name_errors
from jaxops._plan.reductions import ReducePlan
from jaxops._plan.sizes import MAX_SIZE, Shape, check_indices_fit, known, known_product, resized
from jaxops._plan.stages import VECTOR_WIDTH

Axes = tuple[int, ...]

# How many slabs one pass combines. Fewer leave more to reduce, and more measure no faster.
SLABS = 8


@kernel
def reduce_sum(plan: ReducePlan, x: Array, mask: Array | None) -> Array:
    dtype = sum_dtype(x.dtype)
    return _total(plan.axes, widened(x, dtype), mask).astype(dtype).reshape(plan.output_shape)


@kernel
def reduce_mean(plan: ReducePlan, x: Array, mask: Array | None) -> Array:
    dtype = mean_dtype(x.dtype)
    return mean(plan.axes, widened(x, dtype), mask).astype(dtype).reshape(plan.output_shape)


@kernel
def reduce_extreme(
    plan: ReducePlan, x: Array, mask: Array | None, empty: Array | None, *, op: Op, indexed: bool
) -> Array | tuple[Array, Array]:
    x = read_once(x)
    values = extremes(op, plan.axes, x, mask)
    indices = _first_winners(plan.axes, x, values, mask) if indexed else None
    if empty is not None:
        values = jnp.where(_counts(plan.axes, x.shape, mask, np.float32) > 0, values, empty)
    values = values.reshape(plan.output_shape)
    return values if indices is None else (values, indices.reshape(plan.output_shape))


def mean(axes: Axes, x: Array, mask: Array | None) -> Array:
    counts = _counts(axes, x.shape, mask, jnp.finfo(x.dtype).dtype)
    return _total(axes, x, mask) / jnp.maximum(counts, 1).astype(x.dtype)


def _counts(axes: Axes, shape: Shape, mask: Array | None, dtype: Any) -> Array:
    mask = jnp.ones((1,) * len(shape), bool) if mask is None else mask
    repeats = [jnp.asarray(shape[axis], dtype) for axis in axes if mask.shape[axis] == 1]
    return math.prod(repeats, start=reduce_axes(Op.SUM, axes, mask.astype(dtype)))


@functools.partial(jax.custom_jvp, nondiff_argnums=(0,))
def _total(axes: Axes, x: Array, mask: Array | None) -> Array:
    return reduce_terms(Op.SUM, axes, Op.SUM.masked, x, mask)


@_total.defjvp
def _(axes: Axes, primals: Any, tangents: Any) -> tuple[Array, Array]:
    x, mask = primals
    return _total(axes, x, mask), _masked_sum(axes, tangents[0], lambda mask: mask, mask)


@functools.partial(jax.custom_jvp, nondiff_argnums=(0, 1))
def extremes(op: Op, axes: Axes, x: Array, mask: Array | None) -> Array:
    def term(x: Array, mask: Array | None) -> Array:
        return widened(op.masked(x, mask), x.dtype)  # half precision does not vectorise on CPU

    return reduce_terms(op, axes, term, x, mask).astype(x.dtype)


@extremes.defjvp
def _(op: Op, axes: Axes, primals: Any, tangents: Any) -> tuple[Array, Array]:
    x, mask = primals
    name_errors(check_indices_fit, lambda *_: f"reduce_{op.value}")("the gradient", x.shape, axes)
    y = extremes(op, axes, x, mask)
    winners = _first_winners(axes, x, y, mask)
    return y, _masked_sum(axes, tangents[0], lambda w: w == flat_positions(x.shape, axes), winners)


def _masked_sum(axes: Axes, dx: Array, make_mask: Callable[[Any], Any], residual: Any) -> Array:
    """Sum a tangent under a mask that the backward pass remakes from the smaller `residual`."""

    def total(dx: Array, residual: Any) -> Array:
        return reduce_axes(Op.SUM, axes, Op.SUM.masked(dx, make_mask(residual)))

    return jax.checkpoint(total, prevent_cse=False)(dx, residual)


def _first_winners(axes: Axes, x: Array, y: Array, mask: Array | None) -> Array:
    def index_if_won(x: Array, y: Array, index: Array, mask: Array | None) -> Array:
        return Op.MIN.masked(Op.MIN.masked(index, (x == y) | (x != x)), mask)

    x, y = lax.stop_gradient((x, y))
    first = reduce_terms(Op.MIN, axes, index_if_won, x, y, flat_positions(x.shape, axes), mask)
    return fence(jnp.where(first == MAX_SIZE, -1, first))


def reduce_terms(op: Op, axes: Axes, term: Callable[..., Array], x: Array, *others: Any) -> Array:
    """Reduce the elementwise `term(x, *others)`, where `others` broadcast against `x`."""

    def plain(*arrays: Any) -> Array:
        return reduce_axes(op, axes, term(*arrays))

    axis = _slab_axis(x.shape, axes)
    if axis is None:
        return plain(x, *others)
    length = x.shape[axis]
    # XLA fuses a product along the last axis with its slabs, down to a single vector. It hands
    # other reductions to a library, which would store each slab.
    fused = op is Op.PROD and axis == x.ndim - 1
    width = max(length // (4 * SLABS), VECTOR_WIDTH) if fused else max(length // SLABS, 1)

    def tuned(*arrays: Any) -> Array:
        # On CPU an elementwise loop is faster than a reduction, and takes `term` in without
        # storing it. So the first pass, the only one over all of `x`, is elementwise.
        def slab(start: int, stop: int) -> Array:
            def cut(a: Array) -> Array:
                return a if a.shape[axis] == 1 else lax.slice_in_dim(a, start, stop, axis=axis)

            return term(*jax.tree.map(cut, arrays))

        starts = range(0, length - width + 1, width)
        slabs = [slab(start, start + width) for start in starts]
        folded = functools.reduce(op.combine, slabs)
        result = reduce_axes(op, axes, folded if fused else fence(folded))
        if length % width:
            result = op.combine(result, reduce_axes(op, axes, slab(starts[-1] + width, length)))
        return result

    return by_platform(tuned, plain, x, *others)


def _slab_axis(shape: Shape, axes: Sequence[int]) -> int | None:
    """The outermost of `axes` worth cutting into slabs: each must still fill vectors."""
    for axis in axes:
        if known(shape[axis]) and shape[axis] >= SLABS // 2:
            run = max(shape[axis] // SLABS, 1) * known_product(shape[axis + 1 :])
            if run >= VECTOR_WIDTH:
                return axis
    return None


def reduce_axes(op: Op, axes: Axes, x: Array) -> Array:
    reduced = lax.reduce(x, op.identity(x.dtype), op.combine, axes)
    if op.may_drop_nan(x.dtype):  # a reducer of our own could not run across devices
        reduced = jnp.where(jnp.isnan(x).any(axes), math.nan, reduced)
    return reduced.reshape(resized(x.shape, dict.fromkeys(axes, 1)))
