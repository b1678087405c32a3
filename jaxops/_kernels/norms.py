"""Lp and generalised-mean pooling.

Elements are scaled to the largest before they are raised to a power, so nothing overflows or
vanishes on the way to a result that fits.
"""

import functools
import math
from collections.abc import Callable
from typing import Any, TypeAlias

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.custom_derivatives import SymbolicZero

from jaxops._kernels import taps
from jaxops._kernels.algebra import Op, mean_dtype, widened
from jaxops._kernels.dispatch import kernel
from jaxops._kernels.extreme_pools import window_extremes
from jaxops._kernels.fence import fence, read_once
from jaxops._kernels.indexing import transposed
from jaxops._kernels.reductions import Axes, extremes, mean
from jaxops._kernels.spreading import spread
from jaxops._kernels.sum_pools import sum_pool
from jaxops._plan.reductions import ReducePlan
from jaxops._plan.stages import Slide, Stage, schedule
from jaxops._plan.windows import WindowPlan

# These need no powers, and each is compiled apart. All other exponents share one program.
SPECIAL_EXPONENTS = (1.0, 2.0, math.inf)

Exponent: TypeAlias = Array | None  # None stands for 2, known while tracing


@kernel
def lp_pool(
    plan: WindowPlan, x: Array, mask: Array | None, p: Any, *, special: float | None
) -> Array:
    dtype = mean_dtype(x.dtype)
    x = Op.SUM.masked(widened(read_once(x), dtype), mask)
    if jnp.iscomplexobj(x):
        x, dtype = jnp.abs(x), jnp.finfo(dtype).dtype

    def largest() -> Array:
        peaks = window_extremes(Op.MAX, plan, _magnitude(x), None)
        return jnp.where(peaks < 0, 0, peaks)

    def norm(p: Exponent) -> Array:
        chains = schedule(plan, overlap=False)
        if not chains:
            return _magnitude(x)
        of_taps = functools.partial(_norm_of_taps, p=p)
        return taps.run(chains, x, of_taps, functools.partial(_norm_of_pair, p=p))

    if special == 1:
        result = sum_pool(plan, _magnitude(x), None)
    elif special == 2:
        result = norm(None)
    elif special == math.inf:
        result = largest()
    else:
        result = _for_any_exponent(jnp.asarray(p, x.dtype), norm, largest())
    return result.astype(dtype)


@kernel
def gem_pool(plan: ReducePlan, x: Array, mask: Array | None, p: Any, eps: Any) -> Array:
    dtype = mean_dtype(x.dtype)
    x = widened(read_once(x), dtype)
    eps = jnp.asarray(eps, x.dtype)
    x = Op.SUM.masked(jnp.where(x < eps, eps, x), mask)
    largest = extremes(Op.MAX, plan.axes, x, mask)
    largest = jnp.where(largest < 0, 0, largest)
    power_mean = functools.partial(_power_mean, plan.axes, x, mask)
    result = _for_any_exponent(jnp.asarray(p, x.dtype), power_mean, largest)
    return result.astype(dtype).reshape(plan.output_shape)


def _for_any_exponent(p: Array, finite: Callable[[Array], Array], at_infinity: Array) -> Array:
    infinite = p == math.inf
    result = jnp.where(infinite, at_infinity, finite(jnp.where(infinite, 1, p)))
    return jnp.where(p > 0, result, math.nan)


def _magnitude(x: Array) -> Array:
    """`abs`, with derivative 0 at 0."""
    return jnp.where(x == 0, 0, jnp.abs(x))


def _power(base: Array, exponent: Array) -> Array:
    """`base ** exponent`, taken to be flat at a base of 0."""
    zero = base == 0
    return jnp.where(zero, 0, jnp.where(zero, 1, base) ** exponent)


def _ratio(x: Array, scale: Array) -> Array:
    """`x / scale` for a positive scale, and `x` for a scale of 0."""
    # XLA multiplies by the reciprocal, which is flushed to zero near the top of the range.
    shrink = jnp.where(scale > 1, 0.25, 1).astype(x.dtype)
    return (x * shrink) / jnp.where(scale == 0, 1, scale * shrink)


def _relative(x: Array, scale: Array) -> Array:
    """`abs(x) / scale`, and exactly 1 where they are equal, as a high power magnifies rounding."""
    ratio = _ratio(jnp.abs(x), scale)
    return ratio + lax.stop_gradient(jnp.where((jnp.abs(x) == scale) & (scale > 0), 1 - ratio, 0))


