"""Variances over any kind of group.

Elements are measured from an *anchor*, which is an element of their own group. Differences of
nearby floats are exact, so a large mean costs nothing, and a constant group gives exactly 0.
"""

import dataclasses
import functools
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxops._kernels.core.arithmetic import off_zero
from jaxops._kernels.core.dtypes import difference, float_dtype, real_dtype, widened
from jaxops._kernels.core.monoids import Op, Parts, added
from jaxops._kernels.core.settings import is_portable
from jaxops._kernels.groups.grouping import Grouping
from jaxops._kernels.groups.sums import added_in_turn
from jaxops._kernels.methods.base import GroupPlan, Reducer, WindowReducer
from jaxops._kernels.reductions import moments
from jaxops._kernels.reductions.record import WEIGHTS, Option, arithmetic
from jaxops._kernels.reductions.sums import shares_of
from jaxops._kernels.routines.barriers import materialize
from jaxops._kernels.routines.derivatives import Inputs
from jaxops._kernels.routines.primitive import Routine, Spec
from jaxops._plan import arguments
from jaxops._plan.segments import SegmentPlan


def _variance(groups: Grouping, x: Array, *, ddof: int, root: bool = False) -> Array:
    if groups.tap_weights is not None:
        return groups.as_partition(functools.partial(_variance, ddof=ddof, root=root), x)
    if groups.weights is None and (groups.has_windows or groups.is_partition):
        whole = _CountedInKernel(ddof, root, groups.min_count)
        return whole(groups.plan, x, groups.mask, jnp.asarray(groups.empty))
    return _counted_apart(groups, x, ddof, root)


@dataclasses.dataclass(frozen=True)
class _CountedInKernel(Routine[GroupPlan, Reducer[Any]]):
    """A compiled kernel counts as it goes, which saves a pass where no derivative needs one."""

    ddof: int
    root: bool
    min_count: int

    def body(self, method: Reducer[Any], x: Array, mask: Any, empty: Array) -> Array:
        least = max(self.ddof + 1, self.min_count)
        if found := method.compiled("moments", [x.dtype], x, mask, ddof=self.ddof, least=least):
            return jnp.where(found[0] < 0, empty, jnp.sqrt(found[0]) if self.root else found[0])
        return self.inlined(method.plan, x, mask, empty)

    def inlined(self, plan: GroupPlan, *arrays: Any) -> Array:
        x, mask, empty = arrays
        groups = Grouping(plan, mask, None, empty, self.min_count)
        return jnp.broadcast_to(_counted_apart(groups, x, self.ddof, self.root), plan.pooled_shape)

    def results(self, plan: GroupPlan, x: Array, *_: Any) -> Spec:
        return Spec(plan.pooled_shape, real_dtype(x.dtype))


def _counted_apart(groups: Grouping, x: Array, ddof: int, root: bool) -> Array:
    dtype, real = real_dtype(x.dtype), real_dtype(float_dtype(x.dtype))
    if groups.weights is None:
        total = groups.count(real)
    else:
        weights = groups.zero_unused(materialize(groups.weights).astype(real))
        groups = dataclasses.replace(groups, weights=weights)
        total = groups.sum(weights)
    enough = ~(total <= ddof)  # which lets a NaN weight through to the result
    if groups.min_count > 1:
        enough &= groups.count() >= np.float32(groups.min_count)
    components = (x.real, x.imag) if jnp.iscomplexobj(x) else (x,)
    y = jnp.where(enough, added(_biased(groups, part, enough, ddof) for part in components), 0)
    if ddof:
        y *= total / jnp.where(enough, total - ddof, 1)
    y = (off_zero(jnp.sqrt, y) if root else y).astype(dtype)
    return jnp.where(enough, y, groups.empty)


def _biased(groups: Grouping, x: Array, enough: Array, ddof: int) -> Array:
    x = x.astype(np.uint8) if x.dtype == bool else x
    if groups.weights is not None:
        return groups.with_materialized(_weighted, x, enough)
    x = groups.zero_unused(x, enough, lazily=True) if ddof > 1 or is_portable() else x
    if groups.has_windows:
        return WindowVariance()(groups.plan, Inputs(x, groups.mask))
    return groups.as_partition(lambda g, x: PartitionVariance()(g.plan, Inputs(x, g.mask)), x)


