"""Adaptive pooling on GPU. When every axis shrinks, each way is one kernel."""

from typing import Any

from jaxops._kernels.algebra import Monoid, Parts, blanked
from jaxops._kernels.indexing import positions, split_axis, take
from jaxops._kernels.native.axes import NativeAxes
from jaxops._kernels.portable.base import Term
from jaxops._kernels.portable.bins import Bins, bin_edges, widest_bin
from jaxops._kernels.storage import Storage
from jaxops._plan.reductions import ReducePlan
from jaxops._plan.sizes import resized


class FusedBins(Bins):
    reduction = NativeAxes
    extremes = Bins._folded_extremes

    def _shrinks(self) -> bool:
        return all(self.plan.output_shape[a] <= self.plan.shape[a] for a in self.plan.axes)

    def fold(self, monoid: Monoid, term: Term, *arrays: Any) -> Parts:
        if not self._shrinks():
            return super().fold(monoid, term, *arrays)
        parts, axes = term(*arrays), sorted(self.resized_axes())
        for axis in reversed(axes):  # each bin's elements go on a new axis behind its own
            length, count = self.plan.shape[axis], self.plan.output_shape[axis]
            starts, stops = bin_edges(length, count)
            at = starts[:, None] + positions(widest_bin(length, count))[None]
            parts = tuple(split_axis(take(x, at.ravel(), axis), axis, *at.shape) for x in parts)
            layout = resized((1,) * parts[0].ndim, dict(enumerate(at.shape, axis)))
            parts = blanked(monoid, parts, (at < stops[:, None]).reshape(layout))
        new_axes = tuple(axis + number for number, axis in enumerate(axes, 1))
        reduction = NativeAxes(ReducePlan(parts[0].shape, new_axes), self.store)
        return tuple(y.squeeze(new_axes) for y in reduction.fold(monoid, lambda *p: p, *parts))

    def spread(self, monoid: Monoid, parts: Parts) -> Parts:
        if not self._shrinks():
            return super().spread(monoid, parts)
        return Bins(self.plan, Storage()).spread(monoid, parts)  # two bins an axis, at most