def _finite(largest: Array) -> Array:
    return jnp.where(largest < math.inf, largest, 1)


def _squaring_factor(largest: Array) -> Array:
    """A power of two that brings `largest` to where squares fit. Multiplying by it is exact."""
    eighth = jnp.finfo(largest.dtype).maxexp // 8
    safe, step = 2.0 ** (3 * eighth), jnp.asarray(2.0 ** (5 * eighth), largest.dtype)
    return jnp.where(largest > safe, 1 / step, jnp.where(largest < 1 / safe, step, 1))


def _rescaled_root(total: Array, p: Array, scale: Array) -> Array:
    half = total ** (0.5 / p)  # for a small p, the whole root alone could overflow
    return scale * half * half


def _slope(x: Array, norm: Array, p: Exponent) -> Array:
    """The derivative of a norm with respect to its element `x`."""
    return _ratio(x, norm) if p is None else jnp.sign(x) * _power(_relative(x, norm), p - 1)


def _entropy(x: Array, norm: Array, p: Array) -> Array:
    """The derivative of a norm with respect to `p` is `norm / p` times the total of these."""
    ratio = _relative(x, norm)
    return _power(ratio, p) * jnp.log(jnp.where(ratio == 0, 1, ratio))


def _norm_of_pair(a: Array, b: Array, p: Exponent) -> Array:
    both = Slide(axis=0, length=2, outputs=1, start=0, stride=2, taps=(0, 1), innermost=False)
    return _norm_of_taps((both,), jnp.stack([a, b]), p)[0]


@functools.partial(jax.custom_jvp, nondiff_argnums=(0,))
def _norm_of_taps(stage: Stage, x: Array, p: Exponent) -> Array:
    magnitudes = taps.each_tap(stage, lambda _, x: jnp.abs(x), [x], [], 0)
    largest = functools.reduce(lax.max, magnitudes)

    def total(term: Callable[[Array, Array], Array], scale: Array) -> Array:
        terms = taps.each_tap(stage, lambda _, *pair: term(*pair), [x], [scale], 0)
        return functools.reduce(lax.add, terms)

    if p is None:
        factor = _squaring_factor(largest)
        return jnp.sqrt(total(lambda x, factor: jnp.square(x * factor), factor)) / factor
    scale = _finite(largest)
    return _rescaled_root(total(lambda x, scale: _relative(x, scale) ** p, scale), p, scale)


def _norm_of_taps_jvp(stage: Stage, primals: Any, tangents: Any) -> tuple[Array, Array]:
    (x, p), (dx, dp) = primals, tangents
    y = fence(_norm_of_taps(stage, x, p))

    def backward(g: Array, x: Array, y: Array, p: Exponent) -> Array:
        return spread(stage, lambda _, g, y, x: g * _slope(x, y, p), [g, y], [x], x.shape)

    terms = []
    if not isinstance(dx, SymbolicZero):
        terms.append(transposed(backward, y.shape, dx, x, y, p))
    if p is not None and not isinstance(dp, SymbolicZero):
        entropies = taps.each_tap(stage, lambda _, x, y: _entropy(x, y, p), [x], [y], 0)
        terms.append(y / p * sum(entropies) * dp)
    return y, functools.reduce(lax.add, terms)


@functools.partial(jax.custom_jvp, nondiff_argnums=(0,))
def _power_mean(axes: Axes, x: Array, mask: Array | None, p: Array) -> Array:
    scale = _finite(extremes(Op.MAX, axes, x, mask).clip(0))
    return _rescaled_root(mean(axes, _relative(x, scale) ** p, mask), p, scale)


def _power_mean_jvp(axes: Axes, primals: Any, tangents: Any) -> tuple[Array, Array]:
    (x, mask, p), (dx, _, dp) = primals, tangents
    y = _power_mean(axes, x, mask, p)
    terms = []
    if not isinstance(dx, SymbolicZero):
        terms.append(mean(axes, _slope(x, y, p) * dx, mask))
    if not isinstance(dp, SymbolicZero):
        terms.append(y / p * mean(axes, _entropy(x, y, p), mask) * dp)
    return y, functools.reduce(lax.add, terms or [jnp.zeros_like(y)])


_norm_of_taps.defjvp(_norm_of_taps_jvp, symbolic_zeros=True)
_power_mean.defjvp(_power_mean_jvp, symbolic_zeros=True)
