"""A resize along one axis: each output is a weighted sum of a few elements.

The transpose has taps of its own, so neither way scatters, or builds a matrix of inputs by outputs.
"""

import math
from typing import Any

import numpy as np
from jax import Array

from jaxops._kernels.core.dtypes import float_dtype, real_dtype, widened
from jaxops._kernels.core.indexing import along, split_axis
from jaxops._kernels.core.monoids import Op, added
from jaxops._kernels.core.thresholds import MAX_COVERS, MAX_FUSED_RESIZE_READS, VECTOR_WIDTH
from jaxops._kernels.methods.base import CpuMethod, Method
from jaxops._kernels.methods.resampling_taps import Placing, Taps
from jaxops._plan.layout.resizing import ResizePlan, Stretch
from jaxops._plan.sizes import known_product


class Resampler(Method[ResizePlan]):
    def _in_order(self) -> list[Stretch]:
        """The order of the axes, with those that shrink first.

        Gathers along the last axis are the slowest, so it is resized while the array is smallest.
        """
        shrinking = [s for s in self.plan.stretches if s.outputs <= s.length]
        return shrinking + [s for s in reversed(self.plan.stretches) if s.outputs > s.length]

    def _fuses(self, taps: list[Taps]) -> bool:
        """Whether one loop over the taps of all the axes beats a pass for each."""
        larger = math.prod(max(s.length, s.outputs) for s in self.plan.stretches)
        reads = math.prod(own.positions.size for own in taps)
        run = known_product(self.plan.shape[max(self.plan.axes, default=0) + 1 :])
        return run >= VECTOR_WIDTH and reads <= MAX_FUSED_RESIZE_READS * larger

    def _taps(self, stretch: Stretch, like: Array, *, is_transposed: bool = False) -> Taps:
        placing = Placing(stretch, self.plan.resampling, float_dtype(real_dtype(like.dtype)))
        stored = (lambda taps: taps) if placing.xp is np else self.reused
        taps = stored(placing.taps())
        return stored(placing.transposed(taps)) if is_transposed else taps

    def resize(self, x: Array) -> Array:
        stretches = self._in_order()
        each = [self._taps(stretch, x) for stretch in stretches]
        for number, (stretch, taps) in enumerate(zip(stretches, each, strict=True)):
            x = self.reused(x) if number and not self._fuses(each) else x
            if self.plan.resampling.is_nearest:
                x = self.read(x, taps.positions[:, 0], stretch.axis)
            else:
                x = self._weighted(x, taps, stretch.axis)
        return x

    def resize_back(self, g: Array) -> Array:
        stretches = self._in_order()[::-1]
        each = [self._taps(stretch, g, is_transposed=True) for stretch in stretches]
        for number, (stretch, taps) in enumerate(zip(stretches, each, strict=True)):
            g = self.reused(g) if number and not self._fuses(each) else g
            g = self._weighted(g, taps, stretch.axis)
        return g

    def _weighted(self, x: Array, taps: Taps, axis: int) -> Array:
        def term(at: Any, weights: Any) -> Array:
            found = widened(self.read(x, at.clip(0).astype(np.int32), axis))
            is_full = isinstance(at, np.ndarray) and at.min() >= 0
            found = Op.SUM.masked(found, None if is_full else along(at >= 0, axis, x.ndim))
            return found * along(weights.astype(found.dtype), axis, x.ndim)

        if taps.positions.shape[1] <= MAX_COVERS:
            return added(map(term, taps.positions.T, taps.weights.T))
        terms = term(taps.positions.ravel(), taps.weights.ravel())
        return split_axis(terms, axis, *taps.positions.shape).sum(axis + 1)


class CpuResampler(CpuMethod[ResizePlan], Resampler):
    pass
