"""Ratios and logarithms that are accurate at any scale, and safe to differentiate at 0."""

import math
from collections.abc import Callable

import jax.numpy as jnp
import numpy as np
from jax import Array, lax


def ratio(x: Array, scale: Array) -> Array:
    """`x / scale` for a positive scale, and `x` for a scale of 0."""
    # XLA divides by multiplying with the reciprocal. For a scale near the largest float, that is
    # subnormal and becomes 0, so both numbers are first made smaller.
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


def times_exp(scale: Array, logarithm: Array) -> Array:
    """`scale * exp(logarithm)`, also where the exponential alone would not fit."""
    half = jnp.exp(logarithm / 2)
    return scale * half * half


def signed_power(x: Array, p: int) -> Array:
    """`abs(x) ** p` with the sign of `x`, and 1 for a `p` of 0.

    Where a scale c is a constant, older compilers turn (x c)(x c) into (x x)(c c), which overflows.
    They do not see that pattern in a product with a magnitude.
    """
    square = x * abs(x)
    return (x if p % 2 else square) * abs(square) ** ((p - 1) // 2) if p else jnp.ones_like(x)


def off_zero(function: Callable[[Array], Array], x: Array) -> Array:
    """`function(x)`, taken to be 0, and flat, at 0."""
    return jnp.where(x == 0, 0.0, function(jnp.where(x == 0, 1.0, x)))


def displacement(x: Array) -> Array:
    """0, with the derivative of `x` where that is finite."""
    x = jnp.where(jnp.isfinite(x), x, 0.0)
    return x - lax.stop_gradient(x)


def nan_where(condition: Array, x: Array) -> Array:
    """`x` with NaN where `condition` holds. No NaN exists otherwise, for `debug_nans` to see."""
    infinite = jnp.where(condition, np.float32(math.inf), np.float32(0))
    return x + (infinite - infinite).astype(x.dtype)
