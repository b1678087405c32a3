"""Prefixes: for each element, the merge of all up to it. This is a scan in blocks.

The axis is cut into blocks of a few elements. One short loop walks along all the blocks at once. A
second turns their totals into the merges of all the blocks so far, by reaching twice as far back in
each turn. A last pass merges, for each element, the blocks before its own with its part of its own.

So the program has three merges at any length, and no sum adds more than a few numbers in turn.
"""

import copy
import functools
from collections.abc import Sequence
from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxops._kernels.core.decays import Decay
from jaxops._kernels.core.dtypes import widened
from jaxops._kernels.core.indexing import (
    along,
    full_along,
    pad_axis,
    positions,
    split_axis,
    take,
    take_along,
    varying_alike,
)
from jaxops._kernels.core.monoids import NOWHERE, FirstExtreme, Monoid, Op, Parts, Term, blanked
from jaxops._kernels.core.thresholds import PREFIX_BLOCK
from jaxops._kernels.methods.base import CpuMethod, Operand, Reducer, Winners
from jaxops._kernels.methods.windows.taps import spanned
from jaxops._plan.prefixes import PrefixPlan
from jaxops._plan.sizes import MAX_SIZE, Size, ceil_div, known
from jaxops._plan.windows import Window


class Run(NamedTuple):
    """Some neighbouring elements: their parts, and what they do to all that came before them."""

    parts: Parts
    decay: Decay | None
    resets: Array | None

    def blank(self, monoid: Monoid) -> "Run":
        """The numbers that stand for no elements."""
        resets: Any = None if self.resets is None else False
        return Run(monoid.blank(self.parts), self.decay and Decay(1, 0), resets)


def joined(monoid: Monoid, earlier: Run, later: Run) -> Run:
    """Two runs that follow one another, as one.

    The order matters only in what the later run does to the earlier one. Once that has been done,
    the monoid can merge them in any order.
    """
    # A reset is a selection, and comes first. As a decay of 0 it would let NaN through.
    is_seen = None if later.resets is None else ~later.resets
    parts, decay = blanked(monoid, earlier.parts, is_seen), None
    if earlier.decay is not None and later.decay is not None:
        acting = later.decay if is_seen is None else later.decay.where(is_seen)
        parts, decay = monoid.aged(parts, acting.factor), earlier.decay.then(later.decay)
    resets = jax.tree.map(jnp.logical_or, earlier.resets, later.resets)
    return Run(monoid.merge([parts, later.parts]), decay, resets)


def _in_blocks(a: Array, blank: Any, axis: int, count: Size, width: int) -> Array:
    """`axis` as two, of blocks and of their elements.

    Blanks fill the last block. They reach no result, but a derivative passes through them.
    """
    blocks = Window(axis, a.shape[axis], width, width, 1, 0, 0, count)
    return split_axis(spanned(a, [blocks], blank), axis, count, width)


class Compounded(Monoid):
    """The product of decays."""

    def blank(self, parts: Parts) -> tuple[Any, ...]:
        return np.ones((), parts[0].dtype), np.zeros((), parts[1].dtype)

    def merge(self, groups: Sequence[Parts]) -> Parts:
        return tuple(functools.reduce(Decay.then, [Decay(*group) for group in groups]))


