"""Lp norms and generalised means.

Elements are scaled to the largest before they are raised to a power, so nothing overflows or
vanishes on the way to a result that fits.
"""

import dataclasses
import functools
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, cast

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxops._kernels.core.arithmetic import off_zero
from jaxops._kernels.core.dtypes import float_dtype, mean_dtype, real_dtype, wide_dtype, widened
from jaxops._kernels.core.monoids import Monoid, Op, Parts, added
from jaxops._kernels.core.powers import AnyPowers, Exponent, Powers, WholePowers
from jaxops._kernels.groups.grouping import Grouping
from jaxops._kernels.groups.sums import counts
from jaxops._kernels.methods.base import GroupPlan, Reducer
from jaxops._kernels.reductions.record import Option, arithmetic
from jaxops._kernels.reductions.two_norms import MergedTwoNorm
from jaxops._kernels.routines.barriers import materialize
from jaxops._kernels.routines.derivatives import Inputs, Nonlinear
from jaxops._kernels.routines.membership import taking_part
from jaxops._kernels.routines.primitive import Spec
from jaxops._plan import arguments
from jaxops._plan.reductions import ReducePlan
from jaxops._plan.windows import WindowPlan


def _lp(groups: Grouping, x: Array, *, p: Exponent) -> Array:
    x = Op.SUM.masked(x.astype(mean_dtype(x.dtype)), groups.mask)
    x = jnp.abs(groups.zero_unused(x)) if jnp.iscomplexobj(x) else x
    groups = dataclasses.replace(groups, mask=None)  # a zero takes no part either
    if p.static == 1:
        return groups.sum(off_zero(jnp.abs, x))
    if p.static == 2 and isinstance(groups.plan, (WindowPlan, ReducePlan)):
        return MergedTwoNorm()(groups.plan, Inputs(x))
    return _norm(groups, x if p.static else materialize(x), p, is_mean=False)


def _gem(groups: Grouping, x: Array, *, p: Exponent, eps: Any) -> Array:
    x = (x if p.static else materialize(x)).astype(
        float_dtype(x.dtype)
    )  # half precision may lose eps
    eps = jnp.asarray(eps, x.dtype)
    return _norm(groups, Op.SUM.masked(jnp.where(x < eps, eps, x), groups.mask), p, is_mean=True)


def _norm(groups: Grouping, x: Array, p: Exponent, *, is_mean: bool) -> Array:
    def largest() -> Array:
        peaks = groups.max(x if is_mean else off_zero(jnp.abs, x))
        return jnp.where(peaks < 0, 0.0, peaks)

    def finite(value: Array | None) -> Array:
        def of(kind: type[PowerNorm], groups: Grouping, x: Array) -> Array:
            norm = kind(cast(int | None, p.static), is_mean, is_mean and p.may_be_small)
            return norm(groups.plan, Inputs(x, groups.mask if is_mean else None, value))

        if groups.has_windows and not groups.has_large_tiles:
            return of(WindowNorm, groups, x)
        return groups.as_partition(functools.partial(of, PartitionNorm), x)

    if p.static:
        return largest() if p.static == math.inf else finite(None)
    value = jnp.asarray(p.value, wide_dtype(x.dtype))
    if value.ndim:  # it lines up with the last of the axes that are not pooled
        lengths = iter(((1,) * x.ndim + value.shape)[value.ndim + len(groups.plan.axes) :])
        value = value.reshape(
            [1 if a in groups.plan.axes else next(lengths) for a in range(x.ndim)]
        )
    if not p.may_be_infinite:
        return finite(value)
    return jnp.where(value == math.inf, largest(), finite(jnp.where(value == math.inf, 1.0, value)))


class PowerSum(Monoid):
    """(scale, total): the largest magnitude, and the sum of the powers of the ratios to it.

    A third part, if there is one, is the sum of those powers less 1.
    """

    def __init__(self, powers: Powers) -> None:
        self.powers = powers

    @property
    def holds_arrays(self) -> bool:
        return True

    def merge(self, groups: Sequence[Parts]) -> Parts:
        top = self.powers.scale(functools.reduce(lax.max, [group[0] for group in groups]))
        total = added(group[1] * self.powers.power(group[0], top) for group in groups)
        if len(groups[0]) == 2:
            return top, total
        less_one = cast(AnyPowers, self.powers).power_less_one
        return top, total, added(rest + own * less_one(scale, top) for scale, own, rest in groups)


class Gradients(PowerSum):
    """(scale, weight): an element's gradient is `weight * (x / scale) ** (p - 1)`.

    No element is larger than the scale of a window that holds it, so the least scale is safe.
    """

    def blank(self, parts: Parts) -> tuple[Any, ...]:
        return self.powers.no_scale(parts[0].dtype), np.zeros((), parts[1].dtype)

    def merge(self, groups: Sequence[Parts]) -> Parts:
        least = functools.reduce(lax.min, [scale for scale, _ in groups])
        return least, added(weight * self.powers.slope(least, scale) for scale, weight in groups)


