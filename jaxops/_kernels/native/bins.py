"""Adaptive pooling on TPU, where every gather is a pass over memory."""

import itertools
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax

from jaxops._kernels.algebra import Monoid, Op, Parts
from jaxops._kernels.native.axes import NativeAxes
from jaxops._kernels.portable.base import Term
from jaxops._kernels.portable.bins import Bins, own_parts
from jaxops._kernels.storage import Storage
from jaxops._plan.reductions import ReducePlan
from jaxops._plan.sizes import ceil_div

# Up to this many bins get a slice each. With more, the program compiles too slowly.
MAX_SLICES = 32


class NativeBins(Bins):
    reduction = NativeAxes
    extremes = Bins._folded_extremes

    def fold(self, monoid: Monoid, term: Term, *arrays: Any) -> Parts:
        axes, shape = self.resized_axes(), self.plan.output_shape
        if not axes or not self._slices(monoid, arrays[0].shape[axes[0]], shape[axes[0]]):
            return super().fold(monoid, term, *arrays)
        # Each slice takes the term by itself. Shared, its result would be stored.
        parts = _by_slices(monoid, axes[0], shape[axes[0]], term, arrays)
        return self._resize(monoid, parts, axes[1:], shape)

    def _slices(self, monoid: Monoid, length: int, count: int) -> bool:
        return isinstance(monoid, Op) and min(length, count) <= MAX_SLICES

    def fold_axis(
        self,
        monoid: Monoid,
        axis: int,
        count: int,
        inputs: Parts,
        term: Callable[..., Parts] = own_parts,
    ) -> Parts:
        if term is not own_parts or not self._slices(monoid, inputs[0].shape[axis], count):
            return super().fold_axis(monoid, axis, count, inputs, term)
        return _by_slices(monoid, axis, count, lambda *parts: parts, inputs)


def _by_slices(monoid: Monoid, axis: int, count: int, term: Term, arrays: Sequence[Any]) -> Parts:
    """Each run of equal bins reduces its slice once."""
    length, firsts = arrays[0].shape[axis], set(range(min(count, MAX_SLICES)))
    if count > length:  # a run ends only beside the edge of an element
        firsts = {j * count // length + step for j in range(length) for step in (0, 1)}

    def run(first: int, stop: int) -> Parts:
        lo, hi = first * length // count, ceil_div((first + 1) * length, count)
        pieces = jax.tree.map(lambda x: lax.slice_in_dim(x, lo, hi, axis=axis), arrays)
        reduction = NativeAxes(ReducePlan(pieces[0].shape, (axis,)), Storage())
        return tuple(
            jnp.repeat(y, stop - first, axis) for y in reduction.fold(monoid, term, *pieces)
        )

    runs = itertools.starmap(run, itertools.pairwise(sorted(firsts | {count})))
    return tuple(lax.concatenate(part, axis) for part in zip(*runs, strict=True))
