"""Padding that copies from the input, and its transpose."""

import functools
from typing import Any, cast

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxops._kernels.core.indexing import as_index, pad_axis, positions, split_axis, take
from jaxops._kernels.core.thresholds import MAX_LISTED_POSITIONS
from jaxops._kernels.methods.base import CpuMethod, Method
from jaxops._kernels.methods.windows.schedule import is_innermost
from jaxops._plan.layout.padding import Border, PadPlan
from jaxops._plan.sizes import ceil_div, known


class Borders(Method[PadPlan]):
    """The plan's amounts are all 0 or more."""

    def extend(self, x: Array) -> Array:
        return functools.reduce(self.extend_axis, self.plan.borders, x)

    def gather_in(self, g: Array) -> Array:
        """Add the cotangent of each copy to that of its source."""
        return functools.reduce(self.gather_in_axis, reversed(self.plan.borders), g)

    def is_narrow(self, border: Border) -> bool:
        """Whether each side copies one run of the input, or one element."""
        if not known(border.length, border.lo, border.hi):
            return False
        room = border.length - (self.plan.mode == "reflect")
        return self.plan.mode == "edge" or max(border.lo, border.hi) <= room

    def runs(self, border: Border) -> tuple[range, range]:
        """The input positions that each side of a narrow border copies."""
        _, length, lo, hi = border
        if self.plan.mode == "edge":
            return range(min(lo, 1)), range(length - min(hi, 1), length)
        if self.plan.mode == "wrap":
            return range(length - lo, length), range(hi)
        skip = int(self.plan.mode == "reflect")
        return range(skip, skip + lo), range(length - skip - hi, length - skip)

    def extend_axis(self, x: Array, border: Border) -> Array:
        if not self.is_narrow(border):
            return take(x, self.sources(border), border.axis)

        def side(run: range, count: int) -> list[Array]:
            if not count:
                return []
            copied = lax.slice_in_dim(x, run.start, run.stop, axis=border.axis)
            if self.plan.mode == "edge":
                return [jnp.repeat(copied, count, border.axis)]
            return [copied if self.plan.mode == "wrap" else jnp.flip(copied, border.axis)]

        before, after = map(side, self.runs(border), (border.lo, border.hi))
        return lax.concatenate([*before, x, *after], border.axis)

    def sources(self, border: Border) -> Array:
        """The input position that each output copies."""
        at, length = positions(border.outputs) - as_index(border.lo), as_index(border.length)
        if self.plan.mode == "edge":
            return jnp.clip(at, 0, length - 1)
        if self.plan.mode == "wrap":
            return at % length
        repeats_edge = int(self.plan.mode == "symmetric")
        period = jnp.maximum(2 * (length - 1 + repeats_edge), 1)
        return jnp.minimum(at % period, period - repeats_edge - at % period)

    def strips(self, g: Array, border: Border) -> list[tuple[range, Array]]:
        """Each side of a narrow border, folded onto the run that it copied."""
        axis, length, lo, hi = border
        strips = []
        for run, start, count in zip(self.runs(border), (0, lo + length), (lo, hi), strict=True):
            strip = lax.slice_in_dim(g, start, start + count, axis=axis)
            if self.plan.mode == "edge":
                strip = strip.sum(axis, keepdims=True)
            elif self.plan.mode != "wrap":
                strip = jnp.flip(strip, axis)
            strips += [(run, strip)] if count else []
        return strips

    def gather_in_axis(self, g: Array, border: Border) -> Array:
        axis, length, lo, _ = border
        # A symbolic length cannot be sliced into strips, so this uses JAX's scatter.
        if not known(length):
            example = lax.full_like(g, 0, shape=(*g.shape[:axis], length, *g.shape[axis + 1 :]))
            return jax.vjp(lambda x: self.extend_axis(x, border), example)[1](g)[0]
        if not self.is_narrow(border):
            return self._wound_up(g, border)
        total = lax.slice_in_dim(g, lo, lo + length, axis=axis)
        for run, strip in self.strips(g, border):
            total += pad_axis(strip, 0, run.start, length - run.stop, axis)
        return total

    def _wound_up(self, g: Array, border: Border) -> Array:
        """A wide border repeats. Add up its periods, then fold a mirrored one in half."""
        axis, length, lo, _ = border
        skip = int(self.plan.mode == "reflect")
        period = length if self.plan.mode == "wrap" else max(2 * (length - skip), 1)
        before = -lo % period
        laps = ceil_div(before + border.outputs, period)
        g = pad_axis(g, 0, before, laps * period - before - border.outputs, axis)
        lap: Any = split_axis(g, axis, laps, period).sum(axis)
        if period == length:
            return lap
        way_back = jnp.flip(lax.slice_in_dim(lap, length, None, axis=axis), axis)
        return lax.slice_in_dim(lap, 0, length, axis=axis) + pad_axis(way_back, 0, skip, skip, axis)


class CpuBorders(CpuMethod[PadPlan], Borders):
    """One pass over the array each way."""

    def extend_axis(self, x: Array, border: Border) -> Array:
        # Gathers on several axes fuse into one loop, where concatenations do not.
        if len(self.plan.borders) == 1 and is_innermost(x.shape, border.axis):
            return super().extend_axis(x, border)
        if not known(border.outputs) or border.outputs > MAX_LISTED_POSITIONS:
            return self.read(x, self.sources(border), border.axis)
        own, mode = np.arange(border.length, dtype=np.int32), cast(Any, self.plan.mode)
        return self.read(x, np.pad(own, (border.lo, border.hi), mode), border.axis)

    def gather_in(self, g: Array) -> Array:
        # Two axes share a pass. With more, the corners multiply and compile slowly.
        borders = self.plan.borders
        while borders:
            count = 2 if all(map(self.is_narrow, borders[-2:])) else 1
            g, borders = self.barrier(self._one_pass(g, borders[-count:])), borders[:-count]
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
            strip = self.barrier(self._one_pass(strip, rest))
            total += pad_axis(strip, 0, run.start, length - run.stop, axis)
        return total
