"""Segments: a scatter into them, and a gather back."""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxops._kernels.core.dtypes import widened
from jaxops._kernels.core.indexing import (
    as_index,
    for_scatter,
    full_along,
    positions,
    split_axis,
    starts_of,
    take,
    take_along,
    with_rank,
)
from jaxops._kernels.core.library import keeping_nan
from jaxops._kernels.core.monoids import NOWHERE, Monoid, Op, Parts, Term, blanked
from jaxops._kernels.core.settings import shards
from jaxops._kernels.core.thresholds import BUCKET_LENGTH, MAX_BUCKETED_SEGMENTS
from jaxops._kernels.methods.axes import Partition, Sorted
from jaxops._kernels.methods.base import CpuMethod, Winners
from jaxops._kernels.methods.runs import merged_runs
from jaxops._plan.segments import SegmentPlan
from jaxops._plan.sizes import Size, ceil_div, known


def members(plan: SegmentPlan) -> Array:
    """Which elements are in some segment."""
    return with_rank((plan.ids >= 0) & (plan.ids < as_index(plan.count)), len(plan.shape))


def has_buckets(plan: SegmentPlan) -> bool:
    """Whether sums go through buckets, so that none adds very many numbers in turn."""
    length = plan.shape[plan.axis]
    is_long = not known(length) or length > BUCKET_LENGTH
    return is_long and known(plan.count) and 0 < plan.count <= MAX_BUCKETED_SEGMENTS


class Segments(Partition[SegmentPlan]):
    def per_row(self, function: Callable[..., Parts], parts: Parts) -> Parts:
        """`function(ids, parts)` without the batch axes, which then shard with no communication."""

        def mapped(ids: Array, parts: Parts) -> Parts:
            if ids.ndim == 1:
                return function(ids, parts)
            rows = jnp.broadcast_shapes(*(a.shape[:1] for a in (ids, *parts)))
            parts = tuple(full_along(part, rows, [0]) for part in parts)
            if ids.shape[0] == 1:
                return jax.vmap(mapped, (None, 0))(ids[0], parts)
            return jax.vmap(mapped)(ids, parts)

        return mapped(self.plan.ids, parts)

    def scatter(self, op: Op, x: Array) -> Array:
        count = self.plan.count

        def row(ids: Array, parts: Parts) -> Parts:
            if op is not Op.SUM or not has_buckets(self.plan) or x.dtype.kind in "iu":
                return (_scatter(op, parts[0], ids, count),)
            buckets = ceil_div(ids.shape[0], BUCKET_LENGTH)
            bucket = positions(ids.shape[0]) // BUCKET_LENGTH
            ids = jnp.where((ids >= 0) & (ids < count), bucket * count + ids, np.int32(-1))
            sums = _scatter(op, parts[0], ids, buckets * count)
            return (split_axis(sums, 0, buckets, count).sum(0),)

        return self.per_row(row, (x,))[0]

    def count(self, mask: Array, dtype: np.dtype) -> Array:
        exact = np.dtype(np.int32)  # one by one, floats stop counting at 2 ** 24
        return super().count(mask, exact).astype(dtype)

    def fold(self, monoid: Monoid, term: Term, *arrays: Any) -> Parts:
        parts = tuple(full_along(p, self.plan.shape, self.plan.axes) for p in term(*arrays))
        if monoid is Op.SUM or monoid is Op.MAX or monoid is Op.MIN:
            if shards.value > 1:  # devices may have to merge their results, which drops NaN
                return tuple(keeping_nan(self.scatter, monoid, part) for part in parts)
            return tuple(self.scatter(monoid, part) for part in parts)
        if 0 in (self.plan.shape[self.plan.axis], self.plan.count):
            blanks = zip(parts, monoid.blank(parts), strict=True)
            return tuple(lax.full_like(p, b, shape=self.plan.pooled_shape) for p, b in blanks)
        merge = functools.partial(merged_runs, self, monoid)
        return self.per_row(merge, tuple(jnp.broadcast_arrays(*parts)))

    def extremes(self, op: Op, x: Array, mask: Array | None) -> Array:
        if jnp.issubdtype(x.dtype, jnp.inexact):  # a scatter would share the gradient of a tie
            return super().extremes(op, x, mask)
        return self._folded_extremes(op, x, mask)

    def spread(self, monoid: Monoid, parts: Parts) -> Parts:
        if self.plan.count == 0:
            blanks = zip(parts, monoid.blank(parts), strict=True)
            return tuple(lax.full_like(p, b, shape=self.plan.shape) for p, b in blanks)
        parts = tuple(full_along(p, self.plan.pooled_shape, self.plan.axes) for p in parts)
        found = self.per_row(lambda ids, parts: tuple(take(p, ids, 0) for p in parts), parts)
        return blanked(monoid, found, members(self.plan))

    def gather_winners(self, winners: Winners, x: Array) -> Array:
        if self.plan.shape[self.plan.axis] == 0:
            return lax.full_like(x, 0, shape=self.plan.pooled_shape)
        return Op.SUM.masked(take_along(x, winners[0], self.plan.axis), winners[0] >= 0)

    def sort(self, x: Array, mask: Array | None, *carried: Array) -> Sorted:
        axis, keep = self.plan.axis, Op.SUM.masked(members(self.plan), mask)
        ids = jnp.where(keep, with_rank(self.plan.ids, x.ndim), NOWHERE)
        _, *ordered = lax.sort(jnp.broadcast_arrays(ids, x, *carried), axis, bool(carried), 2)
        starts = starts_of(self.scatter(Op.SUM, keep.astype(np.int32)), axis)
        return lambda rank: tuple(take_along(a, starts + rank, axis) for a in ordered)


class XlaSegments(Segments):
    """For every platform that has barriers and loops."""

    extremes = Segments._folded_extremes

    def arg_extremes(self, op: Op, x: Array, mask: Array | None) -> tuple[Array, Winners]:
        # A scatter has one operand, so the winner is found by a second read. That must be of the
        # very same numbers.
        return self.barrier.with_materialized(lambda x: self._by_matching(op, x, mask), x)

    def _by_matching(self, op: Op, x: Array, mask: Array | None) -> tuple[Array, Winners]:
        y = self.extremes(op, x, mask)
        (best,) = self.spread(op, (y,))
        ties = ~op.beats(widened(best), widened(x))
        ties = ties if mask is None else ties & mask
        first = self.scatter(Op.MIN, jnp.where(ties, self.positions(), NOWHERE))
        return y, (self.barrier(jnp.where(first == NOWHERE, np.int32(-1), first)),)


class CpuSegments(XlaSegments):
    each_part = CpuMethod.each_part


def _scatter(op: Op, x: Array, ids: Array, count: Size) -> Array:
    blank = lax.full_like(x, op.identity(x.dtype), shape=(count, *x.shape[1:]))
    numbers = lax.ScatterDimensionNumbers(tuple(range(1, x.ndim)), (0,), (0,))
    into = {Op.SUM: lax.scatter_add, Op.MAX: lax.scatter_max, Op.MIN: lax.scatter_min}[op]
    return into(blank, for_scatter(ids, -1)[:, None], for_scatter(x, 0), numbers, mode="drop")
