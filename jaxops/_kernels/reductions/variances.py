"""Variances over any kind of group.

Elements are measured from an *anchor*, which is an element of their own group. Differences of
nearby floats are exact, so a large mean costs nothing, and a constant group gives exactly 0.
"""

import dataclasses
from typing import Any, cast

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxops._kernels.core.arithmetic import off_zero
from jaxops._kernels.core.dtypes import difference, float_dtype, real_dtype, widened
from jaxops._kernels.core.monoids import Op, Parts, added
from jaxops._kernels.core.settings import is_portable
from jaxops._kernels.core.thresholds import BUCKET_LENGTH
from jaxops._kernels.groups.groups import Groups
from jaxops._kernels.methods.base import Method
from jaxops._kernels.methods.segments import has_buckets
from jaxops._kernels.methods.windows.tiles import CpuTiles
from jaxops._kernels.reductions import moments
from jaxops._kernels.reductions.means import shares_of
from jaxops._kernels.routines.barriers import stored
from jaxops._kernels.routines.derivatives import Inputs, Nonlinear
from jaxops._plan.segments import SegmentPlan
from jaxops._plan.windows import WindowPlan


def variance(groups: Groups, x: Array, *, ddof: int, root: bool = False) -> Array:
    dtype, real = real_dtype(x.dtype), real_dtype(float_dtype(x.dtype))
    if groups.weights is None:
        total = groups.count(real)
    else:
        weights = groups.cleared(stored(groups.weights).astype(real))
        groups = dataclasses.replace(groups, weights=weights)
        total = groups.sum(weights)
    enough = ~(total <= ddof)  # which lets a NaN weight through to the result
    components = (x.real, x.imag) if jnp.iscomplexobj(x) else (x,)
    y = jnp.where(enough, added(_biased(groups, part, enough, ddof) for part in components), 0)
    if ddof:
        y *= total / jnp.where(enough, total - ddof, 1)
    y = (off_zero(jnp.sqrt, y) if root else y).astype(dtype)
    return jnp.where(enough, y, groups.empty)


def _biased(groups: Groups, x: Array, enough: Array, ddof: int) -> Array:
    x = x.astype(np.uint8) if x.dtype == bool else x
    if groups.weights is not None:
        return groups.steadily(_weighted, x, enough)
    x = groups.cleared(x, enough) if ddof > 1 or is_portable() else x
    if isinstance(groups.plan, WindowPlan):
        return TiledVariance()(groups.plan, Inputs(x, groups.mask))
    return groups.as_partition(lambda g, x: PartitionVariance()(g.plan, Inputs(x, g.mask)), x)


class PartitionVariance(moments.WindowVariance):
    """Where each element has one group, it can look up that group's mean."""

    def forward(self, method: Method, inputs: Inputs) -> tuple[Array, Parts]:
        def away(x: Array, mask: Array | None, anchor: Array, offset: Any = 0) -> Array:
            return Op.SUM.masked(difference(x, anchor) - offset, mask)

        def square(x: Array, mask: Array | None, anchor: Array, offset: Array, n: Array) -> Array:
            return (d := away(x, mask, anchor, offset)) / n * d  # which overflows only if it must

        groups, (x, mask, _) = Groups(method.plan, inputs.mask), inputs
        count = jnp.maximum(groups.count(float_dtype(x.dtype)), 1.0)
        anchor = widened(_anchor(groups, x, count))
        offset = method.reduce(Op.SUM, away, x, mask, *method.spread(Op.SUM, (anchor,))) / count
        again = method.once(anchor)  # so that it is looked up anew, not stored for each element
        y = method.reduce(Op.SUM, square, x, mask, *method.spread(Op.PROD, (again, offset, count)))
        return y, (y, anchor, offset)

    def backward(self, method: Method, g: Array, inputs: Inputs, state: Parts) -> Array:
        count = Groups(method.plan, inputs.mask).count(g.dtype)
        weight = Op.SUM.masked(g * (2 / jnp.maximum(count, 1)), count > 1)
        weight, anchor, offset = method.spread(Op.SUM, (method.once(weight), *state[1:]))
        is_live = Op.SUM.masked(method.spread(Op.MAX, (count > 1,))[0], inputs.mask)
        away = Op.SUM.masked(difference(inputs.x, anchor) - offset, is_live)  # for the transpose
        return Op.SUM.masked(weight * away, is_live)

    tangent = Nonlinear.tangent


class TiledVariance(moments.WindowVariance):
    """On CPU, two passes over large tiles compile in a fraction of the time that merges take."""

    def forward(self, method: Method, inputs: Inputs) -> tuple[Array, Parts]:
        if not isinstance(method, CpuTiles):
            return super().forward(method, inputs)
        _, state = PartitionVariance().forward(method.as_axes, jax.tree.map(method.split, inputs))
        state = method.per_output(state)
        return state[0], state


def _weighted(groups: Groups, x: Array, enough: Array) -> Array:
    def of(groups: Groups, x: Array) -> Array:
        weights = cast(Array, groups.weights)
        scale = lax.stop_gradient(groups.sum(weights))
        shares = shares_of(groups, weights, scale)
        total = jnp.where(scale == 0, 1, groups.sum(shares))
        anchor = _anchor(groups, x, total, shares)
        offset = groups.dot(shares, difference(x, groups.lookup(anchor))) / total
        # The barriers make it take the differences again, which is cheaper than storing them.
        away = difference(x, groups.lookup(stored(anchor))) - groups.lookup(stored(offset))
        return groups.dot(away * stored(shares), away) / total

    if isinstance(groups.plan, WindowPlan) and groups.plan.overlaps:
        return moments.weighted_variance(groups, groups.cleared(x, enough))
    return groups.as_partition(of, groups.cleared(x, enough))


def _anchor(groups: Groups, x: Array, total: Array, shares: Any = 1) -> Array:
    sample = groups.sample(x)
    if not isinstance(groups.plan, SegmentPlan):
        return sample
    # A scatter adds one by one, and would drift far from an outlier. So the sample stays only if
    # it is as near to the plain mean as that can be trusted.
    dtype = float_dtype(x.dtype)
    mean = lax.stop_gradient(groups.sum(shares * x.astype(dtype)) / total)
    terms = groups.count(dtype)
    terms = jnp.minimum(terms, BUCKET_LENGTH) if has_buckets(groups.plan) else terms
    is_far = abs(sample.astype(dtype) - mean) > (terms + 8) * jnp.finfo(dtype).eps * abs(mean)
    return stored(jnp.where(is_far & jnp.isfinite(mean), mean.astype(x.dtype), sample))
