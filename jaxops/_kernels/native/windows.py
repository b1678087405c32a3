"""Window pools as `reduce_window` and `select_and_scatter`."""

import math
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxops._kernels.algebra import Monoid, Op, Parts
from jaxops._kernels.portable.base import Term, Winners
from jaxops._kernels.portable.schedule import trimmed
from jaxops._kernels.portable.windows import Windows
from jaxops._plan.sizes import resized
from jaxops._plan.windows import Window

# A reduce_window reads every tap for every output. With a costly reducer and more taps than
# this for each element, stages are less work.
MAX_CUSTOM_READS = 32
# The TPU compiler unrolls a window. Past this many reads it takes many minutes, and stages seconds.
MAX_TPU_READS = 256


class XlaWindows(Windows):
    """Folding and spreading by `reduce_window`, which GPU and TPU share."""

    def _per_axis(self, entries: list[Any], otherwise: Any) -> tuple[Any, ...]:
        return resized(
            (otherwise,) * len(self.plan.shape), dict(zip(self.plan.axes, entries, strict=True))
        )

    def _windows(self) -> list[Window]:
        return [trimmed(window) for window in self.plan.windows]

    def takes(self, monoid: Monoid) -> bool:
        """Whether `reduce_window` suits this monoid and plan."""
        if any(w.length == 0 for w in self.plan.windows):
            return False
        return isinstance(monoid, Op) or self._reads() <= MAX_CUSTOM_READS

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
        blank = monoid.blank(parts)
        if isinstance(monoid, Op):
            pairs = zip(parts, blank, strict=True)
            return tuple(lax.reduce_window(x, b, monoid.combine, *geometry) for x, b in pairs)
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
        strides, parts = [w.stride for w in self._windows()], self._parts(term, arrays)
        return self._reduce_window(monoid, parts, strides, self._padding(), [1] * len(strides))

    def spread(self, monoid: Monoid, parts: Parts) -> Parts:
        """The same windows at stride 1, over the outputs set a stride apart."""
        if not self.takes(monoid):
            return super().spread(monoid, parts)
        windows = self._windows()
        padding = [(w.extent - 1 - w.lo, w.lo + w.length - 1 - w.span + w.extent) for w in windows]
        return self._reduce_window(
            monoid, parts, [1] * len(windows), padding, [w.stride for w in windows]
        )

    def extremes(self, op: Op, x: Array, mask: Array | None) -> Array:
        return self.reduce(op, op.masked, x, mask)


class NativeWindows(XlaWindows):
    def takes(self, monoid: Monoid) -> bool:
        return super().takes(monoid) and self._reads() <= MAX_TPU_READS

    def contest(self, op: Op, x: Array, mask: Array | None) -> tuple[Array, Winners]:
        # XLA drops the record, and the slices that make it, unless something reads it.
        return self.extremes(op, x, mask), super().contest(op, x, mask)[1]

    def route(self, op: Op, winners: Winners, g: Array, x: Array | None) -> Array:
        windows, padding = self._windows(), self._padding()
        # select_and_scatter has no dilation or cropping, and has nothing to select in a window
        # of padding alone.
        if (
            x is None
            or not self.takes(op)
            or any(w.dilation > 1 for w in windows)
            or any(min(p) < 0 or max(p) >= w.size for w, p in zip(windows, padding, strict=True))
        ):
            return super().route(op, winners, g, x)
        geometry = {
            "window_dimensions": self._per_axis([w.size for w in windows], 1),
            "window_strides": self._per_axis([w.stride for w in windows], 1),
            "padding": self._per_axis(padding, (0, 0)),
        }
        return _select_and_scatter(op, geometry, x, g)


def _select_and_scatter(op: Op, geometry: dict[str, Any], x: Array, g: Array) -> Array:
    @jax.custom_batching.custom_vmap
    def scatter(x: Array, g: Array) -> Array:
        zero = lax.full_like(g, 0, shape=())
        holds = lax.ge if op is Op.MAX else lax.le
        select = jax.make_jaxpr(lambda held, new: holds(held, new) | (held != held))(zero, zero)
        add = jax.make_jaxpr(lax.add)(zero, zero)
        reducers = {"select_jaxpr": select.jaxpr, "scatter_jaxpr": add.jaxpr}
        return lax.select_and_scatter_p.bind(
            x, g, zero, select_consts=(), scatter_consts=(), **reducers, **geometry
        )

    @scatter.def_vmap
    def _(size: int, batched: Any, x: Array, g: Array) -> tuple[Array, bool]:
        # A routine maps all of its arrays, so both have the new axis.
        wider = {k: ((0, 0) if k == "padding" else 1, *v) for k, v in geometry.items()}
        return _select_and_scatter(op, wider, x, g), True

    return scatter(x, g)
