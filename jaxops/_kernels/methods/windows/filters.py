"""Windows that have a footprint or tap weights, and so cannot be pooled one axis at a time."""

import functools
import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxops._kernels.core import thresholds
from jaxops._kernels.core.dtypes import widened
from jaxops._kernels.core.indexing import along, as_index, flat_positions, positions, unravelled
from jaxops._kernels.core.monoids import Monoid, Op, Parts, Term
from jaxops._kernels.methods.axes import XlaAxes
from jaxops._kernels.methods.base import CpuMethod, GpuMethod, Operand, Reducer, Winners
from jaxops._kernels.methods.patches import Patches
from jaxops._kernels.methods.windows.chunks import Chunks
from jaxops._kernels.methods.windows.sweeps import Sweep
from jaxops._kernels.methods.windows.taps import tap_dtype
from jaxops._plan.filters import FilterPlan
from jaxops._plan.reductions import ReducePlan
from jaxops._plan.sizes import known


class Filters(Reducer[FilterPlan]):
    """It merges only an `Op`. The winner of a max is the number of its tap, or -1."""

    @property
    def unrolled(self) -> float:
        return thresholds.MAX_UNROLLED_TAPS

    @property
    def sweep(self) -> Sweep:
        return Sweep(self.plan, self.target, self.unrolled)

    def sweep_for(self, op: Op) -> Sweep:
        """The sweep that does no more than merge."""
        return self.sweep

    def place_dtype(self) -> np.dtype:
        return tap_dtype(self.plan.pool)

    def _full(self, like: Array, fill: Any, shape: Any) -> Array:
        lengths = [
            n if axis in self.plan.axes else like.shape[axis] for axis, n in enumerate(shape)
        ]
        return lax.full_like(like, fill, shape=lengths)

    def _merged(self, op: Op, term: Term, x: Array) -> Array:
        """`term(tap number, x)` over each window."""
        blank, sweep = op.identity(x.dtype), self.sweep_for(op)
        start = self._full(widened(x), blank, self.plan.output_shape)
        x = sweep.prepared(x, blank)
        return sweep(lambda y, number, x: op.combine(y, *term(number, x)), start, x)

    def fold(self, monoid: Monoid, term: Term, *arrays: Any) -> Parts:
        assert isinstance(monoid, Op)
        return tuple(self._merged(monoid, lambda _, x: (x,), part) for part in term(*arrays))

    def add_back(self, term: Term, g: Array, *others: Array) -> Array:
        """For each element, the sum of `term(tap number, g, *others)`, which is 0 where `g` is."""
        start = self._full(widened(g), 0, self.plan.shape)
        return self.sweep.back(lambda total, *at: total + term(*at)[0], start, g, *others)

    def spread(self, monoid: Monoid, parts: Parts) -> Parts:
        assert monoid is Op.SUM
        return tuple(self.add_back(lambda _, g: (widened(g),), part) for part in parts)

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

    def sweep_for(self, op: Op) -> Sweep:
        if op is Op.SUM:
            return self.sweep
        return Sweep(self.plan, self.target, thresholds.MAX_UNROLLED_COMPARISONS)


class GpuFilters(GpuMethod[FilterPlan], Filters):
    extremes = Filters._folded_extremes

    @property
    def unrolled(self) -> float:
        return thresholds.MAX_SPARSE_TAPS

    @property
    def sweep(self) -> Sweep:
        """If all the taps fuse into one launch, that pads as it reads, and stores nothing."""
        is_one_launch = self.plan.taps <= self.unrolled and self.target.shards == 1
        return Sweep(
            self.plan, self.target.with_barrier() if is_one_launch else self.target, self.unrolled
        )


def are_far_apart(plan: FilterPlan) -> bool:
    windows = plan.pool.windows
    if plan.taps <= thresholds.MAX_UNROLLED_TAPS or not known(*plan.shape):
        return False
    is_inside = all(w.size <= w.length for w in windows)  # or the copies would be mostly padding
    return is_inside and math.prod(w.stride for w in windows) >= thresholds.COPIED_FILTER_STRIDE


class SparseFilters(Filters):
    """For many taps at a long stride, where a sweep would pass over the whole input for each tap.

    Few such windows cover any one element, so they are copied out, a chunk at a time.
    """

    extremes = Filters._folded_extremes

    def _chunks(self, like: Array) -> Chunks:
        """Those of an array that has length 1 wherever `like` broadcasts."""
        pool = self.plan.pool.narrowed(
            {a for a, n in enumerate(like.shape) if n == 1} - {*self.plan.axes}
        )
        # JAX differentiates `tap_products`, and has no rule for the loop that a fence is.
        cutter = functools.partial(Patches, target=self.target.with_barrier())
        return Chunks(pool, cutter, thresholds.FORM_CHUNK_COPIES, self.target)

    def _taps(self, rows: ReducePlan) -> tuple[Array, Array | None]:
        """The number of each tap of a chunk, and whether it is in the footprint."""
        numbers, footprint = flat_positions(rows.shape, rows.axes), self.plan.footprint
        if footprint is None:
            return numbers, None
        return numbers, jnp.reshape(np.array(footprint), numbers.shape)

    def _merged(self, op: Op, term: Term, x: Array) -> Array:
        def of_chunk(rows: ReducePlan, copies: Any, _: Any) -> Array:
            numbers, in_footprint = self._taps(rows)
            terms = op.masked(
                op.masked(widened(term(numbers, copies[0])[0]), copies[1]), in_footprint
            )
            return XlaAxes(rows, self.target).reduce(op, lambda a: a, terms)

        chunks = self._chunks(x)
        return chunks.map(of_chunk, (x, chunks.real(None)))

    def add_back(self, term: Term, g: Array, *others: Array) -> Array:
        def of_chunk(rows: ReducePlan, parts: Parts) -> Array:
            numbers, in_footprint = self._taps(rows)
            return Op.SUM.masked(term(numbers, *parts)[0], in_footprint)

        return self._chunks(g).spread(of_chunk, (g, *others))

    def tap_products(self, x: Array, g: Array) -> Array:
        def total(weights: Array) -> Array:
            def of_chunk(rows: ReducePlan, x: Array, g: Array) -> Array:
                numbers, in_footprint = self._taps(rows)
                terms = Op.SUM.masked(Op.SUM.masked(widened(x) * widened(g), g != 0), in_footprint)
                return (terms * weights.reshape(numbers.shape)).sum(rows.axes, keepdims=True)

            return self._chunks(x).map(of_chunk, x, g).sum()

        y, backward = jax.vjp(total, lax.full_like(widened(x), 0, shape=(self.plan.pool.taps,)))
        return backward(lax.full_like(y, 1))[0]
