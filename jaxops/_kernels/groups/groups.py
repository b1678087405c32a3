"""The groups of one call, as a reduction sees them."""

import functools
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.typing import DTypeLike

from jaxops._kernels.core.dtypes import float_dtype
from jaxops._kernels.core.indexing import flat_positions
from jaxops._kernels.core.monoids import Monoid, Op, Parts, blanked
from jaxops._kernels.core.settings import is_portable
from jaxops._kernels.groups.extremes import Extreme
from jaxops._kernels.groups.gathering import gathered, per_output
from jaxops._kernels.groups.sums import Sum, counts, narrowed
from jaxops._kernels.methods import choice
from jaxops._kernels.methods.axes import Partition
from jaxops._kernels.methods.base import Method
from jaxops._kernels.routines.barriers import DifferentiableBarrier, stored
from jaxops._kernels.routines.derivatives import Inputs, taking_part
from jaxops._kernels.routines.primitive import Routine, Spec, with_tangent
from jaxops._plan.reductions import ReducePlan
from jaxops._plan.segments import SegmentPlan
from jaxops._plan.sizes import resized, tap_axes
from jaxops._plan.windows import WindowPlan


@dataclass(frozen=True)
class Groups:
    """Whole axes and segments are *partitions*: no element is in two groups.

    An array of elements has the input's rank and broadcasts to its shape. An array of results
    broadcasts to the plan's `pooled_shape`.
    """

    plan: Any
    mask: Array | None = None
    weights: Array | None = None
    empty: Any = 0  # the result of a group that is too small
    values_only: bool = False  # JAX will not differentiate what is computed

    @property
    def is_partition(self) -> bool:
        return isinstance(self.plan, (ReducePlan, SegmentPlan))

    def count(self, dtype: DTypeLike = np.float32) -> Array:
        """How many elements of each group take part."""
        return counts(self.plan, self.mask, np.dtype(dtype))

    def sum(self, x: Array) -> Array:
        return Sum()(*self._fitted(x), self.mask, None)

    def dot(self, a: Array, b: Array) -> Array:
        """The sum of `a * b`. Given any mask, the CPU multiplies in the loop that adds."""
        needs_mask = self.mask is None and isinstance(self.plan, ReducePlan) and not is_portable()
        groups = replace(self, mask=jnp.ones((1,) * b.ndim, bool)) if needs_mask else self
        return groups.sum(a * b)

    def max(self, x: Array) -> Array:
        plan, x = self._fitted(x)
        return Extreme(Op.MAX)(plan, Inputs(x, self.mask))

    def min(self, x: Array) -> Array:
        plan, x = self._fitted(x)
        return Extreme(Op.MIN)(plan, Inputs(x, self.mask))

    def lookup(self, y: Array) -> Array:
        """For each element, the result of its group, or 0. Overlapping groups' are added."""
        plan = narrowed(self.plan, y, self.mask)
        return Sum().transposed(plan, jnp.broadcast_to(y, plan.pooled_shape), self.mask, None)

    def sample(self, x: Array) -> Array:
        """The heaviest element of each group of a partition, or the first. It is a constant."""
        x, plan = lax.stop_gradient(x), self.plan
        if isinstance(plan, ReducePlan) and self.mask is self.weights is None and 0 not in x.shape:
            return x[resized((slice(None),) * x.ndim, dict.fromkeys(plan.axes, slice(1)))]
        if self.weights is None:
            at = self.min(flat_positions(plan.shape, plan.axes))
        else:
            small, weights = self._fitted(lax.stop_gradient(self.weights))
            _, at = Extreme(Op.MAX).with_indices(small, Inputs(weights, self.mask))
        return _At()(plan, x, at)

    def cleared(self, x: Array, live: Array | None = None) -> Array:
        """`x` with 0 for what takes no part, and for what is in no group that is `live`.

        A derivative multiplies those elements by 0, which would not get rid of a NaN.
        """
        if self.values_only:
            return x
        if live is None:
            return Op.SUM.masked(x, taking_part(self.plan, self.mask))
        return Op.SUM.masked(x, self.lookup(live.astype(np.float32)) > 0)

    def merged(self, monoid: Monoid, *parts: Array) -> Parts:
        """The parts of each window, given those of each element. JAX differentiates the merges."""
        parts = blanked(monoid, parts, self.mask)
        return _Merged(monoid)(self.plan, *(jnp.broadcast_to(p, self.plan.shape) for p in parts))

    def as_partition(self, function: Callable[["Groups", Array], Array], x: Array) -> Array:
        """`function(groups, x)`, where windows and bins are first copied out into a partition."""
        plan = self.plan
        if self.is_partition:
            return function(self, x)
        mask = self.mask
        if mask is None and not (isinstance(plan, WindowPlan) and plan.stays_inside):
            mask = jnp.ones((1,) * x.ndim, bool)
        x, mask, weights = jax.tree.map(functools.partial(gathered, plan), (x, mask, self.weights))
        rows = replace(
            self, plan=ReducePlan(x.shape, tap_axes(plan.axes)), mask=mask, weights=weights
        )
        return per_output(plan, function(rows, x))

    def steadily(self, function: Callable[..., Array], x: Array, *others: Any) -> Array:
        """`function(groups, x, *others)`, in which every read of `x` gives the same numbers."""
        return _Steady(function)(self.plan, x, self.mask, self.weights, *others)

    def _fitted(self, x: Array) -> tuple[Any, Array]:
        plan = narrowed(self.plan, x, self.mask)
        return plan, jnp.broadcast_to(x, plan.shape)


@dataclass(frozen=True)
class _Steady(Routine):
    """Where there is no derivative, this need not copy `x` as `stored` may."""

    function: Callable[..., Array]

    def _apply(self, groups: Groups, others: Any, x: Array) -> Array:
        y = self.function(groups, x, *others)
        return jnp.broadcast_to(y.astype(float_dtype(x.dtype)), groups.plan.pooled_shape)

    def body(self, method: Method, x: Array, mask: Any, weights: Any, *others: Any) -> Array:
        groups = Groups(method.plan, mask, weights, values_only=True)
        return method.barrier.reading(functools.partial(self._apply, groups, others), x)

    def plainly(self, plan: Any, *arrays: Any) -> Array:
        x, mask, weights, *others = arrays
        return self._apply(Groups(plan, mask, weights), others, stored(x))

    def results(self, plan: Any, x: Array, *_: Any) -> Spec:
        return Spec(plan.pooled_shape, float_dtype(x.dtype))


class _At(Routine):
    def body(self, method: Partition, x: Array, at: Array) -> Array:
        return jnp.broadcast_to(method.follow((at,), x), method.plan.pooled_shape)


@dataclass(frozen=True)
class _Merged(Routine):
    monoid: Monoid

    def body(self, method: Method, *parts: Array) -> Parts:
        return method.fold(self.monoid, lambda *parts: parts, *parts)

    def results(self, plan: Any, *parts: Array) -> Any:
        return tuple(Spec(plan.pooled_shape, part.dtype) for part in parts)

    def jvp(self, plan: Any, arrays: Any, tangents: Any) -> tuple[Any, Any]:
        method = choice.plain_method(plan, DifferentiableBarrier())
        return with_tangent(functools.partial(self.body, method), arrays, tangents)
