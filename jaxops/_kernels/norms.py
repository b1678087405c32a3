"""Lp pooling.

Elements are scaled to the largest before they are raised to a power, so nothing overflows or
vanishes on the way to a result that fits.
"""

import functools
import math
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxops._kernels import methods, powers
from jaxops._kernels.algebra import Op, Parts, mean_dtype, wide_dtype, widened
from jaxops._kernels.derivatives import nonlinear
from jaxops._kernels.dispatch import kernel
from jaxops._kernels.extremes import extremes
from jaxops._kernels.portable.base import Method
from jaxops._kernels.routines import Spec
from jaxops._kernels.sums import shares, sums
from jaxops._plan.sizes import resized
from jaxops._plan.windows import WindowPlan

# These need no powers, and each is compiled apart. All other exponents share one program.
SPECIAL_EXPONENTS = (1.0, 2.0, math.inf)


@kernel
def lp_pool(
    plan: WindowPlan,
    x: Array,
    mask: Array | None,
    p: Any,
    *,
    special: float | None,
    or_infinite: bool,
) -> Array:
    x = Op.SUM.masked(x.astype(mean_dtype(x.dtype)), mask)
    x = jnp.abs(x) if jnp.iscomplexobj(x) else x

    def largest() -> Array:
        peaks = extremes(plan, powers.off_zero(jnp.abs, x), None, op=Op.MAX)
        return jnp.where(peaks < 0, 0.0, peaks)

    if special == 1:
        return sums(plan, powers.off_zero(jnp.abs, x), None, None)
    if special == 2:
        return _two_norms(plan, x, None, None)
    if special == math.inf:
        return largest()
    p = jnp.asarray(p, wide_dtype(x.dtype))
    return powers.for_any_exponent(
        p, lambda p: _norms(plan, x, None, p), largest, or_infinite=or_infinite
    )


class TwoNorm:
    def blank(self, parts: Parts) -> tuple[Any, ...]:
        return Op.SUM.blank(parts)

    def merge(self, groups: Sequence[Parts]) -> Parts:
        # A power of two brings the largest to where squares fit. Multiplying by it is exact.
        (largest,) = Op.MAX.merge(groups)
        eighth = jnp.finfo(largest.dtype).maxexp // 8
        safe, step = 2.0 ** (3 * eighth), 2.0 ** (5 * eighth)
        up, down, one = (np.array(factor, largest.dtype) for factor in (step, 1 / step, 1))
        factor = jnp.where(largest > safe, down, jnp.where(largest < 1 / safe, up, one))
        squares = functools.reduce(lax.add, [jnp.square(norm * factor) for (norm,) in groups])
        return (powers.off_zero(jnp.sqrt, squares) / factor,)


class PowerSum:
    """(scale, total): the largest magnitude, and the sum of the powers of the ratios to it."""

    def __init__(self, p: Array) -> None:
        self.p = p

    def blank(self, parts: Parts) -> tuple[Any, ...]:
        return Op.SUM.blank(parts)

    def merge(self, groups: Sequence[Parts]) -> Parts:
        top = functools.reduce(lax.max, [scale for scale, _ in groups])
        terms = [total * powers.power(scale, top, self.p) for scale, total in groups]
        return top, functools.reduce(lax.add, terms)


class Slopes:
    """(scale, weight): an element's gradient is `weight * (x / scale) ** (p - 1)`.

    No element is larger than the scale of a window that holds it, so the least scale is safe.
    """

    def __init__(self, p: Array) -> None:
        self.p = p

    def blank(self, parts: Parts) -> tuple[Any, ...]:
        return np.array(math.inf, parts[0].dtype), np.zeros((), parts[1].dtype)

    def slope(self, x: Array, scale: Array) -> Array:
        general = jnp.sign(x) * powers.power(jnp.abs(x), scale, self.p - 1)
        linear = powers.ratio(x, jnp.where(scale == math.inf, 0.0, scale))
        return jnp.where((x == 0) & (self.p == 2), linear, general)  # which has curvature at 0

    def merge(self, groups: Sequence[Parts]) -> Parts:
        least = functools.reduce(lax.min, [scale for scale, _ in groups])
        terms = [weight * self.slope(least, scale) for scale, weight in groups]
        return least, functools.reduce(lax.add, terms)


def _if_read(plan: WindowPlan, x: Array) -> Array:
    """`x`, widened, with 0 for what is in no window. That has no gradient, even if it is NaN."""
    if plan.reads_everything:
        return widened(x)
    one_image = plan._replace(
        shape=resized((1,) * x.ndim, {w.axis: w.length for w in plan.windows})
    )
    windows = shares(one_image, jnp.ones(one_image.pooled_shape, np.float32), None, None)
    return Op.SUM.masked(widened(x), windows > 0)


