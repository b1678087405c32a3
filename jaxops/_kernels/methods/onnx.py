"""The methods for `portable(target="onnx")`: what jax2onnx turns into ONNX's own nodes.

It swaps the functions of JAX and Flax for its own while it traces, so each is looked up late.
"""

import math
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxops._kernels.core.indexing import full_along, padded
from jaxops._kernels.core.monoids import Monoid, Op, Parts
from jaxops._kernels.methods.axes import Axes
from jaxops._kernels.methods.base import Term
from jaxops._kernels.methods.windows.plain import Windows
from jaxops._kernels.methods.windows.taps import spanned
from jaxops._plan.sizes import ceil_div, known
from jaxops._plan.windows import Window


class OnnxAxes(Axes):
    extremes = Axes._folded_extremes

    def fold(self, monoid: Monoid, term: Term, *arrays: Any) -> Parts:
        if not isinstance(monoid, Op) or monoid is Op.SUM or 0 in self.plan.shape:
            return super().fold(monoid, term, *arrays)
        parts = (full_along(part, self.plan.shape, self.plan.axes) for part in term(*arrays))
        reduce = getattr(jnp, monoid.value)
        return tuple(reduce(part, axis=self.plan.axes, keepdims=True) for part in parts)


class OnnxWindows(Windows):
    def extremes(self, op: Op, x: Array, mask: Array | None) -> Array:
        if not self.is_node(op, x):
            return super().extremes(op, x, mask)
        return self._folded_extremes(op, x, mask)

    def fold(self, monoid: Monoid, term: Term, *arrays: Any) -> Parts:
        parts = self._parts(term, arrays)
        if not isinstance(monoid, Op) or not all(self.is_node(monoid, part) for part in parts):
            return super().fold(monoid, lambda *parts: parts, *parts)
        if monoid is Op.MIN:
            return tuple(-self._pooled(Op.MAX, -part) for part in parts)
        return tuple(self._pooled(monoid, part) for part in parts)

    def is_node(self, op: Op, x: Array) -> bool:
        windows = self.plan.windows
        if op is Op.PROD or not all(known(w.length) and w.length for w in windows):
            return False
        most = 3 if op is Op.SUM or all(w.dilation == 1 for w in windows) else 2
        return jnp.issubdtype(x.dtype, jnp.floating) and 0 < len(windows) <= most

    def _pooled(self, op: Op, x: Array) -> Array:
        if any(w.dilation > 1 for w in self.plan.windows):
            return self._dilated(op, x)
        return self.by_flax(op, x) if op is Op.MAX else self.by_flax(op, x) * self.plan.taps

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
        return y.reshape(*batch, *y.shape[1:-1], *channels).transpose(np.argsort(order).tolist())

    def _dilated(self, op: Op, x: Array) -> Array:
        """Flax has no dilation. ONNX Runtime takes a `reduce_window` max of up to three axes."""
        axes, windows = self.plan.axes, self.plan.windows
        order = [*(axis for axis in range(x.ndim) if axis not in axes), *axes]
        x = self._padded(op, x).transpose(order)
        sizes, strides, dilations = zip(
            (1, 1, 1), *((w.size, w.stride, w.dilation) for w in windows), strict=True
        )
        rows, start = x.reshape(-1, *x.shape[-len(axes) :]), op.identity(x.dtype)
        y = lax.reduce_window(rows, start, op.combine, sizes, strides, "VALID", None, dilations)
        return y.reshape(*x.shape[: -len(axes)], *y.shape[1:]).transpose(np.argsort(order).tolist())

    def _padded(self, op: Op, x: Array) -> Array:
        """The converter silently drops a pool's own explicit padding."""
        windows = self.plan.windows
        if not all(w.lo >= 0 and w.lo + w.length < w.span + w.stride for w in windows):
            return spanned(x, windows, op.identity(x.dtype))
        amounts = {w.axis: (w.lo, max(w.span - w.lo - w.length, 0)) for w in windows}
        return padded(x, op.identity(x.dtype), amounts) if any(map(any, amounts.values())) else x


def _is_same(w: Window) -> bool:
    """Whether the node can pad by itself. ONNX Runtime goes wrong where that would crop."""
    total = w.span - w.length
    return w.outputs == ceil_div(w.length, w.stride) and total >= 0 and w.lo == total // 2
