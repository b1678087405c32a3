"""Finding the neighbours of quantiles by sorting, by comparing all pairs, and by counting."""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxops._kernels.core.dtypes import widened
from jaxops._kernels.core.monoids import NOWHERE, Op, Parts, Term, added
from jaxops._kernels.core.ranks import Quantile
from jaxops._kernels.methods.axes import Axes, Partition
from jaxops._kernels.methods.base import Reducer, Selection

Tally = Callable[[Op, Callable[[Array, Array], Array], Array], Array]
"""`(op, term, value)`: for each group, `term(key, its value)` reduced over its elements' keys."""


class Sorting(Selection):
    """For a partition. One sort serves every quantile."""

    def __init__(self, method: Partition[Any], quantiles: Sequence[Quantile]) -> None:
        super().__init__(quantiles)
        self.method = method

    def ranks(self, count: Array) -> list[Array]:
        return [rank for quantile in self.quantiles for rank in quantile.ranks(count)[:2]]

    def neighbours(self, x: Array, mask: Array | None, count: Array) -> Parts:
        # JAX differentiates a portable sort itself, and only a stable one keeps our rule for ties.
        if self.method.target.portable:
            return self.located(x, mask, count)[0]
        at = self.method.sort(x, mask)
        (last,) = at(count - 1)
        return tuple(widened(jnp.where(jnp.isnan(last), last, *at(r))) for r in self.ranks(count))

    def located(self, x: Array, mask: Array | None, count: Array) -> tuple[Parts, Parts]:
        nans = self.method.sum(jnp.isnan(x).astype(np.int32), mask, None)
        at = self.method.sort(Op.SUM.masked(x, mask), mask, self.method.positions())
        ranks = (jnp.where(nans > 0, count - nans, rank) for rank in self.ranks(count))
        values, places = zip(*map(at, ranks), strict=True)
        return tuple(map(widened, values)), tuple(jnp.where(count > 0, p, -1) for p in places)

    def gather(self, dx: Array, parts: Parts, term: Term) -> Array:
        arrays = dx, self.method.positions(), *self.method.spread(Op.SUM, parts)
        return self.method.fold(Op.SUM, lambda dx, at, *parts: term(at, dx, *parts), *arrays)[0]

    def scatter(self, parts: Parts, term: Term) -> Array:
        return term(self.method.positions(), *self.method.spread(Op.SUM, parts))[0]


class ByPairs(Sorting):
    """For a few elements along axes. The rank of each is how many come before it."""

    method: Axes

    def neighbours(self, x: Array, mask: Array | None, count: Array) -> Parts:
        return self.located(x, mask, count)[0]

    def located(self, x: Array, mask: Array | None, count: Array) -> tuple[Parts, Parts]:
        def find(ranks: Sequence[Array], x: Array) -> tuple[Parts, Parts]:
            members = self.method.one_by_one(widened(x), mask)
            values, places = zip(*(_of_rank(members, rank) for rank in ranks), strict=True)
            return values, places

        # An element is read for each of its pairs, and no rank may go missing by a rounding.
        return self.method.barrier.with_materialized(functools.partial(find, self.ranks(count)), x)


def _of_rank(members: list[tuple[Array, Array | None]], rank: Array) -> tuple[Array, Array]:
    """The element of this rank or the first NaN, and its place or -1."""
    value, place = jnp.zeros_like(members[0][0]), jnp.full_like(members[0][0], -1, np.int32)
    for number, (x, keep) in enumerate(members):
        before = [
            Op.SUM.masked(other <= x if n < number else other < x, kept).astype(np.int32)
            for n, (other, kept) in enumerate(members)
        ]
        is_it = Op.SUM.masked((value == value) & ((added(before) == rank) | (x != x)), keep)
        value, place = jnp.where(is_it, x, value), jnp.where(is_it, np.int32(number), place)
    return value, place


class Counting(Sorting):
    """For whole axes on CPU, where XLA can count an axis many times while it sorts it once."""

    def _tally(self, keys: Array) -> Tally:
        keys = self.method.barrier(keys)
        return lambda op, term, value: self.method.reduce(op, term, keys, value)

    def neighbours(self, x: Array, mask: Array | None, count: Array) -> Parts:
        return counted_neighbours(self.method, self.quantiles, self._tally, x, mask, count)

    def located(self, x: Array, mask: Array | None, count: Array) -> tuple[Parts, Parts]:
        values, method, x = self.neighbours(x, mask, count), self.method, widened(x)
        bits = self.quantiles[0].most.bit_length()

        def place(value: Array, rank: Array) -> Array:
            below = method.sum((x < value).astype(np.int32), mask, None)
            ties = Op.SUM.masked((x == value) | jnp.isnan(x), mask)
            tally = self._tally(jnp.where(ties, method.positions(), NOWHERE))
            rank = jnp.where(jnp.isnan(value), 0, rank - below)
            found = _key_of_rank(method, tally, rank, jnp.zeros_like(rank), bits)
            return jnp.where(count > 0, found, -1)

        return values, tuple(map(place, values, self.ranks(count)))


def _key_of_rank(method: Reducer[Any], tally: Tally, rank: Array, least: Array, bits: int) -> Array:
    """The key of a rank, found one bit at a time by counting the keys below a guess."""

    def refine(known: Parts, _: Array) -> Parts:
        lower, step = known
        guess = method.barrier(lower + step + 1)
        below = tally(Op.SUM, lambda key, guess: (key < guess).astype(np.int32), guess)
        return jnp.where(below <= rank, guess, lower), step >> 1

    return method.target.repeat(
        refine, (least, jnp.asarray(2 ** (bits - 1) - 1, least.dtype)), bits
    )[0]


def counted_neighbours(
    method: Reducer[Any],
    quantiles: Sequence[Quantile],
    tally_of: Callable[[Array], Tally],
    x: Array,
    mask: Array | None,
    count: Array,
) -> Parts:
    """`Selection.neighbours`, by way of *keys*: integers that are in the order of the floats."""
    x = method.barrier(x if x.dtype.itemsize > 1 else widened(x))
    bits = 8 * x.dtype.itemsize
    signed, dtype = np.dtype(f"int{bits}"), np.dtype(f"int{max(bits, 32)}")
    least, most = (dtype.type(limit) for limit in (np.iinfo(signed).min, np.iinfo(signed).max))

    def flipped(key: Array) -> Array:  # between keys and the bits of elements
        if jnp.issubdtype(x.dtype, jnp.integer):
            return key ^ least if x.dtype.kind == "u" else key
        return jnp.where(key < 0, key ^ most, key)

    keys = flipped(lax.bitcast_convert_type(x, signed).astype(dtype))
    tally = tally_of(keys if mask is None else jnp.where(mask, keys, most))
    start, found = lax.full_like(x, least, dtype, method.plan.pooled_shape), []
    for quantile in quantiles:
        ranks = quantile.ranks(count)
        lower = upper = _key_of_rank(method, tally, ranks.lower, start, bits)
        if quantile.blends:
            within = tally(Op.SUM, lambda key, own: (key <= own).astype(np.int32), lower)
            above = tally(Op.MIN, lambda key, own: jnp.where(key <= own, most, key), lower)
            upper = jnp.where(within > ranks.upper, lower, above)
        found += [lower, upper]
    values = (lax.bitcast_convert_type(flipped(key).astype(signed), x.dtype) for key in found)
    if jnp.issubdtype(x.dtype, jnp.integer):
        return tuple(values)
    has_nan = method.extremes(Op.MAX, jnp.isnan(x), mask)
    return tuple(jnp.where(has_nan, math.nan, widened(value)) for value in values)
