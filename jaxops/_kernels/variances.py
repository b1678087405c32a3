"""Variances over any kind of group.

A mean is held as an offset from an *anchor*, which is an element of its own group. Differences of
nearby floats are exact, so a large mean costs nothing, and a constant group gives exactly 0.
"""

import functools
import math
from collections.abc import Sequence
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxops._kernels import powers
from jaxops._kernels.algebra import Op, Parts, blanked, mean_dtype, real_dtype, wide_dtype
from jaxops._kernels.derivatives import nonlinear, tangent_from
from jaxops._kernels.dispatch import kernel
from jaxops._kernels.portable.axes import Partition
from jaxops._kernels.portable.base import Method
from jaxops._kernels.portable.segments import members
from jaxops._kernels.routines import Spec
from jaxops._kernels.sums import counts
from jaxops._plan.plans import Plan


@kernel
def variance(
    plan: Plan, x: Array, mask: Array | None, empty: Array | None, *, ddof: int, root: bool
) -> Array:
    dtype = real_dtype(x.dtype)
    x, mask = x.astype(wide_dtype(mean_dtype(x.dtype))), members(plan, mask)
    components = (x.real, x.imag) if jnp.iscomplexobj(x) else (x,)
    y = functools.reduce(lax.add, [_variances(plan, part, mask, None) for part in components])
    count = counts(plan, mask, y.dtype)
    enough = count > ddof
    y = jnp.where(enough, y, 0) * (count / jnp.where(enough, count - ddof, 1))
    y = (powers.off_zero(jnp.sqrt, y) if root else y).astype(dtype)
    return y if empty is None else jnp.where(enough, y, empty)


def _total(terms: Sequence[Array]) -> Array:
    return functools.reduce(jnp.add, terms)


class Moments:
    """(count, anchor, offset, variance)."""

    def __init__(self, has_gaps: bool) -> None:
        self.has_gaps = has_gaps

    def blank(self, parts: Parts) -> tuple[Any, ...]:
        return Op.SUM.blank(parts)

    def merge(self, groups: Sequence[Parts]) -> Parts:
        sizes, anchors, offsets, variances = zip(*groups, strict=True)
        count, anchor = _total(sizes), anchors[0]
        for size, candidate in zip(sizes[1:], anchors[1:], strict=True) if self.has_gaps else ():
            anchor = jnp.where(size > 0, candidate, anchor)
        unit = 1 / jnp.maximum(count, 1)
        weights = [size * unit for size in sizes]
        means = [(own - anchor) + offset for own, offset in zip(anchors, offsets, strict=True)]
        offset = _total([weight * mean for weight, mean in zip(weights, means, strict=True)])
        spreads = [
            weight * own + weight * (mean - offset) * (mean - offset)
            for weight, mean, own in zip(weights, means, variances, strict=True)
        ]
        return count, anchor, offset, _total(spreads)


class Pulls:
    """(variance, anchor, weight, moment), for a gradient of `weight * (x - anchor) - moment`.

    The anchor is that of the tightest group, to which the element is sure to be near.
    """

    def blank(self, parts: Parts) -> tuple[Any, ...]:
        return np.array(math.inf, parts[0].dtype), *Op.SUM.blank(parts[1:])

    def merge(self, groups: Sequence[Parts]) -> Parts:
        least, anchor = groups[0][:2]
        for spread, candidate, *_ in groups[1:]:
            least, anchor = jnp.minimum(least, spread), jnp.where(spread < least, candidate, anchor)
        moments = [moment + weight * (own - anchor) for _, own, weight, moment in groups]
        return least, anchor, _total([group[2] for group in groups]), _total(moments)


def _in_three_passes(method: Method, x: Array, mask: Array | None) -> Parts:
    """Where each element has one group, it can look up that group's mean."""
    count = counts(method.plan, mask, x.dtype)
    peak = method.reduce(Op.MAX, Op.MAX.masked, lax.stop_gradient(x), mask)
    anchor = method.store(jnp.where(count > 0, peak, 0.0))
    divisor = jnp.maximum(count, 1)

    def distance(x: Array, mask: Array | None, anchor: Array, offset: Any = 0) -> Array:
        return Op.SUM.masked((x - anchor) - offset, mask)

    def square(x: Array, mask: Array | None, anchor: Array, offset: Array, unit: Array) -> Array:
        away = distance(x, mask, anchor, offset)
        return away * unit * away

    offset = method.reduce(Op.SUM, distance, x, mask, *method.spread(Op.SUM, (anchor,))) / divisor
    around = method.spread(Op.SUM, (anchor, method.store(offset), 1 / divisor))
    return count, anchor, offset, method.reduce(Op.SUM, square, x, mask, *around)


def _alone(x: Array, mask: Array | None) -> Parts:
    zero = lax.full_like(x, 0, shape=(1,) * x.ndim)
    return zero + 1 if mask is None else mask.astype(x.dtype), Op.SUM.masked(x, mask), zero, zero


def _forward(method: Method, x: Array, mask: Array | None, _: None) -> tuple[Array, Parts]:
    if isinstance(method, Partition):
        moments = _in_three_passes(method, x, mask)
    else:
        moments = method.fold(Moments(method.has_gaps(mask)), _alone, x, mask)
    anchor, offset, y = (jnp.broadcast_to(m, method.plan.pooled_shape) for m in moments[1:])
    y = y + 0 * anchor  # for a NaN or an infinity that is alone
    return y, tuple(map(method.store, (y, anchor, offset)))


def _backward(
    method: Method, g: Array, x: Array, mask: Array | None, p: None, kept: Parts
) -> Array:
    y, anchor, offset = kept
    count = counts(method.plan, mask, x.dtype)
    weight = g * (2 / jnp.maximum(count, 1))
    pulls = blanked(Pulls(), (y, anchor, weight, weight * offset), count > 1)
    _, anchor, weight, moment = method.spread(Pulls(), tuple(map(method.store, pulls)))
    dx = jnp.where(jnp.isfinite(x) | (anchor != 0), weight * (x - anchor), 0) - moment
    return method.at_full_shape(Op.SUM.masked(dx, mask))


def _tangent(
    method: Method, dx: Array, x: Array, mask: Array | None, p: None, kept: Parts
) -> Array:
    if isinstance(method, Partition):
        return tangent_from(_backward)(method, dx, x, mask, p, kept)

    # That transpose would carry a NaN into the next window, through an anchor that they share.
    def pull(dx: Array, x: Array, mask: Array | None) -> Parts:
        zero = lax.full_like(x, 0, shape=(1,) * x.ndim)
        return blanked(Pulls(), (zero, x, dx, zero), mask)

    (_, anchor, offset), count = kept, counts(method.plan, mask, x.dtype)
    _, own, weight, moment = method.fold(Pulls(), pull, dx, x, mask)
    change = moment + weight * ((own - anchor) - offset)
    return Op.SUM.masked(change * (2 / jnp.maximum(count, 1)), count > 1)


def _state(plan: Plan, x: Array) -> tuple[Spec, ...]:
    return (Spec(plan.pooled_shape, x.dtype),) * 3


_variances = nonlinear("variance", _forward, _state, _backward, tangent=_tangent)
