"""Segments: a scatter into them, and a gather back."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxops._kernels.algebra import Monoid, Op, Parts, blanked
from jaxops._kernels.indexing import as_index, full_along, positions, take, with_rank
from jaxops._kernels.portable.axes import Partition
from jaxops._kernels.portable.base import Term
from jaxops._plan.segments import SegmentPlan
from jaxops._plan.sizes import known


def members(plan: Any, mask: Array | None) -> Array | None:
    """`mask`, less the elements that are in no segment."""
    if not isinstance(plan, SegmentPlan):
        return mask
    inside = with_rank((plan.ids >= 0) & (plan.ids < as_index(plan.count)), len(plan.shape))
    return inside if mask is None else inside & mask


class Segments(Partition):
    plan: SegmentPlan

    def per_row(self, function: Callable[..., Parts], parts: Parts) -> Parts:
        """`function(ids, parts)` without the batch axes, which then shard with no communication."""

        def mapped(ids: Array, parts: Parts) -> Parts:
            if ids.ndim == 1:
                return function(ids, parts)
            if ids.shape[0] == 1:
                return jax.vmap(mapped, (None, 0))(ids[0], parts)
            return jax.vmap(mapped)(ids, tuple(full_along(p, ids.shape, [0]) for p in parts))

        return mapped(self.plan.ids, parts)

    def scatter(self, op: Op, x: Array) -> Array:
        def row(ids: Array, parts: Parts) -> Parts:
            (x,) = parts
            blank = lax.full_like(x, op.identity(x.dtype), shape=(self.plan.count, *x.shape[1:]))
            numbers = lax.ScatterDimensionNumbers(tuple(range(1, x.ndim)), (0,), (0,))
            into = {Op.SUM: lax.scatter_add, Op.MAX: lax.scatter_max, Op.MIN: lax.scatter_min}[op]
            return (into(blank, ids[:, None], x, numbers, mode="drop"),)

        return self.per_row(row, (x,))[0]

    def fold(self, monoid: Monoid, term: Term, *arrays: Any) -> Parts:
        parts = tuple(full_along(p, self.plan.shape, self.plan.axes) for p in term(*arrays))
        if monoid is Op.SUM or monoid is Op.MAX or monoid is Op.MIN:
            return tuple(self.scatter(monoid, part) for part in parts)
        if 0 in (self.plan.shape[self.plan.axis], self.plan.count):
            blanks = zip(parts, monoid.blank(parts), strict=True)
            return tuple(lax.full_like(p, b, shape=self.plan.pooled_shape) for p, b in blanks)
        parts = tuple(jnp.broadcast_arrays(*parts))
        return self.per_row(lambda ids, parts: self._sorted_fold(monoid, ids, parts), parts)

    def _sorted_fold(self, monoid: Monoid, ids: Array, parts: Parts) -> Parts:
        """For what a scatter cannot do: sort by id, and scan each run of equal ids."""
        rank, count = parts[0].ndim, self.plan.count
        ids, order = lax.sort_key_val(ids, positions(ids.shape[0]))

        def extend(before: Any, run: Any) -> Any:
            same = with_rank(before[0] == run[0], rank)
            return run[0], monoid.merge([blanked(monoid, before[1], same), run[1]])

        _, runs = _scan(extend, (ids, tuple(take(p, order, 0) for p in parts)))
        ends = lax.full_like(ids, -1, np.int32, (count,)).at[jnp.where(ids < 0, count, ids)]
        last = ends.max(positions(ids.shape[0]), mode="drop")
        return blanked(monoid, tuple(take(p, last, 0) for p in runs), with_rank(last >= 0, rank))

    def spread(self, monoid: Monoid, parts: Parts) -> Parts:
        if self.plan.count == 0:
            blanks = zip(parts, monoid.blank(parts), strict=True)
            return tuple(lax.full_like(p, b, shape=self.plan.shape) for p, b in blanks)
        parts = tuple(jnp.broadcast_arrays(*parts))
        found = self.per_row(lambda ids, parts: tuple(take(p, ids, 0) for p in parts), parts)
        return blanked(monoid, found, members(self.plan, None))


def _scan(extend: Callable[[Any, Any], Any], runs: Any) -> Any:
    length = runs[0].shape[0]
    if known(length):
        return lax.associative_scan(extend, runs)

    def double(power: Array, runs: Any) -> Any:  # which, unlike that, takes a symbolic length
        at = positions(length) - (1 << power)
        ids, parts = jax.tree.map(lambda a: take(a, at, 0), runs)
        return extend((jnp.where(at < 0, ~runs[0], ids), parts), runs)

    return lax.fori_loop(np.int32(0), 32 - lax.clz(as_index(length)), double, runs)