class PartitionVariance(moments.Variance[Reducer[Any]]):
    """Where each element has one group, it can look up that group's mean."""

    def moments(self, method: Reducer[Any], inputs: Inputs) -> Parts:
        def away(x: Array, mask: Array | None, anchor: Array, offset: Any = 0) -> Array:
            return Op.SUM.masked(difference(x, anchor) - offset, mask)

        def square(x: Array, mask: Array | None, anchor: Array, offset: Array, n: Array) -> Array:
            return (d := away(x, mask, anchor, offset)) / n * d  # which overflows only if it must

        groups, (x, mask, _) = Grouping(method.plan, inputs.mask), inputs
        count = jnp.maximum(groups.count(float_dtype(x.dtype)), 1.0)
        anchor = widened(_anchor(groups, x, count))
        offset = method.reduce(Op.SUM, away, x, mask, *method.spread(Op.SUM, (anchor,))) / count
        again = method.reused(anchor)  # so that it is looked up anew, not stored for each element
        y = method.reduce(Op.SUM, square, x, mask, *method.spread(Op.PROD, (again, offset, count)))
        return y, anchor, offset

    def backward(self, method: Reducer[Any], g: Array, inputs: Inputs, residuals: Parts) -> Array:
        count = Grouping(method.plan, inputs.mask).count(g.dtype)
        weight = Op.SUM.masked(g * (2 / jnp.maximum(count, 1)), count > 1)
        weight, anchor, offset = method.spread(Op.SUM, (method.reused(weight), *residuals[1:]))
        is_live = Op.SUM.masked(method.spread(Op.MAX, (count > 1,))[0], inputs.mask)
        away = Op.SUM.masked(difference(inputs.x, anchor) - offset, is_live)  # for the transpose
        return Op.SUM.masked(weight * away, is_live)


class WindowVariance(moments.MergedVariance):
    def moments(self, method: WindowReducer, inputs: Inputs) -> Parts:
        return method.as_axes(PartitionVariance().moments, inputs) or super().moments(
            method, inputs
        )


def _weighted(groups: Grouping, x: Array, enough: Array) -> Array:
    def of(groups: Grouping, x: Array) -> Array:
        shares, total = shares_of(groups)
        anchor = _anchor(groups, x, total, shares)
        offset = groups.dot(shares, difference(x, groups.expand(anchor))) / total
        # The barriers make it take the differences again, which is cheaper than storing them.
        anchor, offset = (groups.expand(materialize(y)) for y in (anchor, offset))
        away = difference(x, anchor) - offset
        return groups.dot(away * materialize(shares), away) / total

    if groups.has_overlapping_windows:
        return moments.weighted_variance(groups, groups.zero_unused(x, enough))
    return groups.as_partition(of, groups.zero_unused(x, enough))


def _anchor(groups: Grouping, x: Array, total: Array, shares: Any = 1) -> Array:
    """A constant for each group of a partition: its heaviest element, or else its first."""
    x, weights = lax.stop_gradient(x), groups.weights
    sample = groups.first(x) if weights is None else groups.at_extreme(Op.MAX, weights, x)[0]
    if not isinstance(groups.plan, SegmentPlan):
        return sample
    # A scatter adds one by one, and would drift far from an outlier. So the sample stays only if
    # it is as near to the plain mean as that can be trusted.
    dtype = float_dtype(x.dtype)
    mean = lax.stop_gradient(groups.sum(shares * x.astype(dtype)) / total)
    terms = groups.count(dtype)
    terms = jnp.minimum(terms, added_in_turn(groups.plan))
    is_far = abs(sample.astype(dtype) - mean) > (terms + 8) * jnp.finfo(dtype).eps * abs(mean)
    return materialize(jnp.where(is_far & jnp.isfinite(mean), mean.astype(x.dtype), sample))


_OPTIONS = {"weights": WEIGHTS, "ddof": Option(0, functools.partial(arguments.integer, least=0))}
VARIANCE = arithmetic(_variance, _OPTIONS, real_dtype, takes_tap_weights=True, checks_counts=True)
DEVIATION = dataclasses.replace(VARIANCE, form=functools.partial(_variance, root=True))
