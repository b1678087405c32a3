"""Sums over any kind of group, and counts of their elements."""

import dataclasses
import functools
import math
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxops._kernels.core.dtypes import widened
from jaxops._kernels.core.indexing import along, as_index, positions, with_rank
from jaxops._kernels.core.monoids import Op
from jaxops._kernels.methods.base import Method
from jaxops._kernels.methods.bins import bin_edges
from jaxops._kernels.routines.derivatives import Linear
from jaxops._plan.bins import BinPlan
from jaxops._plan.reductions import ReducePlan
from jaxops._plan.segments import SegmentPlan
from jaxops._plan.sizes import known, resized
from jaxops._plan.windows import Window, WindowPlan


class Sum(Linear):
    """`(x, mask, divisor)`: each group's sum, over its divisor unless that is `None`."""

    def forward(self, method: Method, x: Array, mask: Array | None, divisor: Array | None) -> Array:
        y = method.reduce(Op.SUM, lambda x, mask: Op.SUM.masked(widened(x), mask), x, mask)
        return (y if divisor is None else y / divisor.astype(y.dtype)).astype(x.dtype)

    def backward(
        self, method: Method, g: Array, mask: Array | None, divisor: Array | None
    ) -> Array:
        share = widened(g)
        if divisor is not None:
            share /= divisor.astype(share.dtype)
        if isinstance(method.plan, WindowPlan) and not method.plan.overlaps:
            share = share.astype(g.dtype)  # nothing is added, so nothing is lost
        (dx,) = method.spread(Op.SUM, (share,))
        return jnp.broadcast_to(Op.SUM.masked(dx, mask).astype(g.dtype), method.plan.shape)


def narrowed(plan: Any, *arrays: Array | None) -> Any:
    """The plan with length 1 on the other axes, where all of the arrays broadcast along them."""
    arrays += (with_rank(plan.ids, len(plan.shape)),) if isinstance(plan, SegmentPlan) else ()
    others = set(range(len(plan.shape))) - set(plan.axes)
    ones = {axis: 1 for axis in others if all(a is None or a.shape[axis] == 1 for a in arrays)}
    if isinstance(plan, SegmentPlan):
        return dataclasses.replace(plan, shape=resized(plan.shape, ones))
    if isinstance(plan, BinPlan):
        plan = plan._replace(output_shape=resized(plan.output_shape, ones))
    return plan._replace(shape=resized(plan.shape, ones))


def counts(plan: Any, mask: Array | None, dtype: np.dtype) -> Array:
    """How many elements of each group take part. It broadcasts to the plan's pooled shape."""
    one = jnp.ones((1,) * len(plan.shape), dtype)
    if mask is None and isinstance(plan, WindowPlan):
        return tap_counts(plan, dtype)
    if mask is None and isinstance(plan, BinPlan):
        sized = (axis for axis in plan.axes if plan.shape[axis] != plan.output_shape[axis])
        edges = {axis: bin_edges(plan.shape[axis], plan.output_shape[axis]) for axis in sized}
        widths = [along((b - a).astype(dtype), axis, one.ndim) for axis, (a, b) in edges.items()]
        return functools.reduce(jnp.multiply, widths)
    ones, repeats = one if mask is None else mask.astype(dtype), []
    if isinstance(plan, ReducePlan):
        repeats = [jnp.asarray(plan.shape[a], dtype) for a in plan.axes if ones.shape[a] == 1]
        plan = ReducePlan(ones.shape, tuple(axis for axis in plan.axes if ones.shape[axis] != 1))
    elif isinstance(plan, SegmentPlan):  # one by one, floats stop counting at 2 ** 24
        ones = ones.astype(np.int32)
    if plan.axes:
        plan = narrowed(plan, ones)
        ones = Sum()(plan, jnp.broadcast_to(ones, plan.shape), None, None)
    return math.prod(repeats, start=ones.astype(dtype))


def tap_counts(plan: WindowPlan, dtype: np.dtype, *, include_pad: bool = False) -> Array:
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
