"""The generalised mean, worked in logarithms relative to the largest element."""

import math
from collections.abc import Callable
from typing import Any

import jax.numpy as jnp
from jax import Array

from jaxops._kernels import powers
from jaxops._kernels.algebra import Op, Parts, mean_dtype, wide_dtype, widened
from jaxops._kernels.derivatives import nonlinear
from jaxops._kernels.dispatch import kernel
from jaxops._kernels.extremes import extremes
from jaxops._kernels.norms import scaled_state
from jaxops._kernels.portable.base import Method
from jaxops._kernels.sums import counts
from jaxops._plan.reductions import ReducePlan


@kernel
def gem_pool(
    plan: ReducePlan, x: Array, mask: Array | None, p: Any, eps: Any, *, or_infinite: bool
) -> Array:
    dtype = mean_dtype(x.dtype)
    x = x.astype(wide_dtype(dtype))  # eps may be too small for half precision
    eps, p = jnp.asarray(eps, x.dtype), jnp.asarray(p, x.dtype)
    x = Op.SUM.masked(jnp.where(x < eps, eps, x), mask)
    # `p` lines up with the last of the axes that are not pooled.
    lengths = iter(((1,) * x.ndim + p.shape)[p.ndim + len(plan.axes) :])
    p = p.reshape([1 if axis in plan.axes else next(lengths) for axis in range(x.ndim)])

    def largest() -> Array:
        peaks = extremes(plan, x, mask, op=Op.MAX)
        return jnp.where(peaks < 0, 0.0, peaks)

    means = powers.for_any_exponent(
        p, lambda p: _means(plan, x, mask, p), largest, or_infinite=or_infinite
    )
    return means.astype(dtype)


def _count(method: Method, x: Array, mask: Array | None) -> Array:
    return jnp.maximum(counts(method.plan, mask, x.dtype), 1)


def _mean(method: Method, term: Callable[..., Array], x: Array, mask: Any, *others: Array) -> Array:
    def masked(x: Array, mask: Array | None, *others: Array) -> Array:
        return Op.SUM.masked(term(x, *others), mask)

    return method.reduce(Op.SUM, masked, x, mask, *others) / _count(method, x, mask)


def _forward(method: Method, x: Array, mask: Array | None, p: Array) -> tuple[Array, Parts]:
    def power_less_one(x: Array, scale: Array, p: Array) -> Array:
        return jnp.where(x == 0, -1.0, jnp.expm1(p * powers.log_ratio(x, scale)))

    scale = jnp.maximum(method.reduce(Op.MAX, widened, x), 0)
    mean = _mean(method, powers.power, x, mask, scale, p)
    # As p nears 0 the powers all near 1, and their distance from it is what counts.
    excess = _mean(method, power_less_one, x, mask, scale, p)
    is_near = excess > -0.5
    logarithm = jnp.where(
        is_near, jnp.log1p(jnp.where(is_near, excess, 0.0)), powers.off_zero(jnp.log, mean)
    )
    y = jnp.where(scale == math.inf, scale, powers.times_exp(scale, logarithm / p))
    return jnp.where(p > 0, y, math.nan), (method.store(scale), method.store(logarithm))


def _backward(method: Method, g: Array, x: Array, mask: Any, p: Array, kept: Parts) -> Array:
    scale, logarithm = kept
    slope = jnp.exp((p - 1) * (powers.log_ratio(x, scale) - logarithm / p))
    y = powers.times_exp(scale, logarithm / p)
    at_zero = jnp.where(p == 2, powers.ratio(x, y), (p == 1).astype(x.dtype))
    share = g / _count(method, x, mask)
    return method.at_full_shape(Op.SUM.masked(share * jnp.where(x == 0, at_zero, slope), mask))


def _by_exponent(method: Method, x: Array, mask: Array | None, p: Array, kept: Parts) -> Array:
    """`y * mean(t e^t - e^t + 1) / p ** 2`, where `t = p * log(x / y)`. No terms cancel."""

    def term(x: Array, scale: Array, logarithm: Array, p: Array) -> Array:
        distance = powers.log_ratio(x, scale) - logarithm / p
        t = p * distance
        is_small = jnp.abs(t) < float(jnp.finfo(x.dtype).eps) ** (1 / 7)
        small, divisor = jnp.where(is_small, t, 0.0), jnp.where(is_small & (x != 0), 1.0, p)
        series = sum(small**k * ((k + 1) / math.factorial(k + 2)) for k in range(6))
        direct = jnp.where(x == 0, 1.0, t * jnp.exp(t) - jnp.expm1(t)) / divisor / divisor
        return jnp.where(is_small & (x != 0), distance**2 * series, direct)

    scale, logarithm = kept
    y = powers.times_exp(scale, logarithm / p)
    return jnp.where(y == 0, 0.0, y * _mean(method, term, x, mask, scale, logarithm, p))


_means = nonlinear("power", _forward, scaled_state, _backward, by_exponent=_by_exponent)
