"""Segments: a scatter into them, and a gather back."""

import functools
from collections.abc import Callable
from typing import Any, cast

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxops._kernels.core.dtypes import wide_dtype, widened
from jaxops._kernels.core.indexing import (
    as_index,
    full_along,
    pad_axis,
    positions,
    scatter,
    starts_of,
    take,
    take_along,
    with_rank,
)
from jaxops._kernels.core.monoids import NOWHERE, Monoid, Op, Parts, Term, blanked
from jaxops._kernels.core.settings import enable_x64
from jaxops._kernels.core.thresholds import MAX_ADDED_IN_TURN
from jaxops._kernels.core.workarounds import keeping_nan
from jaxops._kernels.methods.axes import Partition, Sorted
from jaxops._kernels.methods.base import CpuMethod, Winners
from jaxops._kernels.methods.segments import doubles
from jaxops._kernels.methods.segments.accumulators import Accumulators, has_long_segment
from jaxops._kernels.methods.segments.logarithms import merged_factors
from jaxops._kernels.methods.segments.runs import merged_runs
from jaxops._kernels.statistics.base import Elements, Statistic
from jaxops._kernels.statistics.moments import SecondMoment
from jaxops._kernels.statistics.norms import PowerNorm
from jaxops._kernels.statistics.products import Factors
from jaxops._plan.segments import SegmentPlan


def members(plan: SegmentPlan) -> Array:
    """Which elements are in some segment."""
    return with_rank((plan.ids >= 0) & (plan.ids < as_index(plan.count)), len(plan.shape))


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
        """Each segment's sum, max or min. A sum adds the elements one by one."""
        count, spare = self.plan.count, self.spare_rows(op)

        def row(ids: Array, parts: Parts) -> Parts:
            table = scatter(op, parts[0], ids + spare if spare else ids, count + spare)
            return (lax.slice_in_dim(table, spare, count + spare),)

        return self.per_row(row, (x,))[0]

    def spare_rows(self, op: Op) -> int:
        """How many rows a scatter's table has before those of the segments.

        If a sum came straight from the scatter, XLA would turn `a + sum` into a scatter onto `a`,
        and a large `a` would round each small element away. Slicing a row off prevents that.
        """
        return 1 if op is Op.SUM else self.target.spare_rows

    def add(self, x: Array) -> Array:
        """Each segment's sum, accurate at any length. Everything that adds comes through here."""
        return self.add_long_segments(x) if self.may_drift(x) else self.scatter(Op.SUM, x)

    def add_each(self, parts: Parts) -> Parts:
        return tuple(map(self.add, parts))

    def may_drift(self, x: Array) -> bool:
        """Whether a segment could be too long for its elements to be added one by one."""
        is_single = x.dtype in (np.float32, np.complex64)
        return is_single and self.plan.most > MAX_ADDED_IN_TURN and self.plan.count != 0

    def add_long_segments(self, x: Array) -> Array:
        count = self.plan.count
        return self.per_row(lambda ids, xs: (Accumulators.of(ids, count).sums(*xs),), (x,))[0]

    def count(self, mask: Array, dtype: np.dtype) -> Array:
        exact = np.dtype(np.int32)  # one by one, floats stop counting at 2 ** 24
        return super().count(mask, exact).astype(dtype)

    def fold(self, monoid: Monoid, term: Term, *arrays: Any) -> Parts:
        parts = tuple(full_along(p, self.plan.shape, self.plan.axes) for p in term(*arrays))
        if monoid is Op.SUM:
            return self.add_each(parts)
        if monoid is Op.MAX or monoid is Op.MIN:
            if self.target.shards > 1:  # devices may have to merge their results, which drops NaN
                return tuple(keeping_nan(self.scatter, monoid, part) for part in parts)
            return tuple(self.scatter(monoid, part) for part in parts)
        return self.merged(monoid, parts)

    def merged(self, monoid: Monoid, parts: Parts) -> Parts:
        """`fold` by sorting the ids, which takes any monoid."""
        if 0 in (self.plan.shape[self.plan.axis], self.plan.count):
            blanks = zip(parts, monoid.blank(parts), strict=True)
            return tuple(lax.full_like(p, b, shape=self.plan.pooled_shape) for p, b in blanks)
        merge = functools.partial(merged_runs, self, monoid)
        return self.per_row(merge, tuple(jnp.broadcast_arrays(*parts)))

    def sorted_ids(self, ids: Array) -> tuple[Array, Array]:
        """One row of ids from 0 to the count, in a stable order, and where each came from."""
        return lax.sort_key_val(ids, positions(ids.shape[0]))

    def extremes(self, op: Op, x: Array, mask: Array | None) -> Array:
        if jnp.issubdtype(x.dtype, jnp.inexact):  # a scatter would share the gradient of a tie
            return super().extremes(op, x, mask)
        return self._folded_extremes(op, x, mask)

    def spread(self, monoid: Monoid, parts: Parts) -> Parts:
        if self.plan.count == 0:
            blanks = zip(parts, monoid.blank(parts), strict=True)
            return tuple(lax.full_like(p, b, shape=self.plan.shape) for p, b in blanks)
        parts = tuple(full_along(p, self.plan.pooled_shape, self.plan.axes) for p in parts)
        found = self.per_row(lambda ids, ys: tuple(self.look_up(y, ids) for y in ys), parts)
        return blanked(monoid, found, members(self.plan))

    def look_up(self, y: Array, ids: Array) -> Array:
        """The row of `y` for each id.

        The transpose of a gather is a sum, so JAX's own derivative of this must be accurate too.
        """
        if self.may_drift(y):
            return Accumulators.of(ids, self.plan.count).spread(y)
        return (
            take(pad_axis(y, 0, 1, 0, 0), ids + 1, 0) if self.target.spare_rows else take(y, ids, 0)
        )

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

    def look_up(self, y: Array, ids: Array) -> Array:
        return take(y, ids, 0)

    def arg_extremes(self, op: Op, x: Array, mask: Array | None) -> tuple[Array, Winners]:
        # A scatter cannot carry a position along with a value. So the winner is found by reading
        # `x` again and comparing it with the maxima, which needs both reads to give the same
        # numbers.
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

    def spare_rows(self, op: Op) -> int:
        """The slice would be a copy, so `scatter` has a barrier instead."""
        return self.target.spare_rows

    def scatter(self, op: Op, x: Array) -> Array:
        y = super().scatter(op, x)
        return lax.optimization_barrier(y) if op is Op.SUM else y

    def add(self, x: Array) -> Array:
        """A branch spares short segments the accumulators. Shards would have to agree on it."""
        if not self.may_drift(x) or not self.target.is_one_cpu:
            return super().add(x)
        is_long = has_long_segment(self.plan.ids, self.plan.count)
        x = full_along(x, self.plan.shape, range(self.plan.axis + 1))

        def filled(add: Callable[[Array], Array]) -> Callable[[Array], Array]:
            return lambda x: jnp.broadcast_to(add(x), self.plan.pooled_shape)

        scatter = functools.partial(self.scatter, Op.SUM)
        return lax.cond(is_long, filled(self.add_long_segments), filled(scatter), x)


