"""The methods for `portable(target="onnx")`: what jax2onnx turns into ONNX's own nodes.

It swaps Flax's functions for its own while it traces, so those are looked up late.
"""

import functools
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
    scatter,
    split_axis,
    take,
)
from jaxops._kernels.core.monoids import Monoid, Op, Parts, Term
from jaxops._kernels.core.settings import Settings
from jaxops._kernels.core.thresholds import MAX_ADDED_IN_TURN, SYMBOLIC_BLOCK
from jaxops._kernels.methods.axes import Axes
from jaxops._kernels.methods.segments.scatters import XlaSegments, members
from jaxops._kernels.methods.windows import spreading
from jaxops._kernels.methods.windows.plain import Windows
from jaxops._kernels.methods.windows.schedule import Slide, Stage
from jaxops._kernels.methods.windows.taps import spanned
from jaxops._plan.segments import SegmentPlan
from jaxops._plan.sizes import MAX_SIZE, Shape, ceil_div, known
from jaxops._plan.windows import Window


def _with_nan(y: Array, x: Array, largest: Callable[[Array], Array]) -> Array:
    """The extremes `y` of `x`, with the NaN that ONNX Runtime skips. That takes a second node."""
    if not jnp.issubdtype(x.dtype, jnp.floating):
        return y
    return jnp.where(largest((x != x).astype(x.dtype)) > 0, math.nan, y)


class OnnxAxes(Axes):
    extremes = Axes._folded_extremes

    def fold(self, monoid: Monoid, term: Term, *arrays: Any) -> Parts:
        wraps = monoid is Op.PROD and arrays[0].dtype.kind in "iu"  # which ReduceProd does not
        if not isinstance(monoid, Op) or wraps or 0 in self.plan.shape:
            return super().fold(monoid, term, *arrays)
        axes = self.plan.axes
        parts = [full_along(part, self.plan.shape, axes) for part in term(*arrays)]
        if monoid is Op.SUM:
            return tuple(map(self._sum, parts))
        reduce = functools.partial(getattr(jnp, monoid.value), axis=axes, keepdims=True)
        if monoid is Op.PROD:
            return tuple(map(reduce, parts))
        largest = functools.partial(jnp.max, axis=axes, keepdims=True)
        return tuple(_with_nan(reduce(part), part, largest) for part in parts)

    def _sum(self, x: Array) -> Array:
        """ReduceSum adds one by one, so a long sum goes an axis at a time, and each in blocks."""
        axes = self.plan.axes
        if self.plan.most <= MAX_ADDED_IN_TURN or not jnp.issubdtype(x.dtype, jnp.floating):
            return x.sum(axes, x.dtype, keepdims=True)
        for axis in axes:
            # A symbolic length is padded to whole blocks, and may be very short. So it gets small
            # ones, in the four rounds that bring 2 ** 31 elements down to 2 ** 11.
            widths = [MAX_ADDED_IN_TURN] * 2 if known(x.shape[axis]) else [SYMBOLIC_BLOCK] * 4
            for width in widths:
                if not known(length := x.shape[axis]) or length > MAX_ADDED_IN_TURN:
                    count = ceil_div(length, width)
                    blocks = Window(axis, length, width, width, 1, 0, 0, count)
                    x = split_axis(spanned(x, [blocks], 0), axis, count, width).sum(axis + 1)
            x = x.sum(axis, keepdims=True)
        return x


