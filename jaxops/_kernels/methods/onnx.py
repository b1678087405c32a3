"""The methods for `portable(target="onnx")`: what jax2onnx turns into ONNX's own nodes.

It swaps Flax's functions for its own while it traces, so those are looked up late.
"""

import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxops._kernels.core.dtypes import widened
from jaxops._kernels.core.indexing import (
    as_index,
    flat_positions,
    full_along,
    padded,
    positions,
    split_axis,
    take,
)
from jaxops._kernels.core.monoids import Monoid, Op, Parts, Term
from jaxops._kernels.core.settings import Settings
from jaxops._kernels.methods.axes import Axes
from jaxops._kernels.methods.segments import XlaSegments, members
from jaxops._kernels.methods.windows import spreading
from jaxops._kernels.methods.windows.plain import Windows
from jaxops._kernels.methods.windows.schedule import Slide, Stage
from jaxops._kernels.methods.windows.taps import spanned
from jaxops._plan.segments import SegmentPlan
from jaxops._plan.sizes import Shape, ceil_div, known
from jaxops._plan.windows import Window


class OnnxAxes(Axes):
    extremes = Axes._folded_extremes

    def fold(self, monoid: Monoid, term: Term, *arrays: Any) -> Parts:
        wraps = monoid is Op.PROD and arrays[0].dtype.kind in "iu"  # which ReduceProd does not
        if not isinstance(monoid, Op) or monoid is Op.SUM or wraps or 0 in self.plan.shape:
            return super().fold(monoid, term, *arrays)
        parts = (full_along(part, self.plan.shape, self.plan.axes) for part in term(*arrays))
        reduce = getattr(jnp, monoid.value)
        return tuple(reduce(part, axis=self.plan.axes, keepdims=True) for part in parts)


class OnnxSegments(XlaSegments):
    """The converter scatters along one axis, so the rows of a batch take their ids in turn."""

    def _in_one_row(self, function: Callable[..., Any], x: Array, shape: Shape) -> Array:
        axis, count = self.plan.axis, self.plan.count
        row = flat_positions(self.plan.shape[: axis + 1], range(axis))
        is_member = members(self.plan).reshape(self.plan.ids.shape)
        ids = jnp.where(is_member, self.plan.ids + row * as_index(count), -1).ravel()
        total = math.prod(self.plan.shape[:axis]) * count
        x = lax.collapse(full_along(x, shape, range(axis + 1)), 0, axis + 1)
        plan = SegmentPlan((*ids.shape, *x.shape[1:]), 0, total, ids=ids)
        return split_axis(function(XlaSegments(plan, self.barrier), x), 0, *shape[:axis], -1)

    def scatter(self, op: Op, x: Array) -> Array:
        if self.plan.axis == 0:
            return super().scatter(op, x)
        return self._in_one_row(lambda row, x: row.scatter(op, x), x, self.plan.shape)

    def spread(self, monoid: Monoid, parts: Parts) -> Parts:
        if self.plan.axis == 0 or not isinstance(monoid, Op):
            return super().spread(monoid, parts)
        spread = lambda row, y: row.spread(monoid, (y,))[0]  # noqa: E731
        return tuple(self._in_one_row(spread, y, self.plan.pooled_shape) for y in parts)


