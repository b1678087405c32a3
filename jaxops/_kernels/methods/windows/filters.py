"""Windows that have a footprint or tap weights, and so cannot be pooled one axis at a time."""

import math
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxops._kernels.core import thresholds
from jaxops._kernels.core.barriers import NoBarrier
from jaxops._kernels.core.dtypes import widened
from jaxops._kernels.core.indexing import along, as_index, positions, unravelled
from jaxops._kernels.core.monoids import Monoid, Op, Parts, Term
from jaxops._kernels.core.settings import shards
from jaxops._kernels.methods.base import CpuMethod, GpuMethod, Operand, Reducer, Winners
from jaxops._kernels.methods.windows.sweeps import Sweep
from jaxops._plan.filters import FilterPlan


class Filters(Reducer[FilterPlan]):
    """It merges only an `Op`. The winner of a max is the number of its tap, or -1."""

    @property
    def unrolled(self) -> float:
        return math.inf

    @property
    def sweep(self) -> Sweep:
        return Sweep(self.plan, self.barrier, self.unrolled)

    def _full(self, like: Array, fill: Any, shape: Any) -> Array:
        lengths = [
            n if axis in self.plan.axes else like.shape[axis] for axis, n in enumerate(shape)
        ]
        return lax.full_like(like, fill, shape=lengths)

    def _merged(self, op: Op, term: Term, x: Array) -> Array:
        """`term(tap number, x)` over each window."""
        blank = op.identity(x.dtype)
        start, x = (
            self._full(widened(x), blank, self.plan.output_shape),
            self.sweep.prepared(x, blank),
        )
        return self.sweep(lambda y, number, x: op.combine(y, *term(number, x)), start, x)

    def fold(self, monoid: Monoid, term: Term, *arrays: Any) -> Parts:
        assert isinstance(monoid, Op)
        return tuple(self._merged(monoid, lambda _, x: (x,), part) for part in term(*arrays))

    def add_back(self, term: Term, g: Array, *others: Array) -> Array:
        """For each element, the sum of `term(tap number, g, *others)`, which is 0 where `g` is."""
        start = self._full(widened(g), 0, self.plan.shape)
        return self.sweep.back(lambda total, *at: total + term(*at)[0], start, g, *others)

    def spread(self, monoid: Monoid, parts: Parts) -> Parts:
        assert monoid is Op.SUM
        return tuple(self.add_back(lambda _, g: (g,), part) for part in parts)

    def arg_extremes(self, op: Op, x: Array, mask: Array | None) -> tuple[Array, Winners]:
        def offer(held: Parts, number: Array, x: Array, real: Any = None) -> Parts:
            wins = (held[1] < 0) | op.beats(x, held[0])
            wins = wins if real is None else wins & real
            return jnp.where(wins, x, held[0]), jnp.where(wins, number, held[1])

        sweep, blank = self.sweep, op.identity(x.dtype)
        best = self._full(widened(x), blank, self.plan.output_shape)
        reals = [sweep.real(mask)] if sweep.is_ragged(mask) else []
        start = best, lax.full_like(best, -1, np.int32)
        best, winner = sweep(offer, start, sweep.prepared(widened(x), blank), *reals)
        return best.astype(x.dtype), (self.barrier(winner),)

    def indices(self, winners: Winners) -> Array:
        (winner,), windows, flat = winners, self.plan.pool.windows, jnp.zeros_like(winners[0])
        for w, tap in zip(windows, unravelled(winner, [w.size for w in windows]), strict=True):
            start = along(positions(w.outputs) * w.stride - as_index(w.lo), w.axis, winner.ndim)
            flat = flat * as_index(w.length) + start + tap * w.dilation
        return jnp.where(winner < 0, np.int32(-1), flat)

    def gather_winners(self, winners: Winners, x: Array) -> Array:
        start, x = self._full(x, 0, self.plan.output_shape), self.sweep.prepared(x, 0)
        return self.sweep(lambda y, number, x: jnp.where(winners[0] == number, x, y), start, x)

    def scatter_winners(self, op: Op, winners: Winners, g: Array, operand: Operand | None) -> Array:
        def if_won(number: Array, g: Array, winner: Array) -> Parts:
            return (Op.SUM.masked(widened(g), winner == number),)

        return self.add_back(if_won, g, *winners)

    # The three derivatives of `sum(g * correlate(x, weights))`, for weights by tap number.

    def correlate(self, x: Array, weights: Array) -> Array:
        return self._merged(Op.SUM, lambda number, x: (weights[number] * widened(x),), x)

    def correlate_back(self, g: Array, weights: Array) -> Array:
        return self.add_back(lambda number, g: (weights[number] * widened(g),), g)

    def tap_products(self, x: Array, g: Array) -> Array:
        def note(found: Array, number: Array, x: Array) -> Array:
            # A window whose result is not used has a cotangent of 0, and may hold NaN.
            total = Op.SUM.masked(widened(x) * widened(g), g != 0).sum()
            return jnp.where(positions(len(found)) == number, total, found)

        start = lax.full_like(widened(x), 0, shape=(self.plan.pool.taps,))
        return self.sweep(note, start, self.sweep.prepared(x, 0))


class CpuFilters(CpuMethod[FilterPlan], Filters):
    extremes = Filters._folded_extremes

    @property
    def unrolled(self) -> float:
        return thresholds.MAX_UNROLLED_TAPS


class GpuFilters(GpuMethod[FilterPlan], Filters):
    extremes = Filters._folded_extremes

    @property
    def unrolled(self) -> float:
        return thresholds.MAX_SPARSE_TAPS

    @property
    def sweep(self) -> Sweep:
        """One kernel reads the padding as it goes."""
        is_one_kernel = self.plan.taps <= self.unrolled and shards.value == 1
        return Sweep(self.plan, NoBarrier() if is_one_kernel else self.barrier, self.unrolled)
