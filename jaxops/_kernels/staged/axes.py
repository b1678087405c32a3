"""Reductions on CPU.

An elementwise loop takes its producers in without storing them, and vectorises for any monoid. So
the axis is cut into slabs, which are merged element by element, again and again. XLA's library
takes what is left, and the plain cases in which it is faster.
"""

from collections.abc import Sequence
from typing import Any

import jax
from jax import Array, lax

from jaxops._kernels.algebra import Monoid, Op, Parts, blanked, ignores_repeats
from jaxops._kernels.indexing import along, full_along, positions
from jaxops._kernels.portable.axes import Axes
from jaxops._kernels.portable.base import Term
from jaxops._kernels.portable.schedule import VECTOR_WIDTH
from jaxops._kernels.scaled import Product
from jaxops._kernels.staged.library import DROPS_NAN, keeping_nan
from jaxops._plan.sizes import Shape, ceil_div, known, known_product

# How many slabs one pass merges. Fewer leave more to reduce, and more measure no faster.
SLABS = 8
# On the last axis slabs share cache lines, and a product, whose merge has no select, gains by more.
PRODUCT_SLABS = 32


class StagedAxes(Axes):
    def extremes(self, op: Op, x: Array, mask: Array | None) -> Array:
        # Half precision is native to the library, where a loop has to widen it.
        if mask is None and (self._ends_innermost() or (x.dtype.itemsize < 4 and not DROPS_NAN)):
            return keeping_nan(self._by_library, op, x)
        return self._folded_extremes(op, x, mask)

    def fold(self, monoid: Monoid, term: Term, *arrays: Any) -> Parts:
        if monoid is Op.SUM and len(jax.tree.leaves(arrays)) == 1:  # there is nothing to take in
            return self.xla_reduce(monoid, term, *arrays)
        return self._in_slabs(monoid, term, *arrays)

    def _ends_innermost(self) -> bool:
        """Whether outputs reduce runs of memory, which the library reads faster than slabs."""
        return all(size == 1 for size in self.plan.shape[max(self.plan.axes, default=-1) + 1 :])

    def _by_library(self, op: Op, x: Array) -> Array:
        return self.xla_reduce(op, lambda x: (x,), x)[0]

    def _in_slabs(self, monoid: Monoid, term: Term, *arrays: Any) -> Parts:
        axis = _slab_axis(arrays[0].shape, self.plan.axes, VECTOR_WIDTH)
        if axis is None and not isinstance(monoid, Op):  # which XLA reduces one element at a time
            axis = _slab_axis(arrays[0].shape, self.plan.axes, 1)
        if axis is not None:
            parts = _merge_slabs(monoid, axis, term, arrays)
            parts = tuple(self.store(full_along(p, parts[0].shape, self.plan.axes)) for p in parts)
            return self._in_slabs(monoid, lambda *parts: parts, *parts)
        if not isinstance(monoid, Op):
            return self.xla_reduce(monoid, term, *arrays)
        parts = tuple(full_along(part, arrays[0].shape, self.plan.axes) for part in term(*arrays))
        return tuple(keeping_nan(self._by_library, monoid, part) for part in parts)


def _merge_slabs(monoid: Monoid, axis: int, term: Term, arrays: Sequence[Any]) -> Parts:
    length, rank = arrays[0].shape[axis], arrays[0].ndim
    width, is_last = ceil_div(length, SLABS), known_product(arrays[0].shape[axis + 1 :]) == 1
    if isinstance(monoid, Product) and is_last and width > VECTOR_WIDTH:
        width = VECTOR_WIDTH * ceil_div(length, PRODUCT_SLABS * VECTOR_WIDTH)

    def slab(wanted: int) -> Parts:
        start = min(wanted, length - width)  # the last steps back, to end with the axis

        def cut(a: Array) -> Array:
            return a if a.shape[axis] == 1 else lax.slice_in_dim(a, start, start + width, axis=axis)

        parts = term(*jax.tree.map(cut, arrays))
        if start == wanted or ignores_repeats(monoid):
            return parts
        return blanked(monoid, parts, along(positions(width) >= wanted - start, axis, rank))

    return monoid.merge([slab(start) for start in range(0, length, width)])


def _slab_axis(shape: Shape, axes: Sequence[int], least_run: int) -> int | None:
    """The outermost of `axes` worth cutting into slabs: each has a run of memory this long."""
    for axis in axes:
        if known(shape[axis]) and shape[axis] >= 2:
            run = ceil_div(shape[axis], SLABS) * known_product(shape[axis + 1 :])
            if run >= least_run:
                return axis
    return None
