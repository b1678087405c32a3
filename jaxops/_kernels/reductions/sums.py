"""Sums and means, with and without weights."""

import dataclasses
from collections.abc import Mapping
from typing import Any, cast

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxops._kernels.core.dtypes import mean_dtype, real_dtype, sum_dtype, wide_dtype, widened
from jaxops._kernels.core.monoids import Op
from jaxops._kernels.core.scaled import Rescaled, power_of_two_near
from jaxops._kernels.groups.filtering import footprint, in_window_shape, with_padding_counted
from jaxops._kernels.groups.grouping import Grouping
from jaxops._kernels.groups.sums import Sum, tap_counts
from jaxops._kernels.reductions.record import WEIGHTS, Option, arithmetic
from jaxops._plan import arguments
from jaxops._plan.errors import BadValue
from jaxops._plan.filters import FilterPlan
from jaxops._plan.plans import Plan
from jaxops._plan.windows import WindowPlan


def _sum(groups: Grouping, x: Array) -> Array:
    weights = [w for w in (groups.weights, groups.tap_weights) if w is not None]
    if not weights:
        return groups.sum(x.astype(sum_dtype(x.dtype)))
    dtype = wide_dtype(sum_dtype(x.dtype, *(w.dtype for w in weights)))
    if groups.weights is None:
        return groups.tap_sum(x.astype(dtype))
    x, own = (groups.zero_unused(a.astype(dtype)) for a in (x, groups.weights))
    return groups.dot(x, own) if groups.tap_weights is None else groups.tap_sum(x * own)


def _mean(groups: Grouping, x: Array, *, count_include_pad: bool = False) -> Array:
    plan, mask, x = groups.plan, groups.mask, x.astype(mean_dtype(x.dtype))
    if groups.weights is not None:
        if groups.tap_weights is not None:
            return groups.as_partition(_weighted_mean, x)
        return _weighted_mean(groups, x)
    if isinstance(plan, FilterPlan):
        return _filtered_mean(groups, plan, x, count_include_pad)
    if mask is None and _divides_exactly(plan, x.dtype):
        return groups.sum(x) / groups.most
    real = wide_dtype(real_dtype(x.dtype))
    divisor = count = groups.count(real)
    if count_include_pad and isinstance(plan, WindowPlan):
        divisor = tap_counts(plan, real, include_pad=True)
        if mask is not None:
            divisor = divisor - tap_counts(plan, real) + count
    return Sum()(plan, x, mask, jnp.maximum(divisor, 1))


def _filtered_mean(groups: Grouping, plan: FilterPlan, x: Array, counts_padding: bool) -> Array:
    real = wide_dtype(real_dtype(x.dtype))
    keep = jnp.ones((1,) * x.ndim, bool) if groups.mask is None else groups.mask
    counted = groups
    if counts_padding:
        plan, keep = with_padding_counted(plan, keep)
        counted = dataclasses.replace(groups, plan=plan, mask=keep)
    if groups.tap_weights is None:
        return Sum()(groups.plan, x, groups.mask, jnp.maximum(counted.count(real), 1))
    taps = groups.tap_weights.astype(real)
    scale = power_of_two_near(abs(taps).max())
    taps /= jnp.where(scale == 0, 1, scale)
    groups, counted = (dataclasses.replace(g, tap_weights=taps) for g in (groups, counted))
    if counted.mask is None and plan.pool.stays_inside:  # so every window has the same total
        window = in_window_shape(plan.pool, taps).ravel()
        total = jnp.where(footprint(plan), window, 0).sum()
    else:
        total = counted.tap_sum(keep.astype(real))
    y = groups.tap_sum(widened(x)) / jnp.where(total == 0, 1, total).astype(wide_dtype(x.dtype))
    has_weight = (total != 0) & (groups.count() > 0) if counts_padding else total != 0
    return jnp.where(has_weight, y.astype(x.dtype), groups.empty)


def _divides_exactly(plan: Plan, dtype: np.dtype) -> bool:
    """Whether the sum may be rounded before it is divided, and so need not be stored wide."""
    is_even = isinstance(plan, WindowPlan) and plan.stays_inside and plan.taps.bit_count() == 1
    return is_even and dtype == jnp.bfloat16


def _weighted_mean(groups: Grouping, x: Array) -> Array:
    """In the scale of its group, no weight overflows a product, or a quotient's derivative."""
    dtype, x = x.dtype, widened(x)
    weights = groups.zero_unused(cast(Array, groups.weights).astype(real_dtype(x.dtype)))
    groups = dataclasses.replace(groups, weights=weights)
    has_weight = lax.stop_gradient(groups.sum(weights)) != 0
    x = groups.zero_unused(x, has_weight)
    if groups.has_overlapping_windows:
        scale = power_of_two_near(weights)
        shares = weights / jnp.where(scale == 0, 1, scale)
        _, total, moment = groups.merged(
            Rescaled(Op.SUM), scale, shares, shares.astype(x.dtype) * x
        )
        y = moment / jnp.where(total == 0, 1, total).astype(x.dtype)
    else:
        y = groups.as_partition(_weighted_mean_of_partition, x)
    return jnp.where(has_weight, y.astype(dtype), groups.empty)


def _weighted_mean_of_partition(groups: Grouping, x: Array) -> Array:
    shares, total = shares_of(groups)
    unmasked = dataclasses.replace(groups, mask=None)  # the weights are masked already
    return unmasked.dot(shares.astype(x.dtype), x) / total.astype(x.dtype)


def shares_of(groups: Grouping) -> tuple[Array, Array]:
    """The weights of a partition over a constant, and their total, which is about 1."""
    weights = cast(Array, groups.weights)
    scale = lax.stop_gradient(groups.sum(weights))
    own = groups.expand(scale)
    shares = weights / jnp.where(own == 0, 1, own)
    return shares, jnp.where(scale == 0, 1, groups.sum(shares))


def _check_mean(options: Mapping[str, Any]) -> None:
    if options.get("weights") is not None and options.get("count_include_pad"):
        raise BadValue(
            "weights has no entry for the padding that count_include_pad=True counts; "
            "leave one of them out"
        )


SUM = arithmetic(_sum, {"weights": WEIGHTS}, sum_dtype, takes_tap_weights=True)
MEAN = arithmetic(
    _mean,
    {"weights": WEIGHTS, "count_include_pad": Option(False, arguments.flag, needs_windows=True)},
    check=_check_mean,
    takes_tap_weights=True,
)
