"""Products, which cannot overflow on the way, because they keep a mantissa and an exponent.

The derivative for a factor is the product of the others. That is the whole product over the
factor, unless the factor is *special*: zero, infinite or NaN. So training also finds the product
without the special factors, which is the derivative for one that is alone.
"""

import dataclasses
import functools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxops._kernels.core import scaled
from jaxops._kernels.core.dtypes import widened
from jaxops._kernels.core.monoids import Monoid, Op, Parts, added
from jaxops._kernels.statistics.base import Elements, Statistic, working_dtype

# Flags for the special factors of a group. Zero times infinity is NaN, which sets both.
ZERO, INFINITE, SEVERAL = 1, 2, 4
# An exponent beyond this is far out of any float's range, and still far from wrapping.
FAR = -scaled.LOWEST // 4


def _factors(elements: Elements) -> Array:
    return Op.PROD.masked(widened(elements.x), elements.mask)


def flagged(x: Array) -> tuple[Array, Array]:
    """The factors, of which a special one leaves only its sign, and their flags."""
    size = jnp.maximum(abs(x.real), abs(x.imag)) if jnp.iscomplexobj(x) else abs(x)
    is_not_zero, is_finite = size >= jnp.finfo(x.dtype).tiny, size < math.inf
    flags = jnp.where(is_not_zero, 0, ZERO) | jnp.where(is_finite, 0, INFINITE)
    sign = jnp.where(jnp.signbit(x.real), -1, 1).astype(x.dtype)
    return jnp.where(is_not_zero & is_finite, x, sign), flags.astype(scaled.exponent_dtype(x.dtype))


def _times(vector: Parts, mantissa: Array, exponent: Array) -> Parts:
    """A scaled tangent or cotangent times a product. Where it is 0 it stays 0."""
    return scaled.summand(jnp.where(vector[0] == 0, 0, vector[0] * mantissa), vector[1] + exponent)


@dataclass(frozen=True)
class PlainProduct(Statistic):
    """The factors multiplied as they are, for integers and for derivatives of higher order."""

    needs_exact_reads, has_pullback = False, False

    def monoid(self, elements: Elements) -> Monoid:
        return Op.PROD

    def lift(self, elements: Elements) -> Parts:
        return (_factors(elements),)

    def finish(self, summary: Parts, elements: Elements) -> Array:
        return summary[0]


@dataclass(frozen=True)
class Factors(scaled.Product):
    """A mantissa and an exponent, then any flags, and then any rough exponent."""

    has_flags: bool

    def merge(self, groups: Sequence[Parts]) -> Parts:
        def both(a: Array, b: Array) -> Array:
            return a | b | jnp.where(lax.min(a, b) > 0, SEVERAL, 0).astype(a.dtype)

        rest = list(zip(*groups, strict=True))[2:]
        flags = [functools.reduce(both, rest.pop(0))] if self.has_flags else []
        return *super().merge(groups), *flags, *map(added, rest)


class TwoTotals(Monoid):
    """The scaled sums for a factor that is not special, and for one that is."""

    def blank(self, parts: Parts) -> tuple[Any, ...]:
        return scaled.Total().blank(parts) * 2

    def merge(self, groups: Sequence[Parts]) -> Parts:
        regular, special = ([group[at : at + 2] for group in groups] for at in (0, 2))
        return *scaled.Total().merge(regular), *scaled.Total().merge(special)


@dataclass(frozen=True)
class Product(Statistic):
    """The summary is the mantissa, the exponent, and the mantissa beside a lone special factor."""

    # Over millions of factors the sum of the exponents may wrap. A rough one in floats tells when.
    may_wrap: bool
    has_flags: bool = True

    @property
    def flag_parts(self) -> tuple[int, ...]:  # type: ignore[override]
        return (2,) * self.has_flags

    def for_values(self) -> Statistic:
        return dataclasses.replace(self, has_flags=False)

    def for_higher_orders(self) -> Statistic:
        return PlainProduct()

    def monoid(self, elements: Elements) -> Monoid:
        return Factors(self.has_flags)

    def lift(self, elements: Elements) -> Parts:
        regular, flags = flagged(_factors(elements))
        parts = (
            (*scaled.unsplit(regular), flags)
            if self.has_flags
            else scaled.unsplit(_factors(elements))
        )
        return (*parts, scaled.split(regular)[1].astype(np.float32)) if self.may_wrap else parts

    def summarised(self, parts: Parts, count: Callable[[], Array], elements: Elements) -> Parts:
        mantissa, exponent = scaled.Product().merge([parts]) if self.has_flags else parts[:2]
        if self.may_wrap:
            far = jnp.clip(parts[-1], -FAR, FAR).astype(exponent.dtype)
            exponent = jnp.where(abs(parts[-1]) > FAR, far, exponent)
        if not self.has_flags:
            return mantissa, exponent
        whole = self.with_specials(mantissa, parts[2])
        return whole, exponent, jnp.where(parts[2] & SEVERAL > 0, whole, mantissa)

    @staticmethod
    def with_specials(mantissa: Array, flags: Array) -> Array:
        mantissa = jnp.where(flags & ZERO > 0, mantissa * 0, mantissa)
        return jnp.where(flags & INFINITE > 0, mantissa * math.inf, mantissa)

    def summary_dtypes(self, elements: Elements) -> list[np.dtype]:
        dtype = working_dtype(elements)
        return [dtype, scaled.exponent_dtype(dtype), dtype]

    def finish(self, summary: Parts, elements: Elements) -> Array:
        return scaled.join(*summary[:2])

    def pulls(self, elements: Elements) -> Monoid:
        return TwoTotals()

    def pull(self, g: Array, summary: Parts, elements: Elements) -> Parts:
        (whole, exponent, beside_special), vector = summary, scaled.split(widened(g))
        return *_times(vector, whole, exponent), *_times(vector, beside_special, exponent)

    def gradient(self, pull: Parts, elements: Elements) -> Array:
        own, flags = flagged(_factors(elements))
        own_mantissa, own_exponent = scaled.split(own)
        mantissa, exponent = jax.tree.map(
            functools.partial(jnp.where, flags > 0), pull[2:], pull[:2]
        )
        return scaled.join(mantissa / own_mantissa, exponent - own_exponent)

    def tangent(self, fold: Callable[..., Parts], dx: Any, summary: Parts, elements: Any) -> Array:
        """The pullback reads the bits of its cotangent, so JAX cannot transpose it."""
        whole, exponent, beside_special = summary

        def relative_change(special: bool, dx: Array, x: Array, mask: Array | None) -> Parts:
            own, flags = flagged(_factors(Elements(x, mask)))
            own_mantissa, own_exponent = scaled.split(own)
            dx = Op.SUM.masked(Op.SUM.masked(widened(dx), mask), (flags > 0) == special)
            mantissa, exponent = scaled.split(dx)
            return scaled.summand(mantissa / own_mantissa, exponent - own_exponent)

        def through(special: bool, others: Array) -> Array:
            change = fold(
                scaled.Total(), functools.partial(relative_change, special), dx, *elements[:2]
            )
            return scaled.join(*_times(change, others, exponent))

        return through(False, whole) + through(True, beside_special)
