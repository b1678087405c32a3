"""The groups of one call, as a reduction sees them."""

import functools
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, cast

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.typing import DTypeLike

from jaxops._kernels.core.dtypes import float_dtype, real_dtype, wide_dtype
from jaxops._kernels.core.indexing import flat_positions, strided
from jaxops._kernels.core.monoids import Monoid, Op, Parts, blanked
from jaxops._kernels.core.settings import shards
from jaxops._kernels.groups import copying, filtering
from jaxops._kernels.groups.extremes import AtWinners, Extreme
from jaxops._kernels.groups.sums import Sum, counts
from jaxops._kernels.methods import choice
from jaxops._kernels.methods.base import GroupPlan, Method, Reducer
from jaxops._kernels.methods.windows.schedule import are_large_tiles, trimmed
from jaxops._kernels.routines.barriers import DifferentiableBarrier, materialize
from jaxops._kernels.routines.derivatives import Inputs
from jaxops._kernels.routines.membership import narrowed, taking_part
from jaxops._kernels.routines.primitive import Routine, Spec, with_tangent
from jaxops._plan.bins import BinPlan
from jaxops._plan.filters import FilterPlan
from jaxops._plan.reductions import ReducePlan
from jaxops._plan.segments import SegmentPlan
from jaxops._plan.sizes import MAX_SIZE, known, known_product
from jaxops._plan.windows import WindowPlan


