"""Visiting the taps of a window one by one, for all the windows at once."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxops._kernels.core.indexing import full_along, unravelled
from jaxops._kernels.core.targets import Target
from jaxops._kernels.core.thresholds import TAPS_PER_TURN
from jaxops._kernels.methods.windows.taps import spanned
from jaxops._plan.filters import FilterPlan
from jaxops._plan.sizes import ceil_div, resized
from jaxops._plan.windows import WindowPlan


class Sweep:
    """A tap is known by its row-major number.

    Up to `unrolled` taps are traced one by one, and XLA fuses them. More go through a loop.
    """

    def __init__(self, plan: FilterPlan, target: Target, unrolled: float) -> None:
        self.pool, self.footprint, self.taps = plan.pool, plan.footprint, plan.taps
        self.target, self.barrier, self.unrolled = target, target.barrier, unrolled

    def is_ragged(self, mask: Array | None) -> bool:
        """Whether some window may lack a tap."""
        return mask is not None or not self.pool.stays_inside

    def prepared(self, x: Array, fill: Any) -> Array:
        """`x` as a sweep takes it, with `fill` for its padding."""
        wide = spanned(full_along(x, self.pool.shape, self.pool.axes), self.pool.windows, fill)
        return self.barrier(wide) if self.is_ragged(None) else wide

    def real(self, mask: Array | None) -> Array:
        """Which taps take part, prepared."""
        everything = jnp.ones((1,) * len(self.pool.shape), bool)
        return self.prepared(everything if mask is None else mask, False)

    def __call__(self, visit: Callable[..., Any], carry: Any, *arrays: Array) -> Any:
        """`carry = visit(carry, tap number, *elements at that tap)`."""
        if self.taps > self.unrolled and not self.target.portable:
            return self._in_turns(visit, carry, arrays)
        for number, taps in enumerate(np.ndindex(*(w.size for w in self.pool.windows))):
            if self.footprint is None or self.footprint[number]:
                carry = visit(carry, np.int32(number), *(self._tap(x, taps) for x in arrays))
        return carry

    def back(self, visit: Callable[..., Any], carry: Any, *results: Array) -> Any:
        """For each element, visit the windows that hold it. Between those, `results` are 0."""
        windows, gaps = [], [(0, 0, 0)] * len(self.pool.shape)
        for w in self.pool.windows:
            gaps[w.axis], lo = (0, 0, w.stride - 1), w.extent - 1 - w.lo
            length = w._replace(size=1).span
            windows.append(w._replace(length=length, stride=1, lo=lo, outputs=w.length))
        pool = WindowPlan(
            resized(self.pool.shape, {w.axis: w.length for w in windows}), (*windows,)
        )
        footprint = self.footprint and self.footprint[::-1]
        sweep, last = Sweep(FilterPlan(pool, footprint), self.target, self.unrolled), pool.taps - 1
        results = tuple(full_along(y, self.pool.output_shape, pool.axes) for y in results)
        arrays = (sweep.prepared(self.target.spaced(y, 0, gaps), 0) for y in results)
        return sweep(lambda carry, number, *ys: visit(carry, last - number, *ys), carry, *arrays)

    def _tap(self, x: Array, taps: Sequence[int]) -> Array:
        for w, tap in zip(self.pool.windows, taps, strict=True):
            x = self.target.strided(x, tap * w.dilation, w.outputs, w.stride, w.axis)
        return x

    def _in_turns(self, visit: Callable[..., Any], carry: Any, arrays: Sequence[Array]) -> Any:
        """A loop, each turn of which takes a few taps along the last axis that has several."""
        windows = self.pool.windows
        inner = max(number for number, w in enumerate(windows) if w.size > 1 or not number)
        size, sizes = windows[inner].size, [w.size for w in windows]
        per_row = ceil_div(size, TAPS_PER_TURN)
        width = ceil_div(size, per_row)
        widths = resized((1,) * len(windows), {inner: width})
        lengths = {w.axis: w._replace(size=n).span for w, n in zip(windows, widths, strict=True)}
        footprint = None if self.footprint is None else jnp.array(self.footprint)

        def turn(carry: Any, step: Array) -> Any:
            wanted = step % per_row * width
            # If the turns do not divide a row, the last overlaps the one before, and skips its
            # taps.
            first = jnp.minimum(wanted, size - width)
            number = step // per_row * size + first
            starts = {
                w.axis: t * w.dilation
                for w, t in zip(windows, unravelled(number, sizes), strict=True)
            }
            at = resized((np.int32(0),) * arrays[0].ndim, starts)
            # A CPU loop over a dynamic slice does not vectorise, so the slice is copied out.
            pieces = [
                self.barrier(lax.dynamic_slice(x, at, resized(x.shape, lengths))) for x in arrays
            ]
            for offset in range(width):
                taps = resized((0,) * len(windows), {inner: offset})
                visited = visit(carry, number + offset, *(self._tap(x, taps) for x in pieces))
                counts = [first + offset >= wanted] if offset < per_row * width - size else []
                counts += [] if footprint is None else [footprint[number + offset]]
                if counts:
                    if_counts = functools.partial(
                        jnp.where, functools.reduce(lax.bitwise_and, counts)
                    )
                    visited = jax.tree.map(if_counts, visited, carry)
                carry = visited
            return carry

        return self.target.repeat(turn, carry, self.pool.taps // size * per_row)