@dataclass(frozen=True)
class PowerNorm(Nonlinear[Reducer[Any]]):
    """The parameter is the exponent, unless that is `whole`. The residuals are a scale and a level.

    The *level* is what `Powers` keeps of the sum, or the mean, of the scaled powers.
    """

    whole: int | None
    is_mean: bool
    near_one: bool  # as p nears 0 the powers all near 1, and their distance from it is what counts
    exact_reads = False  # its callers materialise `x` where that matters

    def powers(self, p: Any, less: int = 0) -> Powers:
        return AnyPowers(p - less) if self.whole is None else WholePowers(self.whole - less)

    def count(self, method: Reducer[Any], inputs: Inputs) -> Any:
        if not self.is_mean:
            return 1
        return jnp.maximum(counts(method.plan, inputs.mask, wide_dtype(inputs.x.dtype)), 1)

    def sums(self, method: Reducer[Any], inputs: Inputs) -> Parts:
        """The parts of `PowerSum`."""
        raise NotImplementedError

    def residuals(self, plan: GroupPlan, x: Array) -> tuple[Spec, ...]:
        return (Spec(plan.pooled_shape, wide_dtype(x.dtype)),) * 2

    def forward(self, method: Reducer[Any], inputs: Inputs) -> tuple[Array, Parts]:
        powers, count = self.powers(inputs.parameter), self.count(method, inputs)
        scale, *sums = self.sums(method, inputs)
        level = powers.level(*(total / count for total in sums))
        return powers.root(scale, level).astype(inputs.x.dtype), (scale, method.barrier(level))

    def by_parameter(self, method: Reducer[Any], inputs: Inputs, residuals: Parts) -> Array:
        x, mask, p = inputs
        moved = lambda p: self.values(method, Inputs(x, mask, p))  # noqa: E731
        return jax.jvp(moved, (p,), (jnp.ones_like(p),))[1]


class WindowNorm(PowerNorm):
    """By merges, each of which brings its parts to one scale."""

    def sums(self, method: Reducer[Any], inputs: Inputs) -> Parts:
        def alone(x: Array, mask: Array | None) -> Parts:
            one = Op.SUM.masked(lax.full_like(widened(x), 1), mask)
            return (abs(widened(x)), one, 0 * one)[: 2 + self.near_one]

        return method.fold(PowerSum(self.powers(inputs.parameter)), alone, *inputs[:2])

    def backward(self, method: Reducer[Any], g: Array, inputs: Inputs, residuals: Parts) -> Array:
        (scale, level), powers = residuals, self.powers(inputs.parameter)
        keep = taking_part(method.plan, inputs.mask)
        weight = method.reused(powers.times_rate(widened(g) / self.count(method, inputs), level))
        scale = jnp.where(scale == 0, powers.no_scale(scale.dtype), scale)
        scale, weight = method.spread(Gradients(powers), (scale, weight))
        x = Op.SUM.masked(widened(inputs.x), keep)
        return Op.SUM.masked(weight * powers.slope(x, scale), keep)

    def tangent(self, method: Reducer[Any], dx: Array, inputs: Inputs, residuals: Parts) -> Array:
        def term(dx: Array, x: Array, mask: Array | None) -> Parts:
            dx = Op.SUM.masked(widened(dx), mask)
            return abs(widened(x)), dx if self.is_mean else jnp.sign(widened(x)) * dx

        total = method.fold(PowerSum(self.powers(inputs.parameter, 1)), term, dx, *inputs[:2])[1]
        total /= self.count(method, inputs)
        return self.powers(inputs.parameter).times_rate(total, residuals[1])


class PartitionNorm(PowerNorm):
    """In two passes, of which the first finds each group's scale."""

    def sums(self, method: Reducer[Any], inputs: Inputs) -> Parts:
        def term(x: Array, scale: Array) -> Parts:
            return (powers.power(abs(widened(x)), scale),)

        (x, _, p), powers = inputs, self.powers(inputs.parameter)
        if self.whole in (2, 3):  # the default exponents
            found = method.compiled("powers", [x.dtype] * self.whole, x, None)
            if found:
                return found[0], found[-1]
        scale = powers.scale(method.reduce(Op.MAX, lambda x: abs(widened(x)), x))
        (own,) = method.spread(Op.SUM, (scale,))
        if self.whole:
            return scale, *method.fold(Op.SUM, term, x, own)
        # Logarithms are too costly to repeat in the taps of a loop.
        (terms,) = term(x, own)
        if not self.near_one:
            return scale, method.reduce(Op.SUM, lambda _: terms, x)
        # One sum does for both, if the powers that are above a half go in less 1, and are counted.
        (half,) = method.spread(Op.SUM, (method.barrier(scale * 0.5 ** (1 / p)),))
        is_near = widened(x) > half
        terms = jnp.where(is_near, AnyPowers(p).power_less_one(abs(widened(x)), own), terms)
        total = method.reduce(Op.SUM, lambda _: terms, x)
        near = method.reduce(Op.SUM, lambda _: is_near.astype(np.int32), x).astype(total.dtype)
        return scale, total + near, total - (self.count(method, inputs) - near)

    def backward(self, method: Reducer[Any], g: Array, inputs: Inputs, residuals: Parts) -> Array:
        def expand(*results: Array) -> Parts:
            return method.spread(Op.SUM, method.reused(results))

        share, keep = widened(g) / self.count(method, inputs), taking_part(method.plan, inputs.mask)
        x = Op.SUM.masked(widened(inputs.x), keep)
        dx = self.powers(inputs.parameter).gradient(x, share, residuals[0], residuals[1], expand)
        is_linear = self.is_mean and self.whole is None and (x == 0) & (inputs.parameter == 1)
        return Op.SUM.masked(jnp.where(is_linear, method.spread(Op.SUM, (share,))[0], dx), keep)

    def by_parameter(self, method: Reducer[Any], inputs: Inputs, residuals: Parts) -> Array:
        if not self.is_mean:
            return super().by_parameter(method, inputs, residuals)
        x, mask, p = inputs
        terms = Op.SUM.masked(AnyPowers(p).entropy(x, *method.spread(Op.SUM, residuals)), mask)
        y, total = AnyPowers(p).root(*residuals), method.reduce(Op.SUM, lambda _: terms, x)
        return jnp.where(y == 0, 0.0, y * (total / self.count(method, inputs)))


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
