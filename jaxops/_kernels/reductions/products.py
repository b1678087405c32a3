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
import numpy as np
from jax import Array, lax

from jaxops._kernels.core import scaled
from jaxops._kernels.core.dtypes import sum_dtype, wide_dtype, widened
from jaxops._kernels.core.monoids import Monoid, Op, Parts
from jaxops._kernels.core.settings import is_portable
from jaxops._kernels.groups.grouping import Grouping
from jaxops._kernels.methods.base import GroupPlan, Reducer
from jaxops._kernels.reductions.record import arithmetic
from jaxops._kernels.routines.derivatives import Inputs, Nonlinear
from jaxops._kernels.routines.primitive import Routine, Spec
from jaxops._plan.sizes import known
from jaxops._plan.windows import WindowPlan

# Flags for the special factors of a group. Zero times infinity is NaN, which sets both.
ZERO, INFINITE, SEVERAL = 1, 2, 4


def _product(groups: Grouping, x: Array) -> Array:
    def of(groups: Grouping, x: Array) -> Array:
        if is_portable() or not jnp.issubdtype(x.dtype, jnp.inexact):
            x = groups.zero_unused(x) if is_portable() else x
            return DirectProduct()(groups.plan, x, groups.mask)
        return ScaledProduct()(groups.plan, Inputs(x, groups.mask))

    x = x.astype(sum_dtype(x.dtype))
    return of(groups, x) if groups.has_windows else groups.as_partition(of, x)


def _factors(x: Array, mask: Array | None) -> Array:
    return Op.PROD.masked(widened(x), mask)


class DirectProduct(Routine[GroupPlan, Reducer[Any]]):
    def body(self, method: Reducer[Any], x: Array, mask: Array | None) -> Array:
        return method.reduce(Op.PROD, _factors, x, mask).astype(x.dtype)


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


def _times(vector: Parts, mantissa: Array, exponent: Array) -> Parts:
    """A scaled tangent or cotangent times a product. Where it is 0 it stays 0."""
    return scaled.summand(jnp.where(vector[0] == 0, 0, vector[0] * mantissa), vector[1] + exponent)


def _unwrapped(method: Reducer[Any], exponent: Array, inputs: Inputs) -> Array:
    """Over millions of factors, the sum of the exponents may wrap. One in floats does not."""
    plan, far = method.plan, -scaled.LOWEST // 4
    sizes = [plan.taps] if isinstance(plan, WindowPlan) else [plan.shape[a] for a in plan.axes]
    if exponent.dtype.itemsize > 4 or (known(*sizes) and math.prod(sizes) * 128 < far):
        return exponent

    def own(x: Array, mask: Array | None) -> Parts:
        return (scaled.split(_flagged(x, mask)[0])[1].astype(np.float32),)

    (rough,) = method.fold(TreeSum(), own, *inputs[:2])
    return jnp.where(abs(rough) > far, jnp.clip(rough, -far, far).astype(exponent.dtype), exponent)


class TreeSum(Monoid):
    """A sum that no method hands to a scatter, which would add one by one."""

    def merge(self, groups: Sequence[Parts]) -> Parts:
        return Op.SUM.merge(groups)


def _compiled(method: Reducer[Any], inputs: Inputs) -> Parts | None:
    """The parts of a `FlaggedProduct`, if the method has a kernel for them."""
    dtype = inputs.x.dtype
    found = method.compiled("product", [dtype, np.int32, np.int32], *inputs[:2])
    return found and (found[0], found[1].astype(scaled.exponent_dtype(dtype)), found[2])


def _folded(method: Reducer[Any], inputs: Inputs) -> Parts:
    def term(x: Array, mask: Array | None) -> Parts:
        *parts, flags = _flagged(x, mask)
        return *parts, method.flags(flags)

    *parts, flags = method.fold(FlaggedProduct(), term, *inputs[:2])
    regular, exponent = scaled.Product().merge([tuple(parts)])
    return regular, _unwrapped(method, exponent, inputs), flags


def _with_specials(regular: Array, exponent: Array, flags: Array) -> tuple[Array, Parts]:
    """The product, and the residuals."""
    whole = jnp.where(flags & ZERO > 0, regular * 0, regular)
    whole = jnp.where(flags & INFINITE > 0, whole * math.inf, whole)
    beside_special = jnp.where(flags & SEVERAL > 0, whole, regular)
    return scaled.join(whole, exponent), (whole, beside_special, exponent)


class ScaledProduct(Nonlinear[Reducer[Any]]):
    """The residuals are the mantissa with and without a lone special factor, and their exponent."""

    def values(self, method: Reducer[Any], inputs: Inputs) -> Array:
        def term(x: Array, mask: Array | None) -> Parts:
            return scaled.unsplit(_factors(x, mask))

        if found := _compiled(method, inputs):
            return _with_specials(*found)[0]
        mantissa, exponent = method.fold(scaled.Product(), term, *inputs[:2])
        return scaled.join(mantissa, _unwrapped(method, exponent, inputs)).astype(inputs.x.dtype)

    def forward(self, method: Reducer[Any], inputs: Inputs) -> tuple[Array, Parts]:
        y, residuals = _with_specials(*(_compiled(method, inputs) or _folded(method, inputs)))
        return y.astype(inputs.x.dtype), tuple(map(method.barrier, residuals))

    def residuals(self, plan: GroupPlan, x: Array) -> tuple[Spec, ...]:
        mantissa = Spec(plan.pooled_shape, wide_dtype(x.dtype))
        return mantissa, mantissa, Spec(plan.pooled_shape, scaled.exponent_dtype(mantissa.dtype))

    def backward(self, method: Reducer[Any], g: Array, inputs: Inputs, residuals: Parts) -> Array:
        *views, exponent = residuals
        weighted = [_times(scaled.split(widened(g)), view, exponent) for view in views]
        if_regular, if_special = (method.spread(scaled.Total(), method.reused(p)) for p in weighted)
        own, _, flags = _flagged(*inputs[:2])
        own_mantissa, own_exponent = scaled.split(own)
        mantissa, exponent = jax.tree.map(
            lambda a, b: jnp.where(flags > 0, a, b), if_special, if_regular
        )
        dx = scaled.join(mantissa / own_mantissa, exponent - own_exponent)
        return Op.SUM.masked(dx, inputs.mask)

    def tangent(self, method: Reducer[Any], dx: Array, inputs: Inputs, residuals: Parts) -> Array:
        *views, exponent = residuals

        def relative_change(special: bool, dx: Array, x: Array, mask: Array | None) -> Parts:
            own, _, flags = _flagged(x, mask)
            own_mantissa, own_exponent = scaled.split(own)
            dx = Op.SUM.masked(Op.SUM.masked(widened(dx), mask), (flags > 0) == special)
            mantissa, exponent = scaled.split(dx)
            return scaled.summand(mantissa / own_mantissa, exponent - own_exponent)

        def through(special: bool) -> Array:
            term = functools.partial(relative_change, special)
            change = method.fold(scaled.Total(), term, dx, *inputs[:2])
            return scaled.join(*_times(change, views[special], exponent))

        return through(False) + through(True)

    def smooth_backward(self, plain: Reducer[Any], g: Array, inputs: Inputs) -> Array:
        """Higher derivatives multiply the factors as they are, which is exact at zeros."""
        return jax.vjp(lambda x: DirectProduct().body(plain, x, inputs.mask), inputs.x)[1](g)[0]


PRODUCT = arithmetic(_product, dtype=sum_dtype, empty=Op.PROD.identity)
