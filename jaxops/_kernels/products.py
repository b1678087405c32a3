"""Products over any kind of group, which cannot overflow on the way.

The derivative for a factor is the product of the others. That is the whole product over the
factor, in scaled numbers, unless the factor is *special*: zero, infinite or NaN. So training also
finds the product without the special factors, which is the derivative for one that is alone.
"""

import functools
import math
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxops._kernels import methods, scaled
from jaxops._kernels.algebra import Op, Parts, sum_dtype, wide_dtype, widened
from jaxops._kernels.derivatives import nonlinear
from jaxops._kernels.dispatch import kernel
from jaxops._kernels.portable.base import Method
from jaxops._kernels.routines import Routine, Spec
from jaxops._plan.plans import Plan

# Flags for the special factors of a group. Zero times infinity is NaN, which sets both.
ZERO, INFINITE, SEVERAL = 1, 2, 4


@kernel
def product(plan: Plan, x: Array, mask: Array | None) -> Array:
    x = x.astype(sum_dtype(x.dtype))
    if methods.is_portable() or not jnp.issubdtype(x.dtype, jnp.inexact):
        return _plain_products(plan, x, mask)
    return _products(plan, x, mask, None)


def _factors(x: Array, mask: Array | None) -> Array:
    return Op.PROD.masked(widened(x), mask)


def _plain(method: Method, x: Array, mask: Array | None) -> Array:
    return method.reduce(Op.PROD, _factors, x, mask).astype(x.dtype)


def _values(method: Method, x: Array, mask: Array | None, _: None) -> Array:
    parts = method.fold(scaled.Product(), lambda *here: scaled.unsplit(_factors(*here)), x, mask)
    return scaled.join(*parts).astype(x.dtype)


class FlaggedProduct(scaled.Product):
    """(mantissa, exponent) of the factors that are not special, and flags for those that are."""

    def merge(self, groups: Sequence[Parts]) -> Parts:
        def both(a: Array, b: Array) -> Array:
            return a | b | jnp.where(lax.min(a, b) > 0, SEVERAL, 0).astype(a.dtype)

        return *super().merge(groups), functools.reduce(both, [group[2] for group in groups])


def _flagged(x: Array, mask: Array | None) -> Parts:
    """A special factor leaves only its sign in the mantissa."""
    x, exponent = scaled.unsplit(_factors(x, mask))
    size = jnp.maximum(abs(x.real), abs(x.imag)) if jnp.iscomplexobj(x) else abs(x)
    is_not_zero, is_finite = size >= jnp.finfo(x.dtype).tiny, size < math.inf
    flags = jnp.where(is_not_zero, 0, ZERO) | jnp.where(is_finite, 0, INFINITE)
    sign = jnp.where(jnp.signbit(x.real), -1, 1).astype(x.dtype)
    return jnp.where(is_not_zero & is_finite, x, sign), exponent, flags.astype(exponent.dtype)


def _forward(method: Method, x: Array, mask: Array | None, _: None) -> tuple[Array, Parts]:
    *parts, flags = method.fold(FlaggedProduct(), _flagged, x, mask)
    regular, exponent = scaled.Product().merge([tuple(parts)])
    whole = jnp.where(flags & ZERO > 0, regular * 0, regular)
    whole = jnp.where(flags & INFINITE > 0, whole * math.inf, whole)
    beside_special = jnp.where(flags & SEVERAL > 0, whole, regular)
    kept = tuple(map(method.store, (whole, beside_special, exponent)))
    return scaled.join(whole, exponent).astype(x.dtype), kept


def _state(plan: Plan, x: Array) -> tuple[Spec, ...]:
    mantissa = Spec(plan.pooled_shape, wide_dtype(x.dtype))
    exponent = Spec(plan.pooled_shape, scaled.exponent_dtype(mantissa.dtype))
    return mantissa, mantissa, exponent


def _times(vector: Parts, mantissa: Array, exponent: Array) -> Parts:
    """A scaled tangent or cotangent times a product. Where it is 0 it stays 0."""
    return scaled.summand(jnp.where(vector[0] == 0, 0, vector[0] * mantissa), vector[1] + exponent)


def _backward(
    method: Method, g: Array, x: Array, mask: Array | None, p: None, kept: Parts
) -> Array:
    *views, exponent = kept
    weighted = [_times(scaled.split(widened(g)), view, exponent) for view in views]
    if_regular, if_special = (
        method.spread(scaled.Sum(), tuple(map(method.store, parts))) for parts in weighted
    )
    own, _, flags = _flagged(x, mask)
    own_mantissa, own_exponent = scaled.split(own)
    mantissa, exponent = (
        jnp.where(flags > 0, *pair) for pair in zip(if_special, if_regular, strict=True)
    )
    dx = scaled.join(mantissa / own_mantissa, exponent - own_exponent)
    return method.at_full_shape(Op.SUM.masked(dx, mask).astype(g.dtype))


def _tangent(
    method: Method, dx: Array, x: Array, mask: Array | None, _: None, kept: Parts
) -> Array:
    *views, exponent = kept

    def relative_change(special: bool, dx: Array, x: Array, mask: Array | None) -> Parts:
        own, _, flags = _flagged(x, mask)
        own_mantissa, own_exponent = scaled.split(own)
        dx = Op.SUM.masked(Op.SUM.masked(widened(dx), mask), (flags > 0) == special)
        mantissa, exponent = scaled.split(dx)
        return scaled.summand(mantissa / own_mantissa, exponent - own_exponent)

    def through(special: bool) -> Array:
        change = method.fold(scaled.Sum(), functools.partial(relative_change, special), dx, x, mask)
        return scaled.join(*_times(change, views[special], exponent))

    return (through(False) + through(True)).astype(dx.dtype)


def _curvature(plan: Plan, g: Array, x: Array, mask: Array | None, *_: Any) -> Array:
    """Higher derivatives multiply the factors as they are, which is exact at zeros."""
    return jax.vjp(lambda x: _plain_products.plainly(plan, x, mask), x)[1](g)[0]


_plain_products = Routine("product", _plain)
_products = nonlinear(
    "product", _forward, _state, _backward, values=_values, tangent=_tangent, curvature=_curvature
)