class OnnxWindows(Windows):
    def shifts(self, stage: Stage, slide: Slide) -> bool:
        return known(slide.length)

    def spread_stage(self, monoid: Monoid, stage: Stage, parts: Parts, term: Term) -> Parts:
        if known(*(slide.length for slide in stage)):
            return super().spread_stage(monoid, stage, parts, term)
        return spreading.spread(self.barrier, monoid, stage, parts, term)

    def extremes(self, op: Op, x: Array, mask: Array | None) -> Array:
        if not self.is_node(op, x):
            return super().extremes(op, x, mask)
        return self._folded_extremes(op, x, mask)

    def sum(self, x: Array, mask: Array | None, divisor: Array | None) -> Array:
        """AveragePool rounds, so it takes only means. A sum may be compared with a whole number."""
        if divisor is None or not self.is_node(Op.SUM, x) or self._needs_lax():
            return super().sum(x, mask, divisor)
        y = self.by_flax(Op.SUM, Op.SUM.masked(widened(x), mask))
        is_full = mask is None and self.plan.stays_inside
        return y if is_full else y * self.plan.taps / divisor.astype(y.dtype)

    def fold(self, monoid: Monoid, term: Term, *arrays: Any) -> Parts:
        parts = self._parts(term, arrays)
        if not isinstance(monoid, Op) or not all(self.is_node(monoid, part) for part in parts):
            return super().fold(monoid, lambda *parts: parts, *parts)
        if monoid is Op.SUM:
            return tuple(self._by_lax(Op.SUM, part) for part in parts)
        # MaxPool starts from the least finite number. Doubled, that alone overflows to -inf.
        half, pool = (
            0.5 if monoid is Op.MAX else -0.5,
            self._by_lax if self._needs_lax() else self.by_flax,
        )
        return tuple(pool(Op.MAX, part * half) * (1 / half) for part in parts)

    def is_node(self, op: Op, x: Array) -> bool:
        windows, is_double = self.plan.windows, Settings.current().x64
        if op is Op.PROD or (op is Op.SUM and is_double) or any(w.length == 0 for w in windows):
            return False
        most = 2 if op is not Op.SUM and self._needs_lax() else 3
        return jnp.issubdtype(x.dtype, jnp.floating) and 0 < len(windows) <= most

    def _needs_lax(self) -> bool:
        """Flax has no dilation, and the converter mistakes the symbolic lengths of its results."""
        return any(w.dilation > 1 or not known(w.length) for w in self.plan.windows)

    def by_flax(self, op: Op, x: Array) -> Array:
        """The max or the mean of each window. Flax wants one batch axis, and channels last."""
        import flax.linen as nn  # only this target needs Flax

        axes, windows = self.plan.axes, self.plan.windows
        is_same = op is Op.MAX and all(map(_is_same, windows))
        others = [axis for axis in range(x.ndim) if axis not in axes]
        order = [*others[:1], *axes, *others[1:]]
        x = (x if is_same else self._padded(op, x)).transpose(order)
        first = len(others[:1])
        batch, channels = x.shape[:first], x.shape[first + len(axes) :]
        y = (nn.max_pool if op is Op.MAX else nn.avg_pool)(
            x.reshape(math.prod(batch), *x.shape[first : first + len(axes)], math.prod(channels)),
            window_shape=tuple(w.size for w in windows),
            strides=tuple(w.stride for w in windows),
            padding="SAME" if is_same else "VALID",
        )
        return self._in_order(y.reshape(*batch, *y.shape[1:-1], *channels), order)

    def _by_lax(self, op: Op, x: Array) -> Array:
        """ONNX Runtime takes a `reduce_window` max of up to three axes, the rows included."""
        axes, windows = self.plan.axes, self.plan.windows
        order = [*(axis for axis in range(x.ndim) if axis not in axes), *axes]
        x = self._padded(op, x).transpose(order)
        sizes, strides, dilations = zip(
            (1, 1, 1), *((w.size, w.stride, w.dilation) for w in windows), strict=True
        )
        rows, start = x.reshape(-1, *x.shape[-len(axes) :]), op.identity(x.dtype)
        y = lax.reduce_window(rows, start, op.combine, sizes, strides, "VALID", None, dilations)
        return self._in_order(y.reshape(*x.shape[: -len(axes)], *y.shape[1:]), order)

    def _padded(self, op: Op, x: Array) -> Array:
        """The converter silently drops a pool's own explicit padding."""
        amounts = {w.axis: _amounts(w) for w in self.plan.windows}
        x = spanned(x, [w for w in self.plan.windows if not amounts[w.axis]], op.identity(x.dtype))
        wanted = {axis: pair for axis, pair in amounts.items() if pair and any(pair)}
        return padded(x, op.identity(x.dtype), wanted) if wanted else x

    def _in_order(self, y: Array, order: list[int]) -> Array:
        """The node's result, with the plan's own expressions for its symbolic lengths."""
        y = y.transpose(np.argsort(order).tolist())
        for w in self.plan.windows:
            if (length := y.shape[w.axis]) == w.outputs:
                continue
            if jax.core.max_dim(length, 1) != length:  # a gather needs to know that it has one
                y = padded(y, 0, {w.axis: (0, 1)})
            y = take(y, positions(w.outputs), w.axis)
        return y


def _amounts(w: Window) -> tuple[int, int] | None:
    """The padding that gives a node the plan's windows, if that is fixed and crops nothing."""
    if known(w.length):
        fits = w.lo >= 0 and w.lo + w.length < w.span + w.stride
        return (w.lo, max(w.span - w.lo - w.length, 0)) if fits else None
    for hi in range(w.hi + w.stride) if known(w.lo, w.hi) else ():
        outputs = (w.length + (w.lo + hi - w.extent + w.stride)) // w.stride
        if jax.core.max_dim(outputs, 1) == w.outputs:
            return w.lo, hi
    return None


def _is_same(w: Window) -> bool:
    """Whether the node can pad by itself. ONNX Runtime goes wrong where that would crop."""
    total = w.span - w.length
    return w.outputs == ceil_div(w.length, w.stride) and total >= 0 and w.lo == total // 2
