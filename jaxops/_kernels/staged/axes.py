"""Reductions on CPU.

There an elementwise loop is faster than a reduction, and takes its producers in without storing
them. So the axis is cut into slabs, which are merged element by element, and XLA reduces only what
is left.
"""

import math
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxops._kernels.algebra import Monoid, Op, Parts, blanked, ignores_repeats
from jaxops._kernels.indexing import along, full_along, positions
from jaxops._kernels.portable.axes import Axes
from jaxops._kernels.portable.base import Term
from jaxops._kernels.portable.schedule import VECTOR_WIDTH
from jaxops._plan.sizes import Shape, ceil_div, known, known_product

# How many slabs one pass merges. Fewer leave more to reduce, and more measure no faster.
SLABS = 8


class StagedAxes(Axes):
    extremes = Axes._folded_extremes

    def fold(self, monoid: Monoid, term: Term, *arrays: Any) -> Parts:
        axis = _slab_axis(arrays[0].shape, self.plan.axes)
        if axis is None:
            return self._finish(monoid, term, *arrays)
        parts = _merge_slabs(monoid, axis, term, arrays)
        parts = tuple(self.store(full_along(p, parts[0].shape, self.plan.axes)) for p in parts)
        # XLA reduces with a library routine for an `Op`, and one element at a time for the rest.
        finish = self._finish if isinstance(monoid, Op) else self.fold
        return finish(monoid, lambda *parts: parts, *parts)

    def _finish(self, monoid: Monoid, term: Term, *arrays: Any) -> Parts:
        reduced = self.xla_reduce(monoid, term, *arrays)
        if monoid not in (Op.MAX, Op.MIN) or not jnp.issubdtype(reduced[0].dtype, jnp.floating):
            return reduced
        # On JAX 0.10, that routine drops NaN from 4096 elements up.
        has_nan = jnp.isnan(*term(*arrays)).any(self.plan.axes, keepdims=True)
        return (jnp.where(has_nan, math.nan, *reduced),)


def _merge_slabs(monoid: Monoid, axis: int, term: Term, arrays: Sequence[Any]) -> Parts:
    length, rank = arrays[0].shape[axis], arrays[0].ndim
    width = ceil_div(length, SLABS)

    def slab(wanted: int) -> Parts:
        start = min(wanted, length - width)  # the last steps back, to end with the axis

        def cut(a: Array) -> Array:
            return a if a.shape[axis] == 1 else lax.slice_in_dim(a, start, start + width, axis=axis)

        parts = term(*jax.tree.map(cut, arrays))
        if start == wanted or ignores_repeats(monoid):
            return parts
        return blanked(monoid, parts, along(positions(width) >= wanted - start, axis, rank))

    return monoid.merge([slab(start) for start in range(0, length, width)])


def _slab_axis(shape: Shape, axes: Sequence[int]) -> int | None:
    """The outermost of `axes` worth cutting into slabs: each must still fill vectors."""
    for axis in axes:
        if known(shape[axis]) and shape[axis] >= 2:
            run = ceil_div(shape[axis], SLABS) * known_product(shape[axis + 1 :])
            if run >= VECTOR_WIDTH:
                return axis
    return None
