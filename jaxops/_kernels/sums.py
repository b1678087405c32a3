"""Sums and averages over any kind of group, and the counts that averages divide by."""

import dataclasses
import math
from typing import Any, cast

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxops._kernels.algebra import Op, mean_dtype, real_dtype, sum_dtype, wide_dtype, widened
from jaxops._kernels.derivatives import linear
from jaxops._kernels.dispatch import kernel
from jaxops._kernels.indexing import along, as_index, full_along, positions, with_rank
from jaxops._kernels.portable.base import Method
from jaxops._kernels.portable.bins import bin_edges
from jaxops._plan.plans import Plan
from jaxops._plan.reductions import ReducePlan
from jaxops._plan.resizing import ResizePlan
from jaxops._plan.segments import SegmentPlan
from jaxops._plan.sizes import known
from jaxops._plan.windows import Window, WindowPlan


@kernel
def total(plan: Plan, x: Array, mask: Array | None) -> Array:
    return sums(plan, x.astype(sum_dtype(x.dtype)), mask, None)


@kernel
def average(
    plan: Plan, x: Array, mask: Array | None, empty: Array | None, *, include_pad: bool = False
) -> Array:
    x, real = x.astype(mean_dtype(x.dtype)), wide_dtype(real_dtype(x.dtype))
    if mask is None and _divides_exactly(plan, x.dtype):
        return sums(plan, x, None, None) / cast(WindowPlan, plan).taps
    divisor = kept = counts(plan, mask, real)
    if include_pad and isinstance(plan, WindowPlan):
        divisor = _tap_counts(plan, real, include_pad=True)
        if mask is not None:
            divisor = divisor - _tap_counts(plan, real) + kept
    means = sums(plan, x, mask, jnp.maximum(divisor, 1))
    return means if empty is None else jnp.where(kept > 0, means, empty)


def _divides_exactly(plan: Plan, dtype: np.dtype) -> bool:
    """Whether the sum may be rounded before it is divided, so that TPU need not store it wide."""
    is_plain = isinstance(plan, WindowPlan) and plan.stays_inside and plan.taps.bit_count() == 1
    return is_plain and dtype == jnp.bfloat16


@kernel
def weighted_mean(
    plan: ReducePlan, x: Array, mask: Array | None, weights: Array, empty: Array | None
) -> Array:
    dtype = mean_dtype(x.dtype)
    x = Op.SUM.masked(x.astype(wide_dtype(dtype)), mask)
    weights = Op.SUM.masked(with_rank(weights, x.ndim).astype(real_dtype(x.dtype)), mask)
    # Scaled to sum to 1, no weight overflows a product, or the square in a quotient's derivative.
    scale = lax.stop_gradient(_broadcast_total(plan, weights))
    has_weight = scale != 0
    weights = jnp.where(has_weight, weights / jnp.where(has_weight, scale, 1), 0)
    total = jnp.where(has_weight, _broadcast_total(plan, weights), 1).astype(x.dtype)
    means = (sums(plan, x * weights.astype(x.dtype), None, None) / total).astype(dtype)
    return jnp.where(has_weight, means, 0 if empty is None else empty)


def _broadcast_total(plan: ReducePlan, x: Array) -> Array:
    """The sums of an array that broadcasts to the plan's shape."""
    repeats = [jnp.asarray(plan.shape[axis], x.dtype) for axis in plan.axes if x.shape[axis] == 1]
    axes = tuple(axis for axis in plan.axes if x.shape[axis] != 1)
    return math.prod(repeats, start=sums(ReducePlan(x.shape, axes), x, None, None) if axes else x)


def _sums(method: Method, x: Array, mask: Array | None, divisor: Array | None) -> Array:
    y = method.reduce(Op.SUM, lambda x, mask: Op.SUM.masked(widened(x), mask), x, mask)
    return (y if divisor is None else y / divisor.astype(y.dtype)).astype(x.dtype)


def _shares(method: Method, g: Array, mask: Array | None, divisor: Array | None) -> Array:
    share = widened(g)
    if divisor is not None:
        share /= divisor.astype(share.dtype)
    if isinstance(method.plan, WindowPlan) and not method.plan.overlaps:
        share = share.astype(g.dtype)  # nothing is added, so nothing is lost
    (dx,) = method.spread(Op.SUM, (share,))
    return method.at_full_shape(Op.SUM.masked(dx, mask).astype(g.dtype))


# (plan, x, mask, divisor) -> each group's sum over its divisor, and the transpose of that.
sums, shares = linear("sum", _sums, _shares)


def counts(plan: Any, mask: Array | None, dtype: np.dtype) -> Array:
    """How many elements of each group take part. It broadcasts to the plan's pooled shape."""
    rank = len(plan.shape)
    if isinstance(plan, ResizePlan):
        edges = {axis: bin_edges(plan.shape[axis], plan.output_shape[axis]) for axis in plan.axes}
        widths = [along((b - a).astype(dtype), axis, rank) for axis, (a, b) in edges.items()]
        return math.prod(widths[1:], start=widths[0])
    kept = jnp.ones((1,) * rank, bool) if mask is None else mask
    if isinstance(plan, ReducePlan):
        return _broadcast_total(plan, kept.astype(dtype))
    if isinstance(plan, SegmentPlan):  # one by one, floats stop counting at 2 ** 24
        shape = jnp.broadcast_shapes(kept.shape, with_rank(plan.ids, rank).shape)
        kept = jnp.broadcast_to(kept, shape).astype(np.int32)
        return sums(dataclasses.replace(plan, shape=shape), kept, None, None).astype(dtype)
    if mask is None:
        return _tap_counts(plan, dtype)
    mask = full_along(mask, plan.shape, plan.axes)
    return sums(plan._replace(shape=mask.shape), mask.astype(dtype), None, None)


def _tap_counts(plan: WindowPlan, dtype: np.dtype, *, include_pad: bool = False) -> Array:
    """How many taps of each window fall on the input, or on it and its declared padding."""

    def taps_before(w: Window, edge: Any) -> Array:
        start = positions(w.outputs) * w.stride - as_index(w.lo)
        return jnp.clip(-((start - as_index(edge)) // w.dilation), 0, w.size)

    found = jnp.ones((1,) * len(plan.shape), dtype)
    for w in plan.windows:
        lo, hi = (w.lo, w.hi) if include_pad else (0, 0)
        if known(w.length) and w.lo == lo and w.span <= lo + w.length + hi:
            found *= np.array(w.size, dtype)
        else:
            inside = taps_before(w, w.length + hi) - taps_before(w, -lo)
            found *= along(inside.astype(dtype), w.axis, found.ndim)
    return found
