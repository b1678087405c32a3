"""Reductions over whole axes, and what they share with segments."""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxops._kernels.core.dtypes import widened
from jaxops._kernels.core.indexing import (
    along,
    flat_positions,
    full_along,
    positions,
    split_axis,
    take_along,
)
from jaxops._kernels.core.monoids import (
    NOWHERE,
    FirstExtreme,
    Monoid,
    Op,
    Parts,
    Term,
    blanked,
    ignores_repeats,
)
from jaxops._kernels.core.settings import enable_x64
from jaxops._kernels.core.thresholds import (
    MAX_ADDED_IN_TURN,
    MAX_BUILTIN_COLUMNS,
    MAX_CUT_INTO_ROWS,
    MAX_MERGED_AXIS,
    ROWS,
    SLABS,
    VECTOR_WIDTH,
)
from jaxops._kernels.core.workarounds import DROPS_NAN, keeping_nan
from jaxops._kernels.methods.base import G, GpuMethod, Operand, Reducer, Winners
from jaxops._kernels.methods.windows.plain import Windows
from jaxops._kernels.methods.windows.schedule import is_innermost
from jaxops._kernels.statistics.base import Statistic
from jaxops._kernels.statistics.means import Mean
from jaxops._kernels.statistics.moments import SecondMoment
from jaxops._kernels.statistics.norms import Hypotenuse
from jaxops._plan.reductions import ReducePlan
from jaxops._plan.sizes import Shape, ceil_div, known, known_product, resized
from jaxops._plan.windows import Window, WindowPlan

Sorted: TypeAlias = Callable[[Array], Parts]
"""Given a rank for each group, the element of that rank, and what it carries."""


class Partition(Reducer[G]):
    """What follows when no element is in two groups. A winner is known by its position."""

    def arg_extremes(self, op: Op, x: Array, mask: Array | None) -> tuple[Array, Winners]:
        monoid = FirstExtreme(op)

        def term(x: Array, index: Array, mask: Array | None) -> Parts:
            return blanked(monoid, (widened(x), jnp.broadcast_to(index, x.shape)), mask)

        y, first = self.fold(monoid, term, x, self.positions(), mask)
        return y.astype(x.dtype), (self.barrier(jnp.where(first == NOWHERE, np.int32(-1), first)),)

    def positions(self) -> Array:
        return flat_positions(self.plan.shape, self.plan.axes)

    def _if_won(self, winners: Winners, values: Array) -> Array:
        (winner,) = self.spread(Op.MIN, winners)
        return Op.SUM.masked(values, winner == self.positions())

    def gather_winners(self, winners: Winners, x: Array) -> Array:
        op = Op.MAX if x.dtype == bool else Op.SUM
        return self.reduce(op, lambda x: x, self._if_won(winners, x))

    def scatter_winners(self, op: Op, winners: Winners, g: Array, operand: Operand | None) -> Array:
        return self._if_won(winners, *self.spread(Op.SUM, (g,)))

    def sort(self, x: Array, mask: Array | None, *carried: Array) -> Sorted:
        """Each group by `x`, with NaN last. Arrays that are `carried` follow, in a stable sort."""
        raise NotImplementedError


