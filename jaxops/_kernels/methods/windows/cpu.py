"""Window pools on CPU."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxops._kernels.core import scaled, thresholds
from jaxops._kernels.core.dtypes import widened
from jaxops._kernels.core.monoids import Monoid, Op, Parts, Term
from jaxops._kernels.core.settings import enable_x64
from jaxops._kernels.methods.base import CpuMethod, Finish, everywhere
from jaxops._kernels.methods.windows import spreading
from jaxops._kernels.methods.windows.margins import with_fill, with_margins
from jaxops._kernels.methods.windows.plain import NO_WINNER, Windows
from jaxops._kernels.methods.windows.schedule import Slide, Stage, is_innermost, trimmed
from jaxops._kernels.methods.windows.taps import Tap, each_tap, read
from jaxops._kernels.methods.windows.xla import XlaWindows
from jaxops._kernels.statistics.products import Factors
from jaxops._plan.sizes import known, resized
from jaxops._plan.windows import WindowPlan


class CpuWindows(CpuMethod[WindowPlan], Windows):
    extremes = Windows._folded_extremes

    def shifts(self, stage: Stage, slide: Slide) -> bool:
        # If both axes of a stage are gathered, XLA stores their indices and loads them again in the
        # inner loop. So the last axis of such a stage is shifted.
        crowded = len(stage) > 1 and slide is stage[-1]
        return known(slide.length) and (slide.innermost or crowded)

    def _narrow_branches(self, stage: Stage, x: Array) -> int:
        """How many shifts run off the end of an `x` that has fewer than 32 bits.

        AVX2 has no masked load for such a dtype, so each of those keeps a loop from being
        vectorised.
        """
        shifted = [s for s in stage if self.shifts(stage, s) and x.dtype.itemsize < 4]
        return sum(len(s.in_range(tap)) < s.outputs for s in shifted for tap in s.taps)

    def _parts(self, monoid: Monoid, term: Term, arrays: Sequence[Any]) -> Parts:
        parts = super()._parts(monoid, term, arrays)  # which are widened
        # LLVM can move one such branch out of the loop. With more, it is faster to store the
        # widened parts first.
        stalls = self._narrow_branches(self.winner_stages()[0], arrays[0]) > 1
        return self._materialized(parts) if stalls else parts

    def fold(self, monoid: Monoid, term: Term, *arrays: Any) -> Parts:
        if self.suits_each_tap(monoid) and not self.plan.overlaps:
            return self.fold_each_tap(monoid, term, arrays)
        if not isinstance(monoid, Op) or not self._suits_builtin(monoid):
            return super().fold(monoid, term, *arrays)
        builtin = XlaWindows(self.plan, self.target)
        return builtin.fold(monoid, lambda *parts: parts, *self._parts(monoid, term, arrays))

    def in_stages(self, monoid: Monoid, parts: Parts, *, keeps_parts: bool) -> Parts:
        """A long window on the innermost axis is padded once. `margins.py` says why."""
        w, wider = trimmed(self.plan.windows[-1]), None
        is_long = w.size > thresholds.MAX_STAGE_TAPS and is_innermost(self.plan.shape, w.axis)
        if is_long and known(w.length) and self.target.shards == 1:
            margins = {w.axis: (max(w.lo, 0), max(w.span - w.lo - w.length, 0))}
            wider = with_fill(self.barrier, parts, monoid.blank(parts), margins)
        if wider is None:
            return super().in_stages(monoid, parts, keeps_parts=keeps_parts)
        inside = w._replace(length=wider[0].shape[w.axis], lo=min(w.lo, 0), hi=0)
        shape = resized(self.plan.shape, {w.axis: inside.length})
        plan = WindowPlan(shape, (*self.plan.windows[:-1], inside))
        return CpuWindows(plan, self.target).in_stages(monoid, wider, keeps_parts=keeps_parts)

    def fold_for_one_result(self, monoid: Monoid, finish: Finish, term: Term, *arrays: Any) -> Any:
        if isinstance(monoid, Op):
            return super().fold_for_one_result(monoid, finish, term, *arrays)
        parts = self._parts(monoid, term, arrays)
        # A double holds the product of any eight floats, so only a ninth factor can overflow it.
        # The result is then too large for a float as well.
        fits_doubles = self.target.is_one_cpu and self.plan.taps <= 9
        if monoid == Factors(has_flags=False) and fits_doubles and parts[0].dtype == np.float32:
            return finish(self._product_in_doubles(parts[0]), everywhere)
        return finish(self.in_stages(monoid, parts, keeps_parts=False), everywhere)

    def _product_in_doubles(self, x: Array) -> Parts:
        """That is faster than splitting each factor into a mantissa and an exponent."""
        with enable_x64(True):
            y = Windows.fold(self, Op.PROD, lambda x: (x.astype(np.float64),), x)[0]
            return scaled.unsplit(y.astype(np.float32))

    def _suits_builtin(self, op: Op) -> bool:
        *others, w = self.plan.windows
        is_last = all(size == 1 for size in self.plan.shape[w.axis + 1 :])
        if others or not self.plan.stays_inside or w.dilation > 1:
            return False
        if op is Op.SUM and not is_innermost(self.plan.shape, w.axis):
            return thresholds.MAX_AXIS_TAPS < w.size <= thresholds.BUILTIN_TAPS
        return (
            is_last
            and thresholds.BUILTIN_STRIDE
            <= w.stride
            <= w.size
            <= thresholds.BUILTIN_READS * w.stride
        )

    def fold_stage(
        self, monoid: Monoid, stage: Stage, parts: Parts, *, are_elements: bool = False
    ) -> Parts:
        if not isinstance(monoid, Op):
            return super().fold_stage(monoid, stage, parts, are_elements=are_elements)
        # XLA fuses these into one loop, which has fewer branches than if each tap read all the
        # axes.
        for slide in stage:
            taps = [Tap(slide, tap, self.shifts(stage, slide)) for tap in slide.taps]
            parts = monoid.merge(
                [read(self.target, [tap], parts, monoid.blank(parts)) for tap in taps]
            )
        return parts

    def spread_stage(
        self, monoid: Monoid, stage: Stage, parts: Parts, term: Callable[..., Parts]
    ) -> Parts:
        spread = functools.partial(spreading.spread, self.target, monoid, stage, term=term)
        return spread(parts) if isinstance(monoid, Op) else self.each_part(spread, parts)

    def stage_winners(self, op: Op, stage: Stage, x: Array, first: Array) -> tuple[Array, Array]:
        """A CPU loop has one output, so the values and the winners take one each."""
        if stage[-1].innermost or self._narrow_branches(stage, x):
            stage, (x,) = with_margins(self.barrier, stage, (x,), op.blank((x,)))
            return self.barrier.with_materialized(
                functools.partial(self._by_matching, op, stage, first), x
            )
        # Both loops read the same taps, so XLA would store each tap to share it. The barrier makes
        # one loop's input look like another array.
        _, winner = super().stage_winners(op, stage, lax.optimization_barrier(x), first)
        return self._values(op, stage, x), self.barrier(winner)

    def _values(self, op: Op, stage: Stage, x: Array) -> Array:
        return self.barrier(self.fold_stage(op, stage, (widened(x),))[0].astype(x.dtype))

    def _by_matching(self, op: Op, stage: Stage, first: Array, x: Array) -> tuple[Array, Array]:
        """Find each winner as the first tap that equals the extreme, for an `x` that is stored.

        This is for loops that LLVM does not vectorise. There each comparison of a knockout would
        become a branch, which random input mispredicts.
        """
        y, x = self._values(op, stage, x), lax.optimization_barrier(x)
        numbers = []
        for number, taps in enumerate(each_tap(stage, self.shifts)):
            value = widened(read(self.target, taps, (x,), op.blank((x,)))[0])
            matches = (value == widened(y)) | (value != value)
            numbers.append(jnp.where(matches, np.int32(number), np.int32(NO_WINNER)))
        return y, lax.max(functools.reduce(lax.min, numbers), first).astype(np.uint8)