class Prefixes(Reducer[PrefixPlan]):
    """The winner of a max is known by its position."""

    decay: Decay | None = None

    def decayed(self, decay: Decay | None) -> Self:
        """The method whose `fold` and `spread` age the earlier elements by `decay`."""
        method = copy.copy(self)
        method.decay = decay
        return method

    def restarting(self, resets: Array) -> Self:
        """The method with other resets, and no decay."""
        return type(self)(self.plan.with_resets(resets), self.target)

    def fold(self, monoid: Monoid, term: Term, *arrays: Any) -> Parts:
        run = Run(term(*arrays), self._acting(self.decay), self.plan.resets)
        return self.scan(monoid, run, reverse=self.plan.reverse)

    def spread(self, monoid: Monoid, parts: Parts) -> Parts:
        """The same scan the other way, where each element has the decay and reset of the next."""

        def of_next(a: Array) -> Array:
            return a if a.shape[self.plan.axis] == 1 else self._shifted(a, -1)

        links = jax.tree.map(of_next, (self._acting(self.decay), self.plan.resets))
        return self.scan(monoid, Run(parts, *links), reverse=not self.plan.reverse)

    def _acting(self, decay: Any) -> Any:
        """The decay with its loss, less the entries that act on nothing, which may be NaN."""
        if decay is None or decay.factor.shape[self.plan.axis] == 1:
            return decay and decay.with_loss()
        return decay.with_loss().where(self.before(jnp.ones((1,) * decay.factor.ndim, bool)))

    def after(self, a: Array) -> Array:
        """The transpose of `before`."""
        return self._shifted(
            Op.SUM.masked(a, None if self.plan.resets is None else ~self.plan.resets), -1
        )

    def before(self, a: Array) -> Array:
        """For each element, `a` at the one before it, and 0 where it starts afresh."""
        a = self._shifted(full_along(a, self.plan.shape, self.plan.axes), 1)
        return Op.SUM.masked(a, None if self.plan.resets is None else ~self.plan.resets)

    def _shifted(self, a: Array, steps: int) -> Array:
        """`a` moved one step in or against the direction of travel, with 0 for what comes in."""
        axis, length = self.plan.axis, self.plan.shape[self.plan.axis]
        lo = int((steps > 0) != self.plan.reverse)
        return lax.slice_in_dim(
            pad_axis(a, 0, lo, 1 - lo, axis), 1 - lo, length + 1 - lo, axis=axis
        )

    def scan(self, monoid: Monoid, run: Run, *, reverse: bool) -> Parts:
        axis = self.plan.axis
        # The carry of a loop must already have the type that merging will give it.
        first = full_along(run.parts[0], self.plan.shape, [axis])
        parts = jnp.broadcast_arrays(first, *run.parts[1:], *jax.tree.leaves(run[1:]))
        decay = run.decay and Decay(*jnp.broadcast_arrays(*run.decay))
        run = Run(tuple(parts[: len(run.parts)]), decay, run.resets)
        leaves, structure = jax.tree.flatten(run)
        run = jax.tree.unflatten(structure, varying_alike(leaves))
        if self.plan.shape[axis] == 0:
            return run.parts
        flipped = functools.partial(jax.tree.map, lambda a: jnp.flip(a, axis) if reverse else a)
        return flipped(self._along_axis(monoid, flipped(run)))

    def _along_axis(self, monoid: Monoid, run: Run) -> Parts:
        """For each element, the merge of all those up to it."""
        axis, length = self.plan.axis, self.plan.shape[self.plan.axis]
        width = min(length, PREFIX_BLOCK) if known(length) else PREFIX_BLOCK
        count = jax.core.max_dim(ceil_div(length, width), 1)

        def cut(a: Array, blank: Any) -> Array:
            """`a` with the blocks along its axis, and a new first axis for their elements."""
            if a.shape[axis] == 1:
                return lax.broadcast(a, [width])
            return jnp.moveaxis(_in_blocks(a, blank, axis, count, width), axis + 1, 0)

        def in_line(a: Array) -> Array:
            a = lax.collapse(jnp.moveaxis(a, 0, axis + 1), axis, axis + 2)
            if known(length):
                return lax.slice_in_dim(a, 0, length, axis=axis)
            return take(a, positions(length), axis)

        blocks = jax.tree.map(cut, run, run.blank(monoid))
        start = jax.tree.map(lambda a, b: lax.full_like(a[0], b), blocks, run.blank(monoid))
        totals, within = self.target.accumulate(functools.partial(joined, monoid), start, blocks)
        if count != 1:
            before = self._earlier(monoid, self._by_doubling(monoid, totals, count), count, 1)
            within = joined(monoid, jax.tree.map(lambda a: a[None], before), within)
        return tuple(map(in_line, within.parts))

    def _earlier(self, monoid: Monoid, blocks: Run, count: Any, steps: Any) -> Run:
        """For each block, the one that is `steps` before it."""
        axis, at = self.plan.axis, positions(count) - steps
        found = jax.tree.map(lambda a: a if a.shape[axis] == 1 else take(a, at, axis), blocks)
        # What lies before the start is blank, so its decay and its resets act on nothing.
        exists = along(at >= 0, axis, len(self.plan.shape))
        return found._replace(parts=blanked(monoid, found.parts, exists))

    def _by_doubling(self, monoid: Monoid, blocks: Run, count: Any) -> Run:
        def reach_further(blocks: Run, turn: Array) -> Run:
            return joined(monoid, self._earlier(monoid, blocks, count, 1 << turn), blocks)

        most = count if known(count) else MAX_SIZE // PREFIX_BLOCK
        return self.target.repeat(reach_further, blocks, (most - 1).bit_length())

    def count(self, mask: Array, dtype: np.dtype) -> Array:
        return super().count(mask, np.dtype(np.int32)).astype(dtype)

    def across_gaps(self, decay: Decay, has_weight: Array, least: float) -> tuple[Self, Array]:
        """The method that puts the decays in a gap off until the next element that has a weight.

        A statistic that does not depend on the scale of its weights is the same for it, but the
        weight of the past no longer underflows during a long gap. The second result is what has
        been put off at each element, or 1.
        """
        decay, is_gap = self._acting(decay), ~has_weight
        gaps = self.restarting(~self.before(is_gap))
        waiting: Any
        if decay.factor.shape[self.plan.axis] == 1:  # counting the steps is a much lighter scan
            waiting = decay.repeated(
                gaps.reduce(Op.SUM, lambda a: a, jnp.ones_like(is_gap, np.int32))
            )
        else:
            waiting = gaps.fold(Compounded(), lambda *a: a, *decay)
        factor = jnp.where((waiting[0] > 0) & (waiting[0] < least), least, waiting[0])
        waits = self._waits(is_gap, factor)
        put_off = jnp.where(waits, jnp.maximum(factor, jnp.finfo(factor.dtype).tiny), 1)
        return self.decayed(self.reused(Decay(factor, waiting[1]).where(~waits))), put_off

    def _waits(self, is_gap: Array, factor: Array) -> Array:
        """Outside `ewm`, a decay of exactly 0 forgets at once. NaN does not wait either."""
        return is_gap & ((factor >= 0) if self.plan.holds_in_gaps else (factor > 0))

    def over_gaps(self, g: Array, has_weight: Array) -> Array:
        """`g` at each element that has a weight, copied back over the gap before it."""
        method = self.restarting(~self.before(~has_weight))
        return method.spread(Op.SUM, (Op.SUM.masked(g, has_weight),))[0]

    def _positions(self) -> Array:
        return along(
            positions(self.plan.shape[self.plan.axis]), self.plan.axis, len(self.plan.shape)
        )

    def arg_extremes(self, op: Op, x: Array, mask: Array | None) -> tuple[Array, Winners]:
        monoid = FirstExtreme(op)
        parts = blanked(monoid, (widened(x), jnp.broadcast_to(self._positions(), x.shape)), mask)
        y, first = self.fold(monoid, lambda *parts: parts, *parts)
        return y.astype(x.dtype), (self.barrier(jnp.where(first == NOWHERE, np.int32(-1), first)),)

    def gather_winners(self, winners: Winners, x: Array) -> Array:
        if 0 in x.shape:
            return x
        return Op.SUM.masked(take_along(x, winners[0], self.plan.axis), winners[0] >= 0)

    def scatter_winners(self, op: Op, winners: Winners, g: Array, operand: Operand | None) -> Array:
        """An element wins from its own place until the next winner comes, and takes those sums."""
        is_new = winners[0] == self._positions()
        # An empty prefix has no winner. Only after a reset could its cotangent reach an earlier
        # one.
        g = Op.SUM.masked(widened(g), None if self.plan.resets is None else winners[0] >= 0)
        return Op.SUM.masked(self.restarting(is_new).spread(Op.SUM, (g,))[0], is_new)


class XlaPrefixes(Prefixes):
    extremes = Prefixes._folded_extremes


class CpuPrefixes(CpuMethod[PrefixPlan], XlaPrefixes):
    pass
