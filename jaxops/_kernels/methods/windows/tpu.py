"""Window pools on TPU: `reduce_window` and `select_and_scatter`."""

from typing import Any

import jax
from jax import Array, lax

from jaxops._kernels.core.dtypes import widened
from jaxops._kernels.core.monoids import Monoid, Op
from jaxops._kernels.core.settings import ANY_SHARDS
from jaxops._kernels.core.thresholds import MAX_TPU_READS
from jaxops._kernels.methods.base import Operand, Winners
from jaxops._kernels.methods.windows.xla import XlaWindows


class TpuWindows(XlaWindows):
    def takes(self, monoid: Monoid) -> bool:
        return super().takes(monoid) and self._reads() <= MAX_TPU_READS

    def arg_extremes(self, op: Op, x: Array, mask: Array | None) -> tuple[Array, Winners]:
        # The values come from `reduce_window`. Unless the indices are wanted, nothing reads the
        # winners, and XLA drops the slices that find them.
        return self.extremes(op, x, mask), super().arg_extremes(op, x, mask)[1]

    def scatter_winners(self, op: Op, winners: Winners, g: Array, operand: Operand | None) -> Array:
        windows, padding = self._windows(), self._padding()
        # select_and_scatter has no dilation or cropping, and has nothing to select in a window
        # of padding alone. It finds the winners again, and a masked element could pass for one.
        if (
            operand is None
            or operand.mask is not None
            or not (self.takes(op) if self.target.shards == ANY_SHARDS else self.takes_back(op))
            or any(w.dilation > 1 for w in windows)
            or any(min(p) < 0 or max(p) >= w.size for w, p in zip(windows, padding, strict=True))
        ):
            return super().scatter_winners(op, winners, g, operand)
        geometry = {
            "window_dimensions": self._per_axis([w.size for w in windows], 1),
            "window_strides": self._per_axis([w.stride for w in windows], 1),
            "padding": self._per_axis(padding, (0, 0)),
        }
        # It adds in the dtype of its operands, and an element may win many windows.
        x, g = map(widened, (operand.x, g)) if self.plan.overlaps else (operand.x, g)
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
        x, g = (a if b else lax.broadcast(a, [size]) for a, b in zip((x, g), batched, strict=True))
        wider = {k: ((0, 0) if k == "padding" else 1, *v) for k, v in geometry.items()}
        return _select_and_scatter(op, wider, x, g), True

    return scatter(x, g)