def _two_norm(method: Method, x: Array, *_: None) -> tuple[Array, Parts]:
    (norm,) = method.fold(TwoNorm(), lambda x: (jnp.abs(widened(x)),), x)
    return norm.astype(x.dtype), (norm,)


def _two_norm_backward(method: Method, g: Array, x: Array, _: None, __: None, kept: Parts) -> Array:
    """`x` times the sum of `g / norm`, which is kept in range by summing small and large apart."""
    (norm,), x = kept, _if_read(method.plan, x)
    if not method.plan.overlaps:  # so there is no sum
        share, norm = method.spread(Op.SUM, (widened(g), norm))
        dx = share * powers.ratio(jnp.where(norm == 0, 0.0, x), norm)
        return method.at_full_shape(dx.astype(g.dtype))
    lift = np.array(2.0 ** (jnp.finfo(x.dtype).maxexp // 2), x.dtype)
    is_small = norm < 1
    share = widened(g) * powers.off_zero(
        lambda n: 1 / n, norm * jnp.where(is_small, lift, 1 / lift)
    )
    share = method.store(share)
    small, large = method.spread(
        Op.SUM, (jnp.where(is_small, share, 0.0), jnp.where(is_small, 0.0, share))
    )
    # Only a small element can be in a small window, and only a large one needs scaling down.
    dx = jnp.where(jnp.abs(x) < 2, x * lift * small + x * (large / lift), (x / lift) * large)
    return method.at_full_shape(dx.astype(g.dtype))


def _two_norm_curvature(plan: WindowPlan, g: Array, x: Array, *_: Any) -> Array:
    """The backward pass without its scaling, whose own derivative would overflow."""
    (norm,) = _two_norm(methods.build("portable", plan), x)[1]
    share = widened(g) * powers.off_zero(jnp.reciprocal, norm)
    return (_if_read(plan, x) * shares.plainly(plan, share, None, None)).astype(g.dtype)


def _power_sums(method: Method, x: Array, p: Array) -> tuple[Array, Array, Array]:
    """The norms, their scales, and the logarithms of their totals."""

    def term(x: Array) -> Parts:
        return jnp.abs(widened(x)), lax.full_like(x, 1, p.dtype)

    scale, total = method.fold(PowerSum(p), term, x)
    logarithm = powers.off_zero(jnp.log, total)
    return jnp.where(p > 0, powers.times_exp(scale, logarithm / p), math.nan), scale, logarithm


def _norm(method: Method, x: Array, _: None, p: Array) -> tuple[Array, Parts]:
    norm, *kept = _power_sums(method, x, p)
    return norm.astype(x.dtype), tuple(map(method.store, kept))


def _norm_backward(method: Method, g: Array, x: Array, _: None, p: Array, kept: Parts) -> Array:
    scale, logarithm = kept
    weight = method.store(powers.times_exp(widened(g), logarithm * (1 / p - 1)))
    slopes = Slopes(p)
    scale, weight = method.spread(slopes, (jnp.where(scale == 0, math.inf, scale), weight))
    dx = weight * slopes.slope(_if_read(method.plan, x), scale)
    return method.at_full_shape(dx.astype(g.dtype))


def _norm_tangent(method: Method, dx: Array, x: Array, _: None, p: Array, kept: Parts) -> Array:
    """The backward pass, transposed, would carry a NaN into the next window through a scale."""

    def term(dx: Array, x: Array) -> Parts:
        return jnp.abs(widened(x)), jnp.sign(widened(x)) * widened(dx)

    total = method.fold(PowerSum(p - 1), term, dx, x)[1]
    return powers.times_exp(total, kept[1] * (1 / p - 1)).astype(dx.dtype)


def _norm_by_exponent(method: Method, x: Array, _: None, p: Array, kept: Parts) -> Array:
    slope = jax.jvp(lambda p: _power_sums(method, x, p)[0], (p,), (jnp.ones_like(p),))[1]
    return slope.astype(x.dtype)


def _per_output(plan: WindowPlan, x: Array) -> Spec:
    return Spec(plan.pooled_shape, wide_dtype(x.dtype))


def scaled_state(plan: Any, x: Array) -> tuple[Spec, ...]:
    """A scale and a logarithm."""
    return _per_output(plan, x), _per_output(plan, x)


_two_norms = nonlinear(
    "norm",
    _two_norm,
    lambda *both: (_per_output(*both),),
    _two_norm_backward,
    curvature=_two_norm_curvature,
    exact_reads=False,
)
_norms = nonlinear(
    "power",
    _norm,
    scaled_state,
    _norm_backward,
    tangent=_norm_tangent,
    by_exponent=_norm_by_exponent,
)
