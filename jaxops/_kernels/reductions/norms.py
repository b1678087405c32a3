"""Lp norms, generalised means and log-sum-exp."""

import dataclasses
import math
from typing import Any, cast

import jax.numpy as jnp
from jax import Array

from jaxops._kernels.core.arithmetic import off_zero
from jaxops._kernels.core.dtypes import float_dtype, mean_dtype, real_dtype, wide_dtype
from jaxops._kernels.core.monoids import Op
from jaxops._kernels.groups.fold import fold
from jaxops._kernels.groups.grouping import Grouping
from jaxops._kernels.reductions.record import Option, arithmetic
from jaxops._kernels.routines.barriers import materialize
from jaxops._kernels.statistics.exponentials import LogSumExp
from jaxops._kernels.statistics.norms import PowerNorm, TwoNorm
from jaxops._kernels.statistics.powers import Exponent
from jaxops._plan import arguments


def _lp(groups: Grouping, x: Array, *, p: Exponent) -> Array:
    x = Op.SUM.masked(x.astype(mean_dtype(x.dtype)), groups.mask)
    x = jnp.abs(groups.zero_unused(x)) if jnp.iscomplexobj(x) else x
    # The masked elements are now 0, which adds nothing to a norm.
    groups = dataclasses.replace(groups, mask=None)
    if p.static == 1:
        return groups.sum(off_zero(jnp.abs, x))
    if p.static == 2 and groups.merges and groups.merges_cheaply:
        return fold(TwoNorm(), groups.without_empty(), x)
    # XLA may compute `x` twice, for its scale and for its power, and round it differently. A high
    # power would magnify that difference, so `x` is stored.
    return _norm(groups, x if p.static else materialize(x), p, is_mean=False)


def _gem(groups: Grouping, x: Array, *, p: Exponent, eps: Any) -> Array:
    x = x if p.static else materialize(x)
    x = x.astype(float_dtype(x.dtype))  # half precision may lose eps
    eps = jnp.asarray(eps, x.dtype)
    return _norm(groups, Op.SUM.masked(jnp.where(x < eps, eps, x), groups.mask), p, is_mean=True)


def _norm(groups: Grouping, x: Array, p: Exponent, *, is_mean: bool) -> Array:
    def largest() -> Array:
        peaks = groups.max(x if is_mean else off_zero(jnp.abs, x))
        return jnp.where(peaks < 0, 0.0, peaks)

    def finite(value: Array | None) -> Array:
        norm = PowerNorm(cast(int | None, p.static), is_mean, is_mean and p.may_be_small)
        return fold(norm, groups.without_empty(), x, value)

    if p.static:
        return largest() if p.static == math.inf else finite(None)
    value = jnp.asarray(p.value, wide_dtype(x.dtype))
    if value.ndim:  # it lines up with the last of the axes that are not pooled
        axes = groups.plan.axes
        lengths = iter(((1,) * x.ndim + value.shape)[value.ndim + len(axes) :])
        value = value.reshape([1 if axis in axes else next(lengths) for axis in range(x.ndim)])
    if not p.may_be_infinite:
        return finite(value)
    return jnp.where(value == math.inf, largest(), finite(jnp.where(value == math.inf, 1.0, value)))


def _logsumexp(groups: Grouping, x: Array) -> Array:
    return fold(LogSumExp(), groups.without_empty(), x.astype(mean_dtype(x.dtype)))


_EXPONENT = Option(2, arguments.exponent, "traced", Exponent.of, learnable=True)
LP = arithmetic(_lp, {"p": _EXPONENT}, real_dtype)
GEM = arithmetic(
    _gem,
    {
        "p": _EXPONENT._replace(default=3, per_output=True),
        "eps": Option(1e-6, arguments.epsilon, "traced"),
    },
    takes_complex=False,
)
LOGSUMEXP = arithmetic(_logsumexp, empty=Op.MAX.identity, takes_complex=False)
