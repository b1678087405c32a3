"""Variances of windows, by merging the moments of shorter runs of elements."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, cast

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxops._kernels.core.arithmetic import displacement, off_zero
from jaxops._kernels.core.dtypes import difference, float_dtype, wide_dtype, widened
from jaxops._kernels.core.monoids import Monoid, Op, Parts, added, blanked
from jaxops._kernels.core.scaled import Rescaled, power_of_two_near
from jaxops._kernels.groups.grouping import Grouping
from jaxops._kernels.groups.sums import counts
from jaxops._kernels.methods.base import GroupPlan, WindowReducer
from jaxops._kernels.routines.derivatives import Inputs, Nonlinear, R
from jaxops._kernels.routines.primitive import Spec


class Moments(Monoid):
    """(count, anchor, offset, variance). The mean is the anchor plus the offset."""

    def __init__(self, has_gaps: bool) -> None:
        self.has_gaps = has_gaps

    def merge(self, groups: Sequence[Parts]) -> Parts:
        sizes, anchors, offsets, variances = zip(*groups, strict=True)
        count, anchor = added(sizes), anchors[0]
        for size, candidate in zip(sizes[1:], anchors[1:], strict=True) if self.has_gaps else ():
            anchor = jnp.where(size > 0, candidate, anchor)
        unit = 1 / jnp.maximum(count, 1)
        weights = [size * unit for size in sizes]
        means = [
            difference(own, anchor) + offset for own, offset in zip(anchors, offsets, strict=True)
        ]
        offset = added(weight * mean for weight, mean in zip(weights, means, strict=True))
        spreads = [
            weight * own + weight * (mean - offset) * (mean - offset)
            for weight, mean, own in zip(weights, means, variances, strict=True)
        ]
        return count, anchor, offset, added(spreads)


class Pulls(Monoid):
    """(variance, anchor, weight, moment), for a gradient of `weight * (x - anchor) - moment`.

    The anchor is that of the tightest group, to which the element is sure to be near.
    """

    def blank(self, parts: Parts) -> tuple[Any, ...]:
        return np.array(math.inf, parts[0].dtype), *super().blank(parts[1:])

    def merge(self, groups: Sequence[Parts]) -> Parts:
        least, anchor = groups[0][:2]
        for spread, candidate, *_ in groups[1:]:
            least, anchor = jnp.minimum(least, spread), jnp.where(spread < least, candidate, anchor)
        moments = [moment + weight * difference(own, anchor) for _, own, weight, moment in groups]
        return least, anchor, added(group[2] for group in groups), added(moments)


class Variance(Nonlinear[R]):
    """The biased variance. The residuals are that, the anchor and the offset."""

    def moments(self, method: R, inputs: Inputs) -> Parts:
        """The residuals, without a compiled kernel."""
        raise NotImplementedError

    def values(self, method: R, inputs: Inputs) -> Array:
        found = method.compiled("moments", [inputs.x.dtype], *inputs[:2])
        return (found or self.moments(method, inputs))[0]

    def forward(self, method: R, inputs: Inputs) -> tuple[Array, Parts]:
        found = method.compiled("moments", [inputs.x.dtype] * 3, *inputs[:2])
        found = found or self.moments(method, inputs)
        return found[0], found

    def results(self, plan: GroupPlan, inputs: Inputs) -> Spec:
        return Spec(plan.pooled_shape, float_dtype(inputs.x.dtype))

    def residuals(self, plan: GroupPlan, x: Array) -> tuple[Spec, ...]:
        wide = self.results(plan, Inputs(x))
        return wide, Spec(wide.shape, wide_dtype(x.dtype)), wide


class MergedVariance(Variance[WindowReducer]):
    def moments(self, method: WindowReducer, inputs: Inputs) -> Parts:
        dtype = float_dtype(inputs.x.dtype)

        def alone(x: Array, mask: Array | None) -> Parts:
            zero = lax.full_like(x, 0, dtype, (1,) * x.ndim)
            count = zero + 1 if mask is None else mask.astype(dtype)
            return count, Op.SUM.masked(widened(x), mask), zero, zero

        _, *moments = method.fold(Moments(method.has_gaps(inputs.mask)), alone, *inputs[:2])
        anchor, offset, y = (jnp.broadcast_to(m, method.plan.pooled_shape) for m in moments)
        y = y + 0 * anchor.astype(dtype)  # for a NaN or an infinity that is alone
        return y, anchor, offset

    def forward(self, method: WindowReducer, inputs: Inputs) -> tuple[Array, Parts]:
        y, residuals = super().forward(method, inputs)
        return y, tuple(map(method.barrier, residuals))

    def backward(self, method: WindowReducer, g: Array, inputs: Inputs, residuals: Parts) -> Array:
        (y, anchor, offset), x = residuals, widened(inputs.x)
        count = counts(method.plan, inputs.mask, x.dtype)
        weight = g * (2 / jnp.maximum(count, 1))
        pulls = blanked(Pulls(), (y, anchor, weight, weight * offset), count > 1)
        _, anchor, weight, moment = method.spread(Pulls(), method.reused(pulls))
        dx = jnp.where(jnp.isfinite(x) | (anchor != 0), weight * (x - anchor), 0) - moment
        return Op.SUM.masked(dx, inputs.mask)

    def tangent(self, method: WindowReducer, dx: Array, inputs: Inputs, residuals: Parts) -> Array:
        def pull(dx: Array, x: Array, mask: Array | None) -> Parts:
            zero = lax.full_like(widened(x), 0, shape=(1,) * x.ndim)
            # Any one variance will do but 0. Older partitioners confuse two fills of one array.
            return blanked(Pulls(), (zero + 1, widened(x), widened(dx), zero), mask)

        _, anchor, offset = residuals
        count = counts(method.plan, inputs.mask, offset.dtype)
        _, own, weight, moment = method.fold(Pulls(), pull, dx, *inputs[:2])
        change = moment + weight * ((own - anchor) - offset)
        return Op.SUM.masked(change * (2 / jnp.maximum(count, 1)), count > 1)


@dataclass(frozen=True)
class WeightedSums(Monoid):
    """(anchor, offset), which make a centre, then the sums of w, w d and w d² about that centre.

    To derivatives the centre is a constant. The rest is linear, and so right where w is 0 too.
    """

    def merge(self, groups: Sequence[Parts]) -> Parts:
        anchors, offsets, weights, firsts, seconds = zip(*groups, strict=True)
        fixed = lax.stop_gradient(weights)
        anchor, heaviest = anchors[0], fixed[0]
        for candidate, weight in zip(anchors[1:], fixed[1:], strict=True):
            anchor = jnp.where(weight > heaviest, candidate, anchor)
            heaviest = jnp.maximum(weight, heaviest)
        centres = [
            difference(own, anchor) + offset for own, offset in zip(anchors, offsets, strict=True)
        ]
        unit = off_zero(jnp.reciprocal, added(fixed))
        offset = added(w * unit * centre for w, centre in zip(fixed, centres, strict=True))
        moved = [
            (w, first + w * (d := centre - offset), second + d * (2 * first + w * d))
            for w, first, second, centre in zip(weights, firsts, seconds, centres, strict=True)
        ]
        return anchor, offset, *map(added, zip(*moved, strict=True))


def weighted_variance(groups: Grouping, x: Array) -> Array:
    weights, x = cast(Array, groups.weights), widened(x)
    real, is_finite = x.astype(weights.dtype), jnp.isfinite(x)
    away, scale = displacement(real), power_of_two_near(weights)
    weights /= jnp.where(scale == 0, 1, scale)
    # NaN and inf go in the last sum alone, where no derivative is multiplied by them.
    second = weights * away * away + lax.stop_gradient(jnp.where(is_finite, 0, real) * 0)
    anchor = Op.SUM.masked(lax.stop_gradient(x), is_finite)
    parts = anchor, jnp.zeros_like(real), weights, weights * away, second
    *_, total, first, second = groups.merged(Rescaled(WeightedSums(), start=2), scale, *parts)
    unit = off_zero(jnp.reciprocal, lax.stop_gradient(total))
    total = jnp.where(unit == 0, 1, total * unit)
    y = second * unit / total - (first * unit / total) ** 2
    return jnp.where(y < 0, displacement(y), y)
