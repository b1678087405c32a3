"""Window pools on GPU."""

import math
from typing import Any

import jax
from jax import Array

from jaxops._kernels.core import thresholds
from jaxops._kernels.core.monoids import Monoid, Op, Parts, Term
from jaxops._kernels.methods.base import GpuMethod
from jaxops._kernels.methods.windows.schedule import Stage, one_stage
from jaxops._kernels.methods.windows.xla import XlaWindows
from jaxops._plan.windows import WindowPlan


class GpuWindows(GpuMethod[WindowPlan], XlaWindows):
    """As few launches as can be, since each costs a pass over memory."""

    def _taps(self) -> int:
        return math.prod(w.size for w in self._windows())

    def takes(self, monoid: Monoid) -> bool:
        is_sparse = (
            self._taps() <= thresholds.MAX_SPARSE_TAPS
            and self._reads() <= thresholds.MAX_SPARSE_READS
        )
        # Other monoids go by slices. Those also fuse into one launch, and unlike the reducer of a
        # `reduce_window` they may read further arrays, such as an exponent.
        is_plain = isinstance(monoid, Op) and super().takes(monoid)
        return is_plain and (self._taps() <= thresholds.MAX_FUSED_TAPS or is_sparse)

    def fold(self, monoid: Monoid, term: Term, *arrays: Any) -> Parts:
        if self.suits_each_tap(monoid):
            return self.fold_each_tap(monoid, term, arrays)
        return super().fold(monoid, term, *arrays)

    def takes_back(self, monoid: Monoid) -> bool:
        # Spreading sets the outputs a stride apart, and the window also visits the holes between
        # them. So it gains nothing from a long stride.
        return super().takes_back(monoid) and self._taps() <= thresholds.MAX_FUSED_TAPS

    def winner_stages(self) -> list[Stage]:
        # Across devices each tap sends a border of its own, so a long window goes in stages.
        is_short = self.target.shards == 1 or all(
            w.size <= thresholds.MAX_AXIS_TAPS for w in self.plan.windows
        )
        fits = is_short and self.plan.taps <= thresholds.MAX_FUSED_TAPS
        return [one_stage(self.plan)] if fits else super().winner_stages()

    def stage_winners(self, op: Op, stage: Stage, x: Array, first: Array) -> tuple[Array, Array]:
        # Without the barrier, the backward pass would find each winner again for every tap.
        return jax.tree.map(self.barrier, super().stage_winners(op, stage, x, first))
