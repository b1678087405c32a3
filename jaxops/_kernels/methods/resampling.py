"""A resize along one axis: each output is a weighted sum of a few elements, as in PyTorch.

The taps are placed in NumPy, while the op is traced. The transpose has taps of its own, so neither
way scatters, or builds a matrix of inputs by outputs.
"""

import math
from typing import NamedTuple

import numpy as np
from jax import Array

from jaxops._kernels.core.dtypes import widened
from jaxops._kernels.core.indexing import along, split_axis
from jaxops._kernels.core.monoids import Op, added
from jaxops._kernels.core.thresholds import MAX_COVERS, MAX_FUSED_RESIZE_READS, VECTOR_WIDTH
from jaxops._kernels.methods.base import CpuMethod, Method
from jaxops._plan.layout.resizing import Resampling, ResizePlan, Stretch
from jaxops._plan.sizes import known_product


class Taps(NamedTuple):
    """Each has a row for each output. A row that is shorter than the others ends in position -1."""

    positions: np.ndarray
    weights: np.ndarray

    def transposed(self, length: int) -> "Taps":
        outputs, columns = np.nonzero(self.positions >= 0)
        order = np.argsort(self.positions[outputs, columns], kind="stable")
        outputs, columns = outputs[order], columns[order]
        rows = self.positions[outputs, columns]
        numbers = np.arange(len(rows)) - np.searchsorted(rows, rows)
        found = Taps(
            np.full((length, numbers.max() + 1), -1), np.zeros((length, numbers.max() + 1))
        )
        found.positions[rows, numbers] = outputs
        found.weights[rows, numbers] = self.weights[outputs, columns]
        return found


def taps_of(stretch: Stretch, how: Resampling) -> Taps:
    _, length, outputs, step = stretch
    number = np.arange(outputs)[:, None]
    if how.is_nearest:
        at = np.float32(number + 0.5 * (how.method == "nearest-exact")) * np.float32(step)
        return Taps(np.minimum(at.astype(int), length - 1), np.ones(number.shape))
    radius = 1 if how.method == "linear" else 2
    if how.antialias:
        centre, width = (number + 0.5) * step, max(step, 1)
        first, stop = (
            (centre + side * radius * width + 0.5).astype(int).clip(0, length) for side in (-1, 1)
        )
        at = first + np.arange((stop - first).max())
        weights = _filter((at + 0.5 - centre) / width, radius, -0.5) * (at < stop)
        return Taps(np.where(at < stop, at, -1), weights / weights.sum(1, keepdims=True))
    centre = number * step if how.align_corners else (number + 0.5) * step - 0.5
    centre = centre.clip(0, length - 1) if radius == 1 else centre
    at = np.floor(centre).astype(int) + np.arange(1 - radius, 1 + radius)
    return Taps(at.clip(0, length - 1), _filter(at - centre, radius, -0.75))


def _filter(offset: np.ndarray, radius: int, a: float) -> np.ndarray:
    """A triangle, or Keys' cubic whose slope at 1 is `a`."""
    d = abs(offset)
    if radius == 1:
        return np.maximum(1 - d, 0)
    near, far = ((a + 2) * d - (a + 3)) * d * d + 1, a * (d - 1) * (d - 2) ** 2
    return np.where(d <= 1, near, np.where(d < 2, far, 0))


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

    def resize(self, x: Array) -> Array:
        stretches = self._in_order()
        each = [taps_of(stretch, self.plan.resampling) for stretch in stretches]
        for number, (stretch, taps) in enumerate(zip(stretches, each, strict=True)):
            x = self.reused(x) if number and not self._fuses(each) else x
            if self.plan.resampling.is_nearest:
                x = self.read(x, np.int32(taps.positions[:, 0]), stretch.axis)
            else:
                x = self._weighted(x, taps, stretch.axis)
        return x

    def resize_back(self, g: Array) -> Array:
        stretches = self._in_order()[::-1]
        each = [taps_of(s, self.plan.resampling).transposed(s.length) for s in stretches]
        for number, (stretch, taps) in enumerate(zip(stretches, each, strict=True)):
            g = self.reused(g) if number and not self._fuses(each) else g
            g = self._weighted(g, taps, stretch.axis)
        return g

    def _weighted(self, x: Array, taps: Taps, axis: int) -> Array:
        def term(at: np.ndarray, weights: np.ndarray) -> Array:
            found = widened(self.read(x, np.int32(at.clip(0)), axis))
            found = Op.SUM.masked(found, None if at.min() >= 0 else along(at >= 0, axis, x.ndim))
            return found * along(weights.astype(found.dtype), axis, x.ndim)

        if taps.positions.shape[1] <= MAX_COVERS:
            return added(map(term, taps.positions.T, taps.weights.T))
        terms = term(taps.positions.ravel(), taps.weights.ravel())
        return split_axis(terms, axis, *taps.positions.shape).sum(axis + 1)


class CpuResampler(CpuMethod[ResizePlan], Resampler):
    pass