@dataclass(frozen=True)
class Grouping:
    """Whole axes and segments are *partitions*: no element is in two groups.

    An array of elements has the input's rank and broadcasts to its shape. An array of results
    broadcasts to the plan's `pooled_shape`.
    """

    plan: GroupPlan
    mask: Array | None = None
    weights: Array | None = None
    empty: Any = 0  # the result of a group that is too small
    min_count: int = 1
    tap_weights: Array | None = None  # for a `FilterPlan`: in the window's shape, or a vector
    values_only: bool = False  # JAX will not differentiate what is computed

    @property
    def is_partition(self) -> bool:
        return isinstance(self.plan, (ReducePlan, SegmentPlan))

    @property
    def has_windows(self) -> bool:
        """Whether any monoid can be merged over the groups, which need not be copied out."""
        return isinstance(self.plan, WindowPlan)

    @property
    def has_overlapping_windows(self) -> bool:
        return isinstance(self.plan, WindowPlan) and self.plan.overlaps

    @property
    def has_large_tiles(self) -> bool:
        """Whether a reshape makes the windows a partition, which saves several passes."""
        return isinstance(self.plan, WindowPlan) and are_large_tiles(self.plan)

    @property
    def most(self) -> int:
        """A bound on the elements of a group."""
        if isinstance(self.plan, (WindowPlan, FilterPlan)):
            return self.plan.taps
        lengths = [self.plan.shape[axis] for axis in self.plan.axes]
        return known_product(lengths) if known(*lengths) else MAX_SIZE

    def count(self, dtype: DTypeLike = np.float32) -> Array:
        """How many elements of each group take part."""
        return counts(self.plan, self.mask, np.dtype(dtype))

    def sum(self, x: Array) -> Array:
        return Sum()(*self._fitted(x), self.mask, None)

    def dot(self, a: Array, b: Array) -> Array:
        """The sum of `a * b`."""
        return Sum(of_products=True)(*self._fitted(a * b), self.mask, None)

    def tap_sum(self, x: Array) -> Array:
        """The sum of `x` times the tap weights."""
        plan, tap_weights = cast(FilterPlan, self.plan), cast(Array, self.tap_weights)
        weights = tap_weights.astype(wide_dtype(x.dtype))
        return filtering.correlate(plan, Op.SUM.masked(x, self.mask), weights)

    def max(self, x: Array) -> Array:
        plan, x = self._fitted(x)
        return Extreme(Op.MAX)(plan, Inputs(x, self.mask))

    def min(self, x: Array) -> Array:
        plan, x = self._fitted(x)
        return Extreme(Op.MIN)(plan, Inputs(x, self.mask))

    def positions(self) -> Array:
        """Each element's row-major index over the axes that are reduced."""
        return flat_positions(self.plan.shape, self.plan.axes)

    def at_extreme(self, op: Op, key: Array, x: Array) -> tuple[Array, Array]:
        """`x` where `key` has each group's first extreme, or 0, and the index of that element."""
        plan, key = self._fitted(lax.stop_gradient(key))
        return Extreme(op).of_key(plan, Inputs(key, self.mask), self.plan, x)

    def at_corner(self, x: Array, *, is_last: bool) -> Array | None:
        """The first or the last element of each group, if a slice can find it."""
        plan = self.plan
        if self.mask is not None or 0 in x.shape:
            return None
        if isinstance(plan, ReducePlan) and shards.value == 1:  # or a whole row might be sent
            for axis in plan.axes:
                x = strided(x, (x.shape[axis] - 1) * is_last, 1, 1, axis)
            return x
        if not (isinstance(plan, WindowPlan) and plan.stays_inside):
            return None
        for w in plan.windows:
            x = strided(x, (w.extent - 1) * is_last, w.outputs, w.stride, w.axis)
        return x

    def first(self, x: Array) -> Array:
        """The first element of each group of a partition, or 0."""
        found = self.at_corner(x, is_last=False)
        return self.end(Op.MIN, x)[0] if found is None else found

    def at(self, position: Array, x: Array) -> Array:
        """For a partition, the element at each group's position. It is 0 if there is none."""
        return AtWinners()(self.plan, jnp.broadcast_to(x, self.plan.shape), (_or_none(position),))

    def end(self, op: Op, x: Array) -> tuple[Array, Array]:
        """The element at each group's least or greatest position, or 0, and its index."""
        if not self.is_partition:
            return self.at_extreme(op, self.positions(), x)
        position = (self.min if op is Op.MIN else self.max)(self.positions())
        return self.at(position, x), _or_none(position)

    def expand(self, y: Array) -> Array:
        """For each element, the result of its group, or 0. Overlapping groups' are added."""
        plan = narrowed(self.plan, y, self.mask)
        return Sum().transposed(plan, jnp.broadcast_to(y, plan.pooled_shape), self.mask, None)

    def zero_unused(self, x: Array, live: Array | None = None, *, lazily: bool = False) -> Array:
        """`x` with 0 for what takes no part, and for what is in no group that is `live`.

        A derivative multiplies those elements by 0, which would not get rid of a NaN. If nothing
        but `x` can be differentiated, that can be done `lazily`, which is only when `x` is.
        """
        if self.values_only:
            return x
        if live is None:
            return Op.SUM.masked(x, taking_part(self.plan, self.mask))
        keep = self.expand(live.astype(np.float32)) > 0
        return _ZeroedInDerivatives()(None, x, keep) if lazily else Op.SUM.masked(x, keep)

    def merged(self, monoid: Monoid, *parts: Array) -> Parts:
        """The parts of each window, given those of each element. JAX differentiates the merges."""
        parts = blanked(monoid, parts, self.mask)
        return _Merged(monoid)(self.plan, *(jnp.broadcast_to(p, self.plan.shape) for p in parts))

    def as_partition(self, function: Callable[["Grouping", Any], Any], x: Any) -> Any:
        """`function(groups, x)`, where windows and bins are copied out in bounded memory."""

        def of_copies(plan: ReducePlan, arrays: Any, mask: Array | None) -> Any:
            return function(replace(self, plan=plan, mask=mask, weights=arrays[1]), arrays[0])

        if isinstance(self.plan, FilterPlan):
            return self._filter_as_partition(self.plan, function, x)
        if isinstance(self.plan, WindowPlan):
            plan = self.plan._replace(windows=tuple(map(trimmed, self.plan.windows)))
            return copying.over_windows(plan, of_copies, (x, self.weights), self.mask)
        if isinstance(self.plan, BinPlan):
            return copying.over_bins(self.plan, of_copies, (x, self.weights), self.mask)
        return function(self, x)

    def _filter_as_partition(self, plan: FilterPlan, function: Callable[..., Any], x: Any) -> Any:
        """In the copies, a footprint is a mask and tap weights are weights."""

        def of_copies(rows: ReducePlan, arrays: Any, mask: Array | None) -> Any:
            shape = [n if axis in rows.axes else 1 for axis, n in enumerate(rows.shape)]
            if plan.footprint is not None:
                footprint = filtering.footprint(plan).reshape(shape)
                mask = footprint if mask is None else mask & footprint
                arrays = jax.tree.map(lambda a: Op.SUM.masked(a, footprint), arrays)
            x, weights = arrays
            if self.tap_weights is not None:
                real = real_dtype(float_dtype(x.dtype))
                own = filtering.in_window_shape(plan.pool, self.tap_weights.astype(real))
                weights = own.reshape(shape) * (1 if weights is None else weights.astype(real))
            return function(
                replace(self, plan=rows, mask=mask, weights=weights, tap_weights=None), x
            )

        return copying.over_windows(plan.pool, of_copies, (x, self.weights), self.mask)

    def with_materialized(self, function: Callable[..., Array], x: Array, *others: Any) -> Array:
        """`function(groups, x, *others)`, in which every read of `x` gives the same numbers."""
        return _Materialized(function)(self.plan, x, self.mask, self.weights, *others)

    def _fitted(self, x: Array) -> tuple[Any, Array]:
        plan = narrowed(self.plan, x, self.mask)
        return plan, jnp.broadcast_to(x, plan.shape)