class Axes(Partition[ReducePlan]):
    def fold(self, monoid: Monoid, term: Term, *arrays: Any) -> Parts:
        shape, axes = self.plan.shape, self.plan.axes
        if monoid is Op.SUM or not all(known(shape[axis]) and shape[axis] for axis in axes):
            return self.xla_reduce(monoid, term, *arrays)
        # The axes are taken as one large window, which is merged from slices. `lax.reduce` would
        # need a custom reducer, which converters lack, or would share the gradient of a max among
        # ties.
        windows = tuple(Window(a, shape[a], shape[a], shape[a], 1, 0, 0, 1) for a in axes)
        return Windows(WindowPlan(shape, windows), self.target).fold(monoid, term, *arrays)

    def xla_reduce(self, monoid: Monoid, term: Term, *arrays: Any) -> Parts:
        axes = self.plan.axes
        parts = jnp.broadcast_arrays(*(full_along(p, arrays[0].shape, axes) for p in term(*arrays)))
        blank = monoid.blank(tuple(parts))
        if isinstance(monoid, Op):
            reduced = [self.builtin(monoid, part) for part in parts]
        elif len(parts) > 1:
            reduced = lax.reduce(tuple(parts), blank, lambda *pair: monoid.merge(pair), axes)
        else:
            # On a sharded axis, XLA turns a `reduce` of one array into an all-reduce with the same
            # reducer, and a GPU has that only for an `Op`. A second, dummy operand prevents it.

            def merge(a: Parts, b: Parts) -> Parts:
                return *monoid.merge([a[:1], b[:1]]), a[1] | b[1]

            seen = lax.full_like(parts[0], True, bool)
            y, seen = lax.reduce((*parts, seen), (*blank, False), merge, axes)
            reduced = [jnp.where(seen, y, *blank)]
        return tuple(y.reshape(resized(parts[0].shape, dict.fromkeys(axes, 1))) for y in reduced)

    def builtin(self, op: Op, x: Array) -> Array:
        """XLA's own `reduce`, but with any NaN that it would drop."""

        def reduce(op: Op, x: Array) -> Array:
            return lax.reduce(x, op.identity(x.dtype), op.combine, self.plan.axes)

        # The step in which several devices merge their maxima drops NaN on every version of JAX.
        return (keeping_nan if self.target.shards > 1 else self.by_builtin)(reduce, op, x)

    def spread(self, monoid: Monoid, parts: Parts) -> Parts:
        return parts

    def holds_at_most(self, count: int) -> bool:
        """Whether each group is known to have from 1 to so many elements."""
        lengths = [self.plan.shape[axis] for axis in self.plan.axes]
        return known(*lengths) and 0 < math.prod(lengths) <= count

    def one_by_one(self, *arrays: Any) -> list[Any]:
        """For groups of a few elements: the arrays at each position in turn."""

        def at(index: tuple[int, ...], a: Array) -> Array:
            for axis, start in zip(self.plan.axes, index, strict=True):
                a = a if a.shape[axis] == 1 else lax.slice_in_dim(a, start, start + 1, axis=axis)
            return a

        indices = np.ndindex(*(self.plan.shape[axis] for axis in self.plan.axes))
        return [jax.tree.map(functools.partial(at, index), arrays) for index in indices]

    def sort(self, x: Array, mask: Array | None, *carried: Array) -> Sorted:
        axes, keys = self.plan.axes, (x,) if mask is None else (~mask, x)
        others = [axis for axis in range(x.ndim) if axis not in axes]

        def rows(a: Array) -> Array:
            return lax.collapse(a.transpose(*others, *axes)[..., None], len(others))

        operands = [rows(jnp.broadcast_to(a, x.shape)) for a in (*keys, *carried)]
        ordered = lax.sort(operands, -1, bool(carried), len(keys))[len(keys) - 1 :]
        shape = resized(x.shape, dict.fromkeys(axes, 1))
        return lambda rank: tuple(take_along(a, rows(rank), -1).reshape(shape) for a in ordered)


class XlaAxes(Axes):
    """For GPU and TPU: one `reduce`, with every part of the monoid as an operand."""

    fold = Axes.xla_reduce
    extremes = Axes._folded_extremes


class GpuAxes(GpuMethod[ReducePlan], XlaAxes):
    def takes_two_passes(self, statistic: Statistic) -> bool:
        """The two passes of second moments take five launches, and merging them takes one.

        XLA fuses that merge only along the last axes. A thread merges one by one, which is accurate
        only for short groups, and between devices the merge would send more numbers.
        """
        are_last = all(n == 1 for n in self.plan.pooled_shape[min(self.plan.axes, default=0) :])
        is_short = are_last and self.plan.most <= MAX_ADDED_IN_TURN and self.target.shards == 1
        return statistic.has_two_passes and not (is_short and isinstance(statistic, SecondMoment))