class OnnxSegments(XlaSegments):
    """By sorting, because the threads of ONNX Runtime's scatter race on an id that repeats.

    The converter works along one axis, so the rows of a batch take their ids in turn.
    """

    def _in_one_row(self, function: Callable[..., Parts], parts: Parts, shape: Shape) -> Parts:
        axis, count = self.plan.axis, self.plan.count
        row = flat_positions(self.plan.shape[: axis + 1], range(axis))
        is_member = members(self.plan).reshape(self.plan.ids.shape)
        ids = jnp.where(is_member, self.plan.ids + row * as_index(count), -1).ravel()
        total = math.prod(self.plan.shape[:axis]) * count
        parts = tuple(
            lax.collapse(full_along(x, shape, range(axis + 1)), 0, axis + 1) for x in parts
        )
        trailing = jnp.broadcast_shapes(*(x.shape[1:] for x in parts))
        plan = SegmentPlan((*ids.shape, *trailing), 0, total, ids=ids)
        found = function(OnnxSegments(plan, self.target), parts)
        return tuple(split_axis(y, 0, *shape[:axis], -1) for y in found)

    def add(self, x: Array) -> Array:
        return self.scatter(Op.SUM, x)

    def scatter(self, op: Op, x: Array) -> Array:
        x = full_along(x, self.plan.shape, self.plan.axes)
        if x.dtype == bool:
            return self.merged(op, (x.astype(np.int32),))[0] > 0
        return self.merged(op, (x,))[0]

    def merged(self, monoid: Monoid, parts: Parts) -> Parts:
        if self.plan.axis == 0:
            return super().merged(monoid, parts)
        return self._in_one_row(lambda row, xs: row.merged(monoid, xs), parts, self.plan.shape)

    def sorted_ids(self, ids: Array) -> tuple[Array, Array]:
        """The converter cannot sort a symbolic length. That takes a stable split for each bit."""
        if known(ids.shape[0]):
            return super().sorted_ids(ids)
        order = places = positions(ids.shape[0])
        for bit in range((self.plan.count if known(self.plan.count) else MAX_SIZE).bit_length()):
            is_set = lax.rem(lax.div(ids, np.int32(1 << bit)), np.int32(2))
            so_far = lax.cumsum(is_set)
            first_set = as_index(ids.shape[0]) - is_set.sum(dtype=np.int32)
            targets = jnp.where(is_set > 0, first_set + so_far - 1, places - so_far)
            sources = scatter(Op.MAX, places, targets, ids.shape[0])
            ids, order = take(ids, sources, 0), take(order, sources, 0)
        return ids, order

    def spread(self, monoid: Monoid, parts: Parts) -> Parts:
        if self.plan.axis == 0 or not isinstance(monoid, Op):
            return super().spread(monoid, parts)
        shape = self.plan.pooled_shape
        return self._in_one_row(lambda row, ys: row.spread(monoid, ys), parts, shape)


class OnnxWindows(Windows):
    def shifts(self, stage: Stage, slide: Slide) -> bool:
        return known(slide.length)

    def spread_stage(self, monoid: Monoid, stage: Stage, parts: Parts, term: Term) -> Parts:
        if known(*(slide.length for slide in stage)):
            return super().spread_stage(monoid, stage, parts, term)
        return spreading.spread(self.target, monoid, stage, parts, term)

    def extremes(self, op: Op, x: Array, mask: Array | None) -> Array:
        if not self.is_node(op, x):
            return super().extremes(op, x, mask)
        return self._folded_extremes(op, x, mask)

    def sum(self, x: Array, mask: Array | None, divisor: Array | None) -> Array:
        """Only a mean becomes an AveragePool.

        A sum that was divided and multiplied again would be rounded, and a count must stay whole.
        """
        if divisor is None or not self.is_node(Op.SUM, x) or self._needs_lax():
            return super().sum(x, mask, divisor)
        y = self.by_flax(Op.SUM, Op.SUM.masked(widened(x), mask))
        is_full = mask is None and self.plan.stays_inside
        return y if is_full else y * self.plan.taps / divisor.astype(y.dtype)

    def fold(self, monoid: Monoid, term: Term, *arrays: Any) -> Parts:
        parts = self._parts(monoid, term, arrays)
        if not isinstance(monoid, Op) or not all(self.is_node(monoid, part) for part in parts):
            return super().fold(monoid, lambda *parts: parts, *parts)
        if monoid is Op.SUM:
            return tuple(self._by_lax(Op.SUM, part) for part in parts)
        pool = functools.partial(self._by_lax if self._needs_lax() else self.by_flax, Op.MAX)
        # MaxPool gives the least finite float for a window that is all -inf. So the input is halved
        # and the result doubled, which turns only that number into -inf. A min is a negated max.
        half = 0.5 if monoid is Op.MAX else -0.5
        return tuple(_with_nan(pool(part * half) * (1 / half), part, pool) for part in parts)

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