def _or_none(position: Array) -> Array:
    """-1 in place of the extremes of int32, which a group with no element gives."""
    return jnp.where(position == MAX_SIZE, -1, jnp.maximum(position, -1))


@dataclass(frozen=True)
class _Materialized(Routine[GroupPlan, Reducer[Any]]):
    """Where there is no derivative, this need not copy `x` as `materialize` may."""

    function: Callable[..., Array]

    def _apply(self, groups: Grouping, others: Any, x: Array) -> Array:
        y = self.function(groups, x, *others)
        return jnp.broadcast_to(y.astype(float_dtype(x.dtype)), groups.plan.pooled_shape)

    def body(self, method: Reducer[Any], x: Array, mask: Any, weights: Any, *others: Any) -> Array:
        groups = Grouping(method.plan, mask, weights, values_only=True)
        return method.barrier.with_materialized(functools.partial(self._apply, groups, others), x)

    def inlined(self, plan: GroupPlan, *arrays: Any) -> Array:
        x, mask, weights, *others = arrays
        return self._apply(Grouping(plan, mask, weights), others, materialize(x))

    def results(self, plan: GroupPlan, x: Array, *_: Any) -> Spec:
        return Spec(plan.pooled_shape, float_dtype(x.dtype))


class _ZeroedInDerivatives(Routine[Any, Method[Any]]):
    """Results alone do not need the zeros, so there XLA drops all the work of finding them."""

    def body(self, method: Method[Any], x: Array, keep: Array) -> Array:
        return jnp.broadcast_to(x, self.results(method.plan, x, keep).shape)

    def inlined(self, plan: None, *arrays: Any) -> Array:
        return Op.SUM.masked(*arrays)

    def results(self, plan: None, x: Array, keep: Array) -> Spec:
        return Spec(jnp.broadcast_shapes(x.shape, keep.shape), x.dtype)


@dataclass(frozen=True)
class _Merged(Routine[GroupPlan, Reducer[Any]]):
    monoid: Monoid

    def body(self, method: Reducer[Any], *parts: Array) -> Parts:
        return method.fold(self.monoid, lambda *parts: parts, *parts)

    def results(self, plan: GroupPlan, *parts: Array) -> Any:
        return tuple(Spec(plan.pooled_shape, part.dtype) for part in parts)

    def jvp(self, plan: GroupPlan, arrays: Any, tangents: Any) -> tuple[Any, Any]:
        method = choice.plain_method(plan, DifferentiableBarrier())
        return with_tangent(functools.partial(self.body, method), arrays, tangents)
