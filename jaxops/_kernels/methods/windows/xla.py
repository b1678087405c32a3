"""Window pools as `reduce_window`, which every platform has and the accelerators rely on."""

import math
from typing import Any

import jax.numpy as jnp
from jax import Array, lax

from jaxops._kernels.core.monoids import Monoid, Op, Parts, Term
from jaxops._kernels.core.thresholds import MAX_CUSTOM_READS
from jaxops._kernels.methods.windows.plain import Windows
from jaxops._kernels.methods.windows.schedule import trimmed
from jaxops._plan.sizes import resized
from jaxops._plan.windows import Window


class XlaWindows(Windows):
    """Folding and spreading by `reduce_window`, which GPU and TPU share."""

    def _per_axis(self, entries: list[Any], otherwise: Any) -> tuple[Any, ...]:
        pooled = dict(zip(self.plan.axes, entries, strict=True))
        return resized((otherwise,) * len(self.plan.shape), pooled)

    def _windows(self) -> list[Window]:
        return [trimmed(window) for window in self.plan.windows]

    def takes(self, monoid: Monoid) -> bool:
        """Whether `reduce_window` suits this monoid and plan."""
        if monoid.holds_arrays or any(w.length == 0 for w in self.plan.windows):
            return False
        return isinstance(monoid, Op) or self._reads() <= MAX_CUSTOM_READS

    def takes_back(self, monoid: Monoid) -> bool:
        """Whether it also suits spreading."""
        return self.takes(monoid) and self._fits_shards()

    def _fits_shards(self) -> bool:
        """Whether the windows are short beside a shard.

        Spreading sets the outputs a stride apart. If its window then reaches past the next shard,
        XLA's partitioner gives wrong values.
        """
        return self.target.shards == 1 or all(
            w.stride == 1
            or 2 * (w.extent + w.stride + max(w.lo, w.hi)) * self.target.shards <= w.length
            for w in self.plan.windows
        )

    def _reads(self) -> float:
        return math.prod(w.size / w.stride for w in self._windows())

    def _reduce_window(
        self, monoid: Monoid, parts: Parts, strides: Any, padding: Any, spacing: Any
    ) -> Parts:
        geometry = (
            self._per_axis([w.size for w in self._windows()], 1),
            self._per_axis(strides, 1),
            self._per_axis(padding, (0, 0)),
            self._per_axis(spacing, 1),
            self._per_axis([w.dilation for w in self._windows()], 1),
        )
        if isinstance(monoid, Op):

            def reduce(op: Op, x: Array) -> Array:
                return lax.reduce_window(x, op.identity(x.dtype), op.combine, *geometry)

            return tuple(self.by_builtin(reduce, monoid, part) for part in parts)
        blank = monoid.blank(parts)
        parts = tuple(jnp.broadcast_arrays(*parts))
        return lax.reduce_window(parts, blank, lambda *pair: monoid.merge(pair), *geometry)

    def _padding(self) -> list[tuple[int, int]]:
        """Amounts that give exactly the plan's outputs. They crop only where that needs it."""

        def hi(w: Window) -> int:
            least = w.span - w.lo - w.length
            return min(max(least, 0), least + w.stride - 1)

        return [(w.lo, hi(w)) for w in self._windows()]

    def fold(self, monoid: Monoid, term: Term, *arrays: Any) -> Parts:
        if not self.takes(monoid):
            return super().fold(monoid, term, *arrays)
        strides, parts = [w.stride for w in self._windows()], self._parts(monoid, term, arrays)
        return self._reduce_window(monoid, parts, strides, self._padding(), [1] * len(strides))

    def spread(self, monoid: Monoid, parts: Parts) -> Parts:
        """The same windows at stride 1, over the outputs set a stride apart."""
        if not self.takes_back(monoid):
            return super().spread(monoid, parts)
        windows = self._windows()
        padding = [(w.extent - 1 - w.lo, w.lo + w.length - 1 - w.span + w.extent) for w in windows]
        spacing, parts = [w.stride for w in windows], self.target.with_own_fills(monoid, parts)
        return self._reduce_window(monoid, parts, [1] * len(windows), padding, spacing)

    def extremes(self, op: Op, x: Array, mask: Array | None) -> Array:
        return self.reduce(op, op.masked, x, mask)
