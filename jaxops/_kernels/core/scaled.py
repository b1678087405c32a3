"""Numbers as `mantissa * 2 ** exponent`, with an integer exponent, so that nothing overflows.

Zero, infinity and NaN live in the mantissa, where they multiply as usual.
"""

import functools
from collections.abc import Sequence
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxops._kernels.core.monoids import Monoid, Op, Parts

# The exponent that a zero has in a sum, so that it never sets the scale.
LOWEST = -(2**30)


def exponent_dtype(dtype: Any) -> np.dtype:
    return np.dtype(f"int{jnp.finfo(dtype).bits}")


def times(x: Array, factor: Array) -> Array:
    """`x` times a real factor. As a complex product, one infinite part would make the other NaN."""
    return lax.complex(x.real * factor, x.imag * factor) if jnp.iscomplexobj(x) else x * factor


def _times_power_of_two(x: Array, exponent: Array) -> Array:
    """For an exponent that a normal number can have."""
    info = jnp.finfo(x.dtype)
    factor = lax.bitcast_convert_type((exponent + info.maxexp - 1) << info.nmant, info.dtype)
    return times(x, factor)


def split(x: Array) -> tuple[Array, Array]:
    """A mantissa whose magnitude is about 1, and its exponent."""
    info = jnp.finfo(x.dtype)
    size = jnp.maximum(abs(x.real), abs(x.imag)) if jnp.iscomplexobj(x) else x
    bits = lax.bitcast_convert_type(size, exponent_dtype(x.dtype))
    bias = info.maxexp - 1
    # These are the exponent's bits, left in place. They are capped, because the reciprocal of a
    # larger power of two would be subnormal.
    field = jnp.minimum(bits & (2 * bias + 1 << info.nmant), 2 * bias - 1 << info.nmant)
    # This is the reciprocal of that power of two. The `&` makes it 0 if the exponent's bits are all
    # 0, so that a subnormal number counts as 0 even on hardware that does not flush it.
    reciprocal = ((2 * bias << info.nmant) - field) & -field >> (info.bits - 1)
    return times(x, lax.bitcast_convert_type(reciprocal, info.dtype)), (field >> info.nmant) - bias


def join(mantissa: Array, exponent: Array) -> Array:
    limit = -2 * jnp.finfo(mantissa.dtype).minexp
    exponent = jnp.clip(exponent, -limit, limit)
    half = exponent >> 1
    return _times_power_of_two(_times_power_of_two(mantissa, half), exponent - half)


def unsplit(x: Array) -> Parts:
    return x, lax.full_like(x, 0, exponent_dtype(x.dtype), (1,) * x.ndim)


def summand(mantissa: Array, exponent: Array) -> Parts:
    return mantissa, jnp.where(mantissa == 0, LOWEST, exponent)


class Product(Monoid):
    """(mantissa, exponent) of a product. A mantissa may be of any size until it is merged."""

    def blank(self, parts: Parts) -> tuple[Any, ...]:
        return np.ones((), parts[0].dtype), *Op.SUM.blank(parts[1:])

    def merge(self, groups: Sequence[Parts]) -> Parts:
        mantissas, exponents = zip(*(split(group[0]) for group in groups), strict=True)
        exponents += tuple(group[1] for group in groups)
        return functools.reduce(lax.mul, mantissas), functools.reduce(lax.add, exponents)


class Total(Monoid):
    """(mantissa, exponent) of a sum of `summand`s."""

    def blank(self, parts: Parts) -> tuple[Any, ...]:
        return np.zeros((), parts[0].dtype), np.array(LOWEST, parts[1].dtype)

    def merge(self, groups: Sequence[Parts]) -> Parts:
        top = functools.reduce(lax.max, [exponent for _, exponent in groups])
        least = jnp.finfo(groups[0][0].dtype).minexp
        terms = [_times_power_of_two(m, jnp.maximum(e - top, least)) for m, e in groups]
        return functools.reduce(lax.add, terms), top


def power_of_two_near(x: Array) -> Array:
    """One within a factor of 4 of the magnitude, or 0 for 0. It is found without reading bits."""
    size, info = abs(lax.stop_gradient(x)), jnp.finfo(x.dtype)
    scale, step = jnp.ones_like(size), info.maxexp // 2
    while step > 1:
        up, down = (scale * np.array(2.0**power, x.dtype) for power in (step, -step))
        scale, step = jnp.where(size >= up, up, jnp.where(size <= down, down, scale)), step // 2
    return jnp.where(size == 0, 0, scale)
