"""Sums over any kind of group, and counts of their elements."""

import dataclasses
import functools
import math
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxops._kernels.core.dtypes import widened
from jaxops._kernels.core.indexing import along, as_index, positions
from jaxops._kernels.core.monoids import Op
from jaxops._kernels.core.thresholds import BUCKET_LENGTH
from jaxops._kernels.methods.base import GroupPlan, Reducer
from jaxops._kernels.methods.bins import bin_edges
from jaxops._kernels.methods.segments import has_buckets
from jaxops._kernels.routines.derivatives import Linear
from jaxops._kernels.routines.membership import narrowed
from jaxops._kernels.routines.primitive import Routine, Spec
from jaxops._plan.bins import BinPlan
from jaxops._plan.filters import FilterPlan
from jaxops._plan.reductions import ReducePlan
from jaxops._plan.segments import SegmentPlan
from jaxops._plan.sizes import known
from jaxops._plan.windows import Window, WindowPlan


@dataclasses.dataclass(frozen=True)
class Sum(Linear[GroupPlan, Reducer[Any]]):
    """`(x, mask, divisor)`: each group's sum, over its divisor unless that is `None`."""

    of_products: bool = False

    def forward(self, method: Reducer[Any], x: Array, mask: Any, divisor: Any) -> Array:
        y = method.sum_of_products(x, mask) if self.of_products else method.sum(x, mask, divisor)
        return y.astype(x.dtype)

    def backward(self, method: Reducer[Any], g: Array, mask: Any, divisor: Any) -> Array:
        share = widened(g)
        if divisor is not None:
            share /= divisor.astype(share.dtype)
        if isinstance(method.plan, WindowPlan) and not method.plan.overlaps:
            share = share.astype(g.dtype)  # nothing is added, so nothing is lost
        (dx,) = method.spread(Op.SUM, (share,))
        return jnp.broadcast_to(Op.SUM.masked(dx, mask).astype(g.dtype), method.plan.shape)


@dataclasses.dataclass(frozen=True)
class Count(Routine[GroupPlan, Reducer[Any]]):
    dtype: np.dtype

    def body(self, method: Reducer[Any], mask: Array) -> Array:
        return jnp.broadcast_to(method.count(mask, self.dtype), method.plan.pooled_shape)

    def results(self, plan: GroupPlan, mask: Array) -> Spec:
        return Spec(plan.pooled_shape, self.dtype)


def added_in_turn(plan: SegmentPlan) -> float:
    """The most numbers that a sum adds one after another, which bounds its error."""
    return BUCKET_LENGTH if has_buckets(plan) else math.inf


def counts(plan: GroupPlan, mask: Array | None, dtype: np.dtype) -> Array:
    """How many elements of each group take part. It broadcasts to the plan's pooled shape."""
    one = jnp.ones((1,) * len(plan.shape), dtype)
    if mask is None and isinstance(plan, WindowPlan):
        return tap_counts(plan, dtype)
    if mask is None and isinstance(plan, FilterPlan) and plan.pool.stays_inside:
        return one * np.array(plan.taps, dtype)
    if mask is None and isinstance(plan, BinPlan):
        sized = (axis for axis in plan.axes if plan.shape[axis] != plan.output_shape[axis])
        edges = {axis: bin_edges(plan.shape[axis], plan.output_shape[axis]) for axis in sized}
        widths = [along((b - a).astype(dtype), axis, one.ndim) for axis, (a, b) in edges.items()]
        return functools.reduce(jnp.multiply, widths)
    keep, repeats = one.astype(bool) if mask is None else mask, []
    if isinstance(plan, ReducePlan):
        repeats = [jnp.asarray(plan.shape[a], dtype) for a in plan.axes if keep.shape[a] == 1]
        plan = ReducePlan(keep.shape, tuple(axis for axis in plan.axes if keep.shape[axis] != 1))
    found = Count(dtype)(narrowed(plan, keep), keep) if plan.axes else keep.astype(dtype)
    return math.prod(repeats, start=found)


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
