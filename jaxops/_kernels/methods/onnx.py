"""The methods for `portable(target="onnx")`: what jax2onnx turns into ONNX's own nodes.

It swaps the functions of JAX and Flax for its own while it traces, so each is looked up late.
"""

import math
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxops._kernels.core.indexing import full_along
from jaxops._kernels.core.monoids import Monoid, Op, Parts
from jaxops._kernels.methods.axes import Axes
from jaxops._kernels.methods.base import Term
from jaxops._kernels.methods.windows.plain import Windows
from jaxops._kernels.methods.windows.taps import spanned
from jaxops._plan.sizes import known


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
        if not self._is_node(op, x):
            return super().extremes(op, x, mask)
        return self._folded_extremes(op, x, mask)

    def fold(self, monoid: Monoid, term: Term, *arrays: Any) -> Parts:
        parts = self._parts(term, arrays)
        if not isinstance(monoid, Op) or not all(self._is_node(monoid, part) for part in parts):
            return super().fold(monoid, lambda *parts: parts, *parts)
        if monoid is Op.MIN:
            return tuple(-self._pooled(Op.MAX, -part) for part in parts)
        return tuple(self._pooled(monoid, part) for part in parts)

    def _is_node(self, op: Op, x: Array) -> bool:
        is_plain = all(w.dilation == 1 and known(w.length) and w.length for w in self.plan.windows)
        is_float = jnp.issubdtype(x.dtype, jnp.floating)
        return op is not Op.PROD and is_float and is_plain and len(self.plan.windows) <= 2

    def _pooled(self, op: Op, x: Array) -> Array:
        import flax.linen as nn  # only this target needs Flax

        # The converter drops explicit padding, and wants one batch axis and channels last.
        x, axes = spanned(x, self.plan.windows, op.identity(x.dtype)), self.plan.axes
        others = [axis for axis in range(x.ndim) if axis not in axes]
        order = [*others[:1], *axes, *others[1:]]
        moved = x.transpose(order)
        batch, lengths = moved.shape[: len(others[:1])], [x.shape[axis] for axis in axes]
        channels = moved.shape[len(batch) + len(axes) :]
        y = (nn.max_pool if op is Op.MAX else nn.avg_pool)(
            moved.reshape(math.prod(batch), *lengths, math.prod(channels)),
            window_shape=tuple(w.size for w in self.plan.windows),
            strides=tuple(w.stride for w in self.plan.windows),
            padding="VALID",
        )
        y = y.reshape(*batch, *y.shape[1:-1], *channels).transpose(np.argsort(order).tolist())
        return y if op is Op.MAX else y * self.plan.taps