class CpuAxes(Axes):
    """For CPU, where `reduce` first stores its operand, and is slow with a custom reducer.

    An elementwise loop has neither fault. So the axis is cut into a few slices, or *slabs*, which
    are merged element by element, until it is short. XLA's built-in `reduce` takes what is left of
    a sum or an extreme, and the plain cases in which it is faster from the start.
    """

    @property
    def _is_tiny(self) -> bool:
        """Whether one loop takes the axes whole. The built-in code is up to ten times slower."""
        return self.holds_at_most(MAX_MERGED_AXIS)

    @property
    def _is_wide(self) -> bool:
        after = self.plan.shape[max(self.plan.axes, default=-1) + 1 :]
        return known_product(after) > MAX_BUILTIN_COLUMNS

    def takes_two_passes(self, statistic: Statistic) -> bool:
        """Along a short innermost axis, none of the sums of those passes would be vectorised."""
        is_last = is_innermost(self.plan.shape, max(self.plan.axes, default=-1))
        is_short = is_last and self._is_tiny and 0 not in self.plan.shape
        # A mean has one such sum, which costs less than merging its scales.
        return statistic.has_two_passes and (isinstance(statistic, Mean) or not is_short)

    def extremes(self, op: Op, x: Array, mask: Array | None) -> Array:
        if mask is None and not self._is_tiny and self._suits_builtin(x):
            return self._builtin_extremes(op, x)
        return self._folded_extremes(op, x, mask)

    def _builtin_extremes(self, op: Op, x: Array) -> Array:
        return self.xla_reduce(op, lambda x: (x,), x)[0]

    def fold(self, monoid: Monoid, term: Term, *arrays: Any) -> Parts:
        if self._is_tiny and isinstance(monoid, Op):
            return monoid.merge([term(*each) for each in self.one_by_one(*arrays)])
        # With one array there is no work that a loop could fuse, so the built-in sum is faster.
        if monoid is Op.SUM and len(jax.tree.leaves(arrays)) == 1 and not self._is_wide:
            return self.xla_reduce(monoid, term, *arrays)
        if isinstance(monoid, Hypotenuse) and self.target.is_one_cpu:
            (x,) = term(*arrays)
            if x.dtype == np.float32:
                return (self._norm(x),)
        return self._in_slabs(monoid, term, *arrays)

    def _norm(self, x: Array) -> Array:
        """Plain squares nearly always fit a float, and their sums show afterwards if they did."""
        (squares,) = self.fold(Op.SUM, lambda x: (x * x,), x)
        # Squares that underflow are less than 2 ** -126 each, and so do not show in such a sum.
        fit = (squares > 2.0**-64) & (squares < math.inf)
        return lax.cond(fit.all(), lambda: jnp.sqrt(squares), lambda: self._norm_in_doubles(x))

    def _norm_in_doubles(self, x: Array) -> Array:
        """A double holds the square of any float, so nothing has to be scaled."""
        with enable_x64(True):
            (squares,) = self._in_slabs(Op.SUM, lambda x: (x.astype(np.float64) ** 2,), x)
            return jnp.sqrt(squares).astype(np.float32)

    def sum_of_products(self, x: Array, mask: Array | None) -> Array:
        return self._in_slabs(Op.SUM, lambda x, m: (Op.SUM.masked(widened(x), m),), x, mask)[0]

    def gather_winners(self, winners: Winners, x: Array) -> Array:
        if len(self.plan.axes) != 1 or 0 in x.shape:
            return super().gather_winners(winners, x)
        return Op.SUM.masked(take_along(x, winners[0], self.plan.axes[0]), winners[0] >= 0)

    def _suits_builtin(self, x: Array) -> bool:
        """Whether the built-in `reduce` finds the extremes faster than slabs do."""
        if all(size == 1 for size in x.shape[max(self.plan.axes, default=-1) + 1 :]):
            return True  # each output reads a run of memory
        # The built-in code compares half precision as it is, where a loop has to widen it.
        return x.dtype.itemsize < 4 and not DROPS_NAN

    def _in_slabs(self, monoid: Monoid, term: Term, *arrays: Any) -> Parts:
        axes = self.plan.axes
        axis = _slab_axis(arrays[0].shape, axes, VECTOR_WIDTH)
        if axis is None and not isinstance(monoid, Op):  # which XLA reduces one element at a time
            axis = _slab_axis(arrays[0].shape, axes, 1)
        if axis is None and monoid.holds_arrays:  # slabs have left one element on each axis
            return term(*arrays)
        if axis is None:
            return self.xla_reduce(monoid, term, *arrays)
        if row := _short_row(arrays[0].shape, axis):
            parts = self._by_rows(monoid, axis, row, term, arrays)
        else:
            parts = tuple(map(self.barrier, _merge_slabs(monoid, axis, axes, term, arrays)))
        rest = self.xla_reduce if isinstance(monoid, Op) and not self._is_wide else self._in_slabs
        return rest(monoid, lambda *parts: parts, *parts)

    def _by_rows(self, monoid: Monoid, axis: int, row: int, term: Term, arrays: Any) -> Parts:
        """`_merge_slabs` within each row of the last axis, so that memory is read in order."""

        def split(a: Array) -> Array:
            return split_axis(a, axis, ceil_div(a.shape[axis], row), min(a.shape[axis], row))

        axes, arrays = (*self.plan.axes, axis + 1), jax.tree.map(split, arrays)
        parts = _merge_slabs(monoid, axis + 1, axes, term, arrays)
        return tuple(lax.collapse(self.barrier(part), axis) for part in parts)


def _short_row(shape: Shape, axis: int) -> int | None:
    """The length of the rows to cut `axis` into, if its slabs would be too close to prefetch."""
    if axis < len(shape) - 1 or not ROWS[0] < shape[axis] <= MAX_CUT_INTO_ROWS:
        return None
    return next((row for row in ROWS if shape[axis] % row == 0), None)


def _merge_slabs(
    monoid: Monoid, axis: int, axes: Shape, term: Term, arrays: Sequence[Any]
) -> Parts:
    length, rank = arrays[0].shape[axis], arrays[0].ndim
    width = ceil_div(length, SLABS)

    def slab(wanted: int) -> Parts:
        # If the slabs do not divide the axis, the last one overlaps the one before it.
        start = min(wanted, length - width)

        def cut(a: Array) -> Array:
            return a if a.shape[axis] == 1 else lax.slice_in_dim(a, start, start + width, axis=axis)

        parts = term(*jax.tree.map(cut, arrays))
        if start == wanted or ignores_repeats(monoid):
            return parts
        return blanked(monoid, parts, along(positions(width) >= wanted - start, axis, rank))

    parts = monoid.merge([slab(start) for start in range(0, length, width)])
    return tuple(full_along(p, resized(arrays[0].shape, {axis: width}), axes) for p in parts)


def _slab_axis(shape: Shape, axes: Sequence[int], least_run: int) -> int | None:
    """The first of `axes` whose slabs would each hold `least_run` neighbours in memory."""
    for axis in axes:
        if known(shape[axis]) and shape[axis] >= 2:
            run = ceil_div(shape[axis], SLABS) * known_product(shape[axis + 1 :])
            if run >= least_run:
                return axis
    return None
