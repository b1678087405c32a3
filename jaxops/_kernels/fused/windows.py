"""Window pools on GPU."""

from jax import Array, lax

from jaxops._kernels.algebra import Monoid, Op
from jaxops._kernels.native.windows import XlaWindows
from jaxops._kernels.portable.schedule import Stage, one_stage

# One kernel reads every tap for every output, from the cache. Up to a 7x7 window, that is less
# work than another pass over memory.
MAX_FUSED_TAPS = 49


class FusedWindows(XlaWindows):
    def takes(self, monoid: Monoid) -> bool:
        # Slices fuse into one kernel with several outputs, and their reducer may see any array.
        return isinstance(monoid, Op) and super().takes(monoid)

    def contest_stages(self) -> list[Stage]:
        fits = self.plan.taps <= MAX_FUSED_TAPS
        return [one_stage(self.plan)] if fits else super().contest_stages()

    def contest_stage(self, op: Op, stage: Stage, x: Array, first: Array) -> tuple[Array, Array]:
        # Without the barrier, the backward pass would find each winner again for every tap.
        return lax.optimization_barrier(super().contest_stage(op, stage, x, first))
