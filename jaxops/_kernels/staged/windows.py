"""Window pools on CPU."""

from collections.abc import Callable

from jax import Array, lax

from jaxops._kernels.algebra import Monoid, Op, Parts, widened
from jaxops._kernels.portable.schedule import Slide, Stage, is_innermost
from jaxops._kernels.portable.taps import Tap, read
from jaxops._kernels.portable.windows import Windows
from jaxops._kernels.staged import spreading
from jaxops._plan.sizes import known


class StagedWindows(Windows):
    def shifts(self, stage: Stage, slide: Slide) -> bool:
        # Gathers on two axes share index vectors, which XLA then reloads in the inner loop.
        crowded = len(stage) > 1 and slide is stage[-1]
        return known(slide.length) and (slide.innermost or crowded)

    def fold_stage(self, monoid: Monoid, stage: Stage, parts: Parts) -> Parts:
        if not isinstance(monoid, Op):
            return super().fold_stage(monoid, stage, parts)
        for slide in stage:  # XLA fuses the axes into one loop, with fewer branches this way
            taps = [Tap(slide, tap, self.shifts(stage, slide)) for tap in slide.taps]
            parts = monoid.merge([read([tap], parts, monoid.blank(parts)) for tap in taps])
        return parts

    def spread_stage(
        self, monoid: Monoid, stage: Stage, parts: Parts, term: Callable[..., Parts]
    ) -> Parts:
        return spreading.spread(self.store, monoid, stage, parts, term)

    def prepare(self, parts: Array) -> Array:
        # Shifted reads of a broadcast along the innermost axis would not vectorise.
        return self.store(parts) if is_innermost(self.plan.shape, self.plan.axes[-1]) else parts

    def settle(self, gradient: Array) -> Array:
        # Left open, a gather's choice of layout can cost a copy of the gradient.
        return self.store(super().settle(gradient))

    def extremes(self, op: Op, x: Array, mask: Array | None) -> Array:
        return self.store(self._folded_extremes(op, x, mask))

    def contest_stage(self, op: Op, stage: Stage, x: Array, first: Array) -> tuple[Array, Array]:
        # A CPU loop has one output, so values and winners take one each. The barrier parts their
        # reads, which XLA would otherwise store to share.
        (y,) = self.fold_stage(op, stage, (widened(x),))
        _, winner = super().contest_stage(op, stage, lax.optimization_barrier(x), first)
        return self.store(y.astype(x.dtype)), self.store(winner)
