"""Ratios and their powers, accurate at any scale. All are safe to differentiate at 0."""

import math
from collections.abc import Callable
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array


def ratio(x: Array, scale: Array) -> Array:
    """`x / scale` for a positive scale, and `x` for a scale of 0."""
    # XLA multiplies by the reciprocal, which is flushed to zero near the top of the range.
    shrink = jnp.where(scale > 1, 0.25, 1.0).astype(x.dtype)
    return (x * shrink) / jnp.where(scale == 0, 1.0, scale * shrink)


def log_ratio(x: Array, scale: Array) -> Array:
    """`log(x / scale)` for `0 < x <= scale`, and 0 for `x == 0`.

    It is exactly 0 where they are equal, because a high power magnifies rounding. It is right
    where the ratio underflows, because a low power brings that back.
    """
    top = jnp.finfo(x.dtype).maxexp
    flat = (x == 0) | (x == math.inf)
    x, scale = jnp.where(flat, 1.0, x), jnp.where(flat, 1.0, scale)
    near, far = x > scale / 2, x < scale * 2.0 ** (-3 * top // 4)
    boost = jnp.where(far, jnp.asarray(2.0 ** (top // 2), x.dtype), 1.0)
    quotient = ratio(jnp.where(near, x - scale, x * boost), scale / boost)
    logarithm = jnp.log(jnp.where(near, 1 + quotient, quotient))
    return jnp.where(far, logarithm - top * math.log(2), logarithm)


def power(x: Array, scale: Array, exponent: Array) -> Array:
    """`(x / scale) ** exponent`, taken to be 0 at `x == 0` and beside an infinite scale."""
    vanishes = (x == 0) | ((scale == math.inf) & (x < scale))
    return jnp.where(
        vanishes, 0.0, jnp.exp(exponent * log_ratio(jnp.where(vanishes, 0.0, x), scale))
    )


def times_exp(scale: Array, logarithm: Array) -> Array:
    """`scale * exp(logarithm)`, also where the exponential alone would not fit."""
    half = jnp.exp(logarithm / 2)
    return scale * half * half


def off_zero(function: Callable[[Array], Array], x: Array) -> Array:
    """`function(x)`, taken to be 0, and flat, at 0."""
    return jnp.where(x == 0, 0.0, function(jnp.where(x == 0, 1.0, x)))


def may_be_infinite(p: Any) -> bool:
    """Whether `p` is traced, or so large that float32 holds it as inf."""
    return isinstance(p, Array) or bool(np.max(p, initial=0) > float(np.finfo(np.float32).max))


def for_any_exponent(
    p: Array,
    finite: Callable[[Array], Array],
    at_infinity: Callable[[], Array],
    *,
    or_infinite: bool,
) -> Array:
    if not or_infinite:
        return finite(p)
    infinite = p == math.inf
    return jnp.where(infinite, at_infinity(), finite(jnp.where(infinite, 1.0, p)))