class GpuSegments(XlaSegments):
    def add_each(self, parts: Parts) -> Parts:
        """As one scatter, which reads the elements once."""
        if len(parts) == 1 or len({part.dtype for part in parts}) > 1:
            return super().add_each(parts)
        axis = self.plan.axis + 1
        return tuple(
            jnp.unstack(self.add(jnp.stack(jnp.broadcast_arrays(*parts), axis)), axis=axis)
        )

    def merged(self, monoid: Monoid, parts: Parts) -> Parts:
        """A sort takes dozens of launches, so a product of floats adds their logarithms."""
        if not isinstance(monoid, Factors) or parts[0].dtype != np.float32:
            return super().merged(monoid, parts)
        with enable_x64(True):
            return merged_factors(self.add_each, monoid, parts, self.plan.most)

    def parts_at_once(self, statistic: Statistic, elements: Elements) -> Parts | None:
        if isinstance(statistic, PowerNorm) and statistic.fits_doubles(elements):
            with enable_x64(True):
                return doubles.powers(self, cast(int, statistic.whole), elements.x)
        are_floats = all(wide_dtype(x.dtype) == np.float32 for x in jax.tree.leaves(elements.x))
        if not isinstance(statistic, SecondMoment) or statistic.has_weights or not are_floats:
            return None

        def moments(xs: Parts) -> Parts:
            with enable_x64(True):
                return doubles.moments(self, statistic.layout, elements.mask, xs)

        return self.barrier.with_materialized(moments, elements.x)

    def add_long_segments(self, x: Array) -> Array:
        """A GPU adds doubles atomically at nearly the speed of floats, and that takes no launch."""
        with enable_x64(True):
            wide = x.astype(np.result_type(x.dtype, np.float64))
            return lax.convert_element_type(self.scatter(Op.SUM, wide), x.dtype)
