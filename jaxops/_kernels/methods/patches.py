"""Windows copied out whole, and added back, one axis at a time.

In a plan's `pooled_shape`, each axis of windows has its axis of taps right behind it.
"""

import functools
import itertools
import math

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxops._kernels.core.dtypes import widened
from jaxops._kernels.core.indexing import (
    along,
    as_index,
    multiply_divide,
    pad_axis,
    positions,
    split_axis,
)
from jaxops._kernels.core.monoids import Op, added
from jaxops._kernels.core.thresholds import MAX_COVERS, MAX_FUSED_ROWS
from jaxops._kernels.methods.base import CpuMethod, Method
from jaxops._kernels.methods.windows.taps import spanned, unspanned
from jaxops._plan.layout.patches import PatchPlan
from jaxops._plan.sizes import ceil_div, interleaved, known, tap_axes
from jaxops._plan.windows import Window


class Patches(Method[PatchPlan]):
    """By gathers, which take any geometry."""

    def _by_growth(self) -> list[Window]:
        """The axes that shrink come first, so that no step is larger than it must be."""
        windows = self.plan.pool.windows[::-1]
        if not known(*(w.length for w in windows)):
            return list(windows)
        return sorted(windows, key=lambda w: w.outputs * w.size >= w.length)

    def cut(self, x: Array) -> Array:
        shape = interleaved(x.shape, {w.axis: (w.outputs, w.size) for w in self.plan.pool.windows})
        return functools.reduce(self.cut_axis, self._by_growth(), x).reshape(shape)

    def overlap(self, windows: Array) -> Array:
        windows = widened(windows)
        for w in self.plan.pool.windows:
            windows = lax.collapse(windows, w.axis, w.axis + 2)
        for number, w in enumerate(reversed(self._by_growth())):
            if 0 in windows.shape or w.length == 0:
                return lax.full_like(windows, 0, shape=self.plan.shape)
            keeps_apart = number and not w.abuts
            windows = self.overlap_axis(self.barrier(windows) if keeps_apart else windows, w)
        return windows

    def cut_axis(self, x: Array, w: Window) -> Array:
        """The taps of each window in turn, along one axis."""
        if w.abuts:
            return spanned(x, [w], 0)
        at = positions(w.outputs)[:, None] * w.stride + positions(w.size)[None] * w.dilation
        if not known(w.length) or w.lo or w.span > w.length:
            # Every tap that leaves the input reads one of these two zeros.
            x, at = pad_axis(x, 0, 1, 1, w.axis), at + (1 - as_index(w.lo))
        return self.read(x, at.ravel(), w.axis)

    def overlap_axis(self, x: Array, w: Window) -> Array:
        """Each element looks up its taps, so the order of the sum is fixed."""
        if w.abuts:
            return unspanned(x, [w])
        # Taps that land on one element are `period` apart, in windows that are `spacing` apart.
        common = math.gcd(w.stride, w.dilation)
        period, spacing = w.stride // common, w.dilation // common
        at, covers = positions(w.length) + as_index(w.lo), ceil_div(w.size, period)
        _, first = multiply_divide(at // common % period, pow(spacing, -1, period), period, period)
        if known(w.outputs) and ceil_div(w.outputs, spacing) < covers:
            first += _past_the_last(at - first * w.dilation, w, spacing) * period
            covers = ceil_div(w.outputs, spacing)
        tap = first[:, None] + positions(covers)[None] * period
        window = (at[:, None] - tap * w.dilation) // w.stride
        lands = (at % common == 0)[:, None] & (tap >= 0) & (tap < w.size)
        lands &= (window >= 0) & (window < as_index(w.outputs))

        def read(index: Array, lands: Array) -> Array:
            return Op.SUM.masked(self.read(x, index, w.axis), along(lands, w.axis, x.ndim))

        index = window * w.size + tap
        if covers <= MAX_COVERS:
            return functools.reduce(lax.add, map(read, index.T, lands.T))
        taps = split_axis(read(index.ravel(), lands.ravel()), w.axis, *tap.shape)
        return taps.sum(w.axis + 1, dtype=x.dtype)


def _past_the_last(start: Array, w: Window, spacing: int) -> Array:
    """How many windows do not exist, going back by `spacing` from the one at `start`."""
    return jnp.maximum(-((w.outputs - 1 - start // w.stride) // spacing), 0)


class CpuPatches(Patches):
    read = CpuMethod.read


class GpuPatches(Patches):
    """By shifted slices where those are few, so that all axes fuse into one launch.

    Slices also let XLA send only the borders of a sharded axis. With the axis reshaped into rows as
    long as the stride, a window is a few rows that follow one another.
    """

    def _shifts(self) -> bool:
        windows = self.plan.pool.windows
        fits = all(known(w.length) and w.span <= 4 * w.length + w.stride for w in windows)
        is_dense = all(w.stride <= w.extent for w in windows)
        return fits and is_dense and math.prod(_in_rows(w)[0] for w in windows) <= MAX_FUSED_ROWS

    def cut_axis(self, x: Array, w: Window) -> Array:
        if w.abuts or not self._shifts():
            return super().cut_axis(x, w)
        count, whole = _in_rows(w)
        rows = split_axis(spanned(x, [whole], 0), w.axis, -1, w.stride)
        shifted = [lax.slice_in_dim(rows, i, i + w.outputs, axis=w.axis) for i in range(count)]
        taps = lax.concatenate(shifted, w.axis + 1)
        taps = self.target.strided(taps, 0, w.size, w.dilation, w.axis + 1)
        return lax.collapse(taps, w.axis, w.axis + 2)

    def overlap(self, windows: Array) -> Array:
        if not self._shifts():
            return super().overlap(windows)
        # `overlap_add` has just transposed the user's array. XLA would store that transpose, since
        # every row reads it. Transposing back makes the two cancel, so the rows read the user's
        # array.
        pool, last = self.plan.pool, self.plan.taps_in_order
        order = [*(axis for axis in range(windows.ndim) if axis not in last), *last]
        given = windows.transpose(order)

        def moved(*rows: int) -> Array:
            """One row of every window, at the place that it came from."""
            amounts = [(0, 0, 0)] * windows.ndim
            for w, axis, row in zip(pool.windows, tap_axes(pool.axes), rows, strict=True):
                amounts[axis - 1] = (row, _in_rows(w)[0] - 1 - row, 0)
                amounts[axis] = (-row * w.stride, (row + 1) * w.stride - w.extent, w.dilation - 1)
            placed = lax.pad(given, np.zeros((), given.dtype), [amounts[axis] for axis in order])
            return widened(placed).transpose(np.argsort(order))

        total = added(itertools.starmap(moved, np.ndindex(*(_in_rows(w)[0] for w in pool.windows))))
        for w in pool.windows:
            total = lax.collapse(total, w.axis, w.axis + 2)
        return unspanned(total, pool.windows)


def _in_rows(w: Window) -> tuple[int, Window]:
    """How many rows of a stride a window touches, and the window that fills them."""
    count = ceil_div(w.extent, w.stride)
    return count, w._replace(size=count * w.stride, dilation=1)
