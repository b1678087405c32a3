"""Means, plain and weighted."""

import dataclasses
from typing import cast

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxops._kernels.core.dtypes import mean_dtype, real_dtype, wide_dtype, widened
from jaxops._kernels.core.monoids import Op
from jaxops._kernels.groups.groups import Groups
from jaxops._kernels.groups.sums import Sum, tap_counts
from jaxops._kernels.methods import choice
from jaxops._kernels.methods.base import Method
from jaxops._kernels.methods.onnx import OnnxWindows
from jaxops._plan.plans import Plan
from jaxops._plan.windows import WindowPlan


def mean(groups: Groups, x: Array, *, count_include_pad: bool = False) -> Array:
    plan, mask, x = groups.plan, groups.mask, x.astype(mean_dtype(x.dtype))
    if groups.weights is not None:
        return _weighted_mean(groups, x)
    if mask is None and _divides_exactly(plan, x.dtype):
        return groups.sum(x) / plan.taps
    if mask is None and _is_onnx_node(method := choice.plain_method(plan), x):
        return method.by_flax(Op.SUM, widened(x))
    real = wide_dtype(real_dtype(x.dtype))
    divisor = count = groups.count(real)
    if count_include_pad and isinstance(plan, WindowPlan):
        divisor = tap_counts(plan, real, include_pad=True)
        if mask is not None:
            divisor = divisor - tap_counts(plan, real) + count
    return Sum()(plan, x, mask, jnp.maximum(divisor, 1))


def _divides_exactly(plan: Plan, dtype: np.dtype) -> bool:
    """Whether the sum may be rounded before it is divided, so that TPU need not store it wide."""
    is_plain = isinstance(plan, WindowPlan) and plan.stays_inside and plan.taps.bit_count() == 1
    return is_plain and dtype == jnp.bfloat16


def _is_onnx_node(method: Method, x: Array) -> bool:
    if not isinstance(method, OnnxWindows) or not method.is_node(Op.SUM, x):
        return False
    return method.plan.stays_inside and all(w.dilation == 1 for w in method.plan.windows)


def _weighted_mean(groups: Groups, x: Array) -> Array:
    dtype, x = x.dtype, groups.cleared(widened(x))
    weights = groups.cleared(cast(Array, groups.weights).astype(real_dtype(x.dtype)))
    # Scaled to sum to 1, no weight overflows a product, or the square in a quotient's derivative.
    scale = lax.stop_gradient(groups.sum(weights))
    has_weight, scale = scale != 0, jnp.where(scale == 0, 1, scale)
    if groups.is_partition:
        weights, scale = shares_of(groups, weights, scale), jnp.ones_like(scale)
    total = jnp.where(has_weight, groups.sum(weights) / scale, 1).astype(x.dtype)
    unmasked = dataclasses.replace(groups, mask=None)  # the weights are masked already
    means = unmasked.dot(weights.astype(x.dtype), x) / scale.astype(x.dtype) / total
    return jnp.where(has_weight, means.astype(dtype), groups.empty)


def shares_of(groups: Groups, weights: Array, totals: Array) -> Array:
    """Each weight of a partition over its group's total."""
    total = groups.lookup(totals)
    return weights / jnp.where(total == 0, 1, total)
