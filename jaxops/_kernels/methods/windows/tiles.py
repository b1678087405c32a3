"""Windows that tile their input: a reshape, and a reduction over the axes that it makes."""

import functools
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxops._kernels.core.indexing import along, full_along, pad_axis, positions
from jaxops._kernels.core.monoids import Monoid, Op, Parts, Term
from jaxops._kernels.methods.axes import Axes, CpuAxes, XlaAxes
from jaxops._kernels.methods.base import Operand, Reducer, Winners
from jaxops._kernels.methods.windows.cpu import CpuWindows
from jaxops._kernels.methods.windows.gpu import GpuWindows
from jaxops._kernels.methods.windows.plain import Windows
from jaxops._kernels.methods.windows.taps import spanned
from jaxops._plan.layout.patches import PatchPlan
from jaxops._plan.reductions import ReducePlan
from jaxops._plan.sizes import interleaved, tap_axes


class Tiles(Windows):
    reduction: type[Axes] = XlaAxes

    @functools.cached_property
    def over_taps(self) -> Axes:
        shape = PatchPlan(self.plan, ()).pooled_shape
        return self.reduction(ReducePlan(shape, tap_axes(self.plan.axes)), self.target)

    def split(self, x: Array) -> Array:
        """An array of elements, with each pooled axis as an axis of tiles and an axis of taps."""
        full = [w for w in self.plan.windows if x.shape[w.axis] > 1 or w.length == 1]
        lengths = dict.fromkeys(self.plan.axes, (1, 1)) | {
            w.axis: (w.outputs, w.size) for w in full
        }
        return spanned(x, full, 0).reshape(interleaved(x.shape, lengths))

    def _joined(self, x: Array, fill: Any) -> Array:
        """The way back, with `fill` for the elements that are past the last tile."""
        x = full_along(x, self.over_taps.plan.shape, self.over_taps.plan.axes)
        for w in self.plan.windows:
            x = lax.collapse(full_along(x, (w.outputs,) * x.ndim, [w.axis]), w.axis, w.axis + 2)
            x = pad_axis(x, fill, 0, w.length - w.span, w.axis) if w.length > w.span else x
        return x

    def _per_tile(self, parts: Parts) -> Parts:
        return tuple(lax.expand_dims(y, self.over_taps.plan.axes) for y in parts)

    def per_output(self, parts: Parts) -> Parts:
        return tuple(y.squeeze(self.over_taps.plan.axes) for y in parts)

    def fold(self, monoid: Monoid, term: Term, *arrays: Any) -> Parts:
        return self.per_output(self.over_taps.fold(monoid, term, *jax.tree.map(self.split, arrays)))

    fold_for_one_result = Reducer.fold_for_one_result  # tiles take no stages

    def spread(self, monoid: Monoid, parts: Parts) -> Parts:
        return tuple(map(self._joined, self._per_tile(parts), monoid.blank(parts)))

    def extremes(self, op: Op, x: Array, mask: Array | None) -> Array:
        y = self.over_taps.extremes(op, *jax.tree.map(self.split, (x, mask)))
        return y.squeeze(self.over_taps.plan.axes)

    def arg_extremes(self, op: Op, x: Array, mask: Array | None) -> tuple[Array, Winners]:
        y, winners = self.over_taps.arg_extremes(op, *jax.tree.map(self.split, (x, mask)))
        y, tap = self.per_output((y, *winners))
        _, *unused = self.winner_types()
        return y, (tap, *(lax.full_like(x, 0, spec.dtype, spec.shape) for spec in unused))

    def indices(self, winners: Winners) -> Array:
        tap, flat, step = winners[0], jnp.zeros_like(winners[0]), 1
        for w in reversed(self.plan.windows):
            start = along(positions(w.outputs) * w.size, w.axis, tap.ndim)
            flat, tap, step = flat + (start + tap % w.size) * step, tap // w.size, step * w.length
        return jnp.where(winners[0] < 0, np.int32(-1), flat)

    def gather_winners(self, winners: Winners, x: Array) -> Array:
        y = self.over_taps.gather_winners(self._per_tile(winners[:1]), self.split(x))
        return y.squeeze(self.over_taps.plan.axes)

    def scatter_winners(self, op: Op, winners: Winners, g: Array, operand: Operand | None) -> Array:
        tap, g = self._per_tile((winners[0], g))
        return self._joined(self.over_taps.scatter_winners(op, (tap,), g, None), 0)


class GpuTiles(Tiles, GpuWindows):
    pass


class CpuTiles(Tiles, CpuWindows):
    reduction = CpuAxes
