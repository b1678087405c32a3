"""Copying borders on CPU, in one pass over the array each way."""

from jax import Array, lax

from jaxops._kernels.indexing import pad_axis, take
from jaxops._kernels.portable.borders import Borders
from jaxops._kernels.portable.schedule import is_innermost
from jaxops._kernels.staged.base import StoresItsResult
from jaxops._plan.padding import Border


class StagedBorders(StoresItsResult, Borders):
    def extend_axis(self, x: Array, border: Border) -> Array:
        # Gathers on several axes fuse into one loop, where concatenations do not.
        if len(self.plan.borders) == 1 and is_innermost(x.shape, border.axis):
            return super().extend_axis(x, border)
        return take(x, self.sources(border), border.axis)

    def gather_in(self, g: Array) -> Array:
        # Two axes share a pass. With more, the corners multiply and compile slowly.
        borders = self.plan.borders
        while borders:
            count = 2 if all(map(self.is_narrow, borders[-2:])) else 1
            g, borders = self.store(self._one_pass(g, borders[-count:])), borders[:-count]
        return g

    def _one_pass(self, g: Array, borders: tuple[Border, ...]) -> Array:
        """The inside of `g` plus its thin strips, which are folded and stored beforehand."""
        if not borders:
            return g
        (axis, length, lo, _), rest = borders[0], borders[1:]
        if not self.is_narrow(borders[0]):
            return self.gather_in_axis(g, borders[0])
        total = self._one_pass(lax.slice_in_dim(g, lo, lo + length, axis=axis), rest)
        for run, strip in self.strips(g, borders[0]):
            strip = self.store(self._one_pass(strip, rest))
            total += pad_axis(strip, 0, run.start, length - run.stop, axis)
        return total
