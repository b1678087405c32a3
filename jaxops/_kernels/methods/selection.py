"""Finding the two elements between which a quantile lies, which are its *neighbours*."""

from fractions import Fraction
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxops._kernels.core.dtypes import widened
from jaxops._kernels.core.monoids import Op, Parts
from jaxops._kernels.core.settings import is_portable
from jaxops._kernels.methods.axes import Partition
from jaxops._kernels.methods.base import Term
from jaxops._plan.windows import WindowPlan

# Fractions with this denominator or less multiply a count exactly in 32 bits.
DENOMINATOR = 2**15


class Rank(NamedTuple):
    lower: Any
    share: Any  # that of the upper neighbour

    @property
    def upper(self) -> Any:
        """A neighbour that has no share takes no part."""
        return self.lower + (self.share > 0).astype(np.int32)


def rank_of(q: float, count: Any, dtype: Any = np.float32) -> Rank:
    """`q * (count - 1)` as a whole number and a fraction, which floats alone would round."""
    near = Fraction(q).limit_denominator(DENOMINATOR)
    last = (count - 1).clip(0)
    laps, rest = last // near.denominator, last % near.denominator * near.numerator
    lower = laps * near.numerator + rest // near.denominator
    share = (rest % near.denominator).astype(dtype) / near.denominator
    if float(near) == q:
        return Rank(lower, share)
    share += last.astype(dtype) * float(Fraction(q) - near)
    carry = share // 1
    return Rank(lower + carry.astype(np.int32), share - carry)


def place_dtype(plan: Any) -> np.dtype:
    return np.dtype(np.int8 if isinstance(plan, WindowPlan) and plan.taps < 128 else np.int32)


class Selection:
    """One way to find the neighbours. An element's *place* is its number within its group."""

    def __init__(self, method: Any, q: float) -> None:
        self.method, self.barrier, self.q = method, method.barrier, q

    def neighbours(self, x: Array, mask: Array | None, count: Array) -> Parts:
        """The lower and the upper among `count` elements, or NaN if any of those is."""
        raise NotImplementedError

    def located(self, x: Array, mask: Array | None, count: Array) -> tuple[Parts, Parts]:
        """Those, and the places where a stable sort would find them, or that of the first NaN."""
        raise NotImplementedError

    def follow(self, dx: Array, parts: Parts, term: Term) -> Array:
        """For each group, the sum of `term(place, dx, *parts)` over its elements."""
        raise NotImplementedError

    def route(self, parts: Parts, term: Term) -> Array:
        """For each element, the sum of `term(place, *parts)` over its groups."""
        raise NotImplementedError


class Sorting(Selection):
    """For a partition."""

    method: Partition

    def neighbours(self, x: Array, mask: Array | None, count: Array) -> Parts:
        if is_portable():  # so that JAX's own derivative keeps the rule for ties
            return self.located(x, mask, count)[0]
        at, rank = self.method.ranked(x, mask), rank_of(self.q, count)
        (last,) = at(count - 1)
        found = (jnp.where(jnp.isnan(last), last, *at(r)) for r in (rank.lower, rank.upper))
        return tuple(map(widened, found))

    def located(self, x: Array, mask: Array | None, count: Array) -> tuple[Parts, Parts]:
        def is_nan(x: Array, mask: Array | None) -> Array:
            return Op.SUM.masked(jnp.isnan(x), mask).astype(np.int32)

        nans, rank = self.method.reduce(Op.SUM, is_nan, x, mask), rank_of(self.q, count)
        at = self.method.ranked(Op.SUM.masked(x, mask), mask, self.method.positions())
        ranks = (jnp.where(nans > 0, count - nans, r) for r in (rank.lower, rank.upper))
        values, places = zip(*map(at, ranks), strict=True)
        return tuple(map(widened, values)), tuple(jnp.where(count > 0, p, -1) for p in places)

    def follow(self, dx: Array, parts: Parts, term: Term) -> Array:
        arrays = dx, self.method.positions(), *self.method.spread(Op.SUM, parts)
        return self.method.fold(Op.SUM, lambda dx, at, *parts: term(at, dx, *parts), *arrays)[0]

    def route(self, parts: Parts, term: Term) -> Array:
        return term(self.method.positions(), *self.method.spread(Op.SUM, parts))[0]
