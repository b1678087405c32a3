"""Filters as a kind of group: windows with a footprint, tap weights or padding that copies."""

import functools
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, cast

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import DTypeLike

from jaxops._kernels.core.dtypes import wide_dtype, widened
from jaxops._kernels.core.indexing import flat_positions, padded, take
from jaxops._kernels.core.monoids import Op, added
from jaxops._kernels.core.scaled import power_of_two_near
from jaxops._kernels.groups.copying import Extend
from jaxops._kernels.groups.grouping import Grouping, narrowed
from jaxops._kernels.groups.sums import IsRead, Sum
from jaxops._kernels.groups.windows import WindowGroups, over_copies, with_idle_windows
from jaxops._kernels.methods.windows.filters import Filters
from jaxops._kernels.routines.primitive import Routine, Spec
from jaxops._plan.filters import FilterPlan
from jaxops._plan.windows import WindowPlan


class FilterGroups(Grouping):
    merges = False

    def prepared(self, x: Any) -> tuple[Grouping, Any, Callable[[Array, Array, bool], Array]]:
        """Padding that copies becomes part of the input. What is left may be plain windows."""
        plan, (x, mask, weights) = with_copied_padding(self.plan, (x, self.mask, self.weights))
        pool, margins = plan.pool.without_idle_windows()
        groups: Grouping = replace(self, plan=plan._replace(pool=pool), mask=mask, weights=weights)
        if plan.footprint is None and self.tap_weights is None:
            groups = WindowGroups(pool, mask, weights, self.empty, self.min_count)

        def restored(y: Array, blank: Array, is_indices: bool) -> Array:
            y = _source_indices(self.plan, y) if is_indices and self.plan.modes else y
            return with_idle_windows(margins, y, blank, is_indices)

        return groups, x, restored

    def count(self, dtype: DTypeLike = np.float32) -> Array:
        if self.mask is None and self.plan.pool.stays_inside:
            return jnp.full((1,) * len(self.plan.shape), self.plan.taps, dtype)
        return super().count(dtype)

    def members(self) -> Array:
        return IsRead.of(self.narrowed())

    def tap_sum(self, x: Array) -> Array:
        """The sum of `x` times the tap weights."""
        weights = cast(Array, self.tap_weights).astype(wide_dtype(x.dtype))
        return _correlate(self.plan, Op.SUM.masked(x, self.mask), weights)

    def mean(self, x: Array, dtype: np.dtype, *, counts_padding: bool) -> Array:
        keep = jnp.ones((1,) * x.ndim, bool) if self.mask is None else self.mask
        counted = self
        if counts_padding:
            plan, keep = _with_padding_counted(self.plan, keep)
            counted = replace(self, plan=plan, mask=keep)
        if self.tap_weights is None:
            return Sum()(self.plan, x, self.mask, jnp.maximum(counted.count(dtype), 1))
        taps = self.tap_weights.astype(dtype)
        scale = power_of_two_near(abs(taps).max())  # so that no weight overflows a product
        taps /= jnp.where(scale == 0, 1, scale)
        if counted.mask is None and self.plan.pool.stays_inside:  # every window has the same total
            total = jnp.where(
                _footprint(self.plan), _in_window_shape(self.plan.pool, taps).ravel(), 0
            ).sum()
        else:
            total = replace(counted, tap_weights=taps).tap_sum(keep.astype(dtype))
        live = total != 0
        if counts_padding or self.min_count > 1:
            live &= self.count() >= np.float32(self.min_count)
        # The quotient's derivative by the total multiplies the sum, which may be NaN if not live.
        y = Op.SUM.masked(replace(self, tap_weights=taps).tap_sum(widened(x)), live)
        y /= jnp.where(total == 0, 1, total).astype(y.dtype)
        return jnp.where(live, y.astype(x.dtype), self.empty)

    def as_partition(self, function: Callable[[Any, Any], Any], x: Any) -> Any:
        """In the copies, a footprint is a mask and tap weights are weights."""

        def of_copies(groups: Grouping, x: Any) -> Any:
            rows, mask, weights = groups.plan, groups.mask, groups.weights
            shape = [n if axis in rows.axes else 1 for axis, n in enumerate(rows.shape)]
            if self.plan.footprint is not None:
                footprint = _footprint(self.plan).reshape(shape)
                mask = footprint if mask is None else mask & footprint
                x, weights = jax.tree.map(lambda a: Op.SUM.masked(a, footprint), (x, weights))
            if self.tap_weights is not None:
                dtype = self.tap_weights.dtype if weights is None else weights.dtype
                own = _in_window_shape(self.plan.pool, self.tap_weights.astype(dtype)).reshape(
                    shape
                )
                weights = own if weights is None else own * weights
            return function(replace(groups, mask=mask, weights=weights), x)

        return over_copies(self, self.plan.pool, of_copies, x)


def with_copied_padding(plan: FilterPlan, arrays: Any) -> tuple[FilterPlan, Any]:
    """The plan and the arrays of elements, with the padding that copies as part of them."""

    def extended(a: Array, mode: str) -> Array:
        return Extend()(plan.padding(a.shape, mode), a)

    modes = list(dict.fromkeys(plan.copied_axes.values()))
    arrays = jax.tree.map(lambda a: functools.reduce(extended, modes, a), arrays)
    return plan.on_padded_input(plan.copied_axes), arrays


def _source_indices(plan: FilterPlan, indices: Array) -> Array:
    """From positions in the padded input, those of the elements that were copied there."""
    _, sources = with_copied_padding(plan, flat_positions(plan.shape, plan.axes))
    return jnp.where(indices < 0, indices, take(sources.ravel(), indices, 0))


def _with_padding_counted(plan: FilterPlan, keep: Array) -> tuple[FilterPlan, Array]:
    """The plan with its declared padding as input, and which elements of that count."""
    keep = jnp.broadcast_to(keep, narrowed(plan, keep).shape)
    amounts = {w.axis: (w.lo, w.hi) for w in plan.pool.windows}
    return plan.on_padded_input(plan.axes), padded(keep, 1, amounts)


def _in_window_shape(pool: WindowPlan, tap_weights: Array) -> Array:
    """Tap weights, with a vector as its outer product."""
    if tap_weights.ndim == len(pool.windows):
        return tap_weights
    factors = [tap_weights if w.size > 1 else jnp.ones(1, tap_weights.dtype) for w in pool.windows]
    return functools.reduce(functools.partial(jnp.tensordot, axes=0, precision="highest"), factors)


def _footprint(plan: FilterPlan) -> Array:
    """For each tap, whether it takes part."""
    return _Footprint()(plan, jnp.ones(plan.pool.taps, bool))


class _Footprint(Routine[FilterPlan, Filters]):
    """The footprint as an array that is made only when the program is lowered.

    Inside a `shard_map`, JAX fails on a constant array that a backward pass has to keep.
    """

    def body(self, method: Filters, every_tap: Array) -> Array:
        return every_tap & np.array(method.plan.footprint or True)

    def results(self, plan: FilterPlan, every_tap: Array) -> Spec:
        return Spec(every_tap.shape, bool)


def _correlate(plan: FilterPlan, x: Array, tap_weights: Array) -> Array:
    """Each window's sum of `x` times wide weights. A vector of them takes an axis at a time."""
    plan = narrowed(plan, x)
    x, pool = jnp.broadcast_to(x, plan.shape), plan.pool
    if plan.footprint is not None or tap_weights.ndim == len(pool.windows):
        return Correlation(("x", "weights"))(plan, x, _in_window_shape(pool, tap_weights).ravel())
    for w in pool.windows:
        weights = tap_weights if w.size > 1 else jnp.ones(1, tap_weights.dtype)
        x = Correlation(("x", "weights"))(FilterPlan(WindowPlan(x.shape, (w,))), x, weights)
    return x


@dataclass(frozen=True)
class Correlation(Routine[FilterPlan, Filters]):
    """Given two of its arrays, the derivative of `sum(g * correlate(x, weights))` by the third.

    That sum is linear in each, so every derivative of a correlation is another.
    """

    given: tuple[str, str]

    @property
    def wanted(self) -> str:
        return next(name for name in ("x", "weights", "g") if name not in self.given)

    def body(self, method: Filters, *arrays: Array) -> Array:
        by: Any = {
            "g": method.correlate,
            "x": method.correlate_back,
            "weights": method.tap_products,
        }
        found = by[self.wanted](**dict(zip(self.given, arrays, strict=True)))
        return found.astype(self.results(method.plan, *arrays).dtype)

    def results(self, plan: FilterPlan, *arrays: Any) -> Spec:
        data = arrays[self.given[0] == "weights"]
        if self.wanted == "weights":
            return Spec((plan.pool.taps,), wide_dtype(data.dtype))
        return Spec(plan.shape if self.wanted == "x" else plan.output_shape, data.dtype)

    def jvp(self, plan: FilterPlan, arrays: Any, tangents: Any) -> tuple[Array, Array]:
        routines = self, Correlation(self.given[::-1])
        steps = zip(routines, tangents, arrays[::-1], strict=True)
        return self(plan, *arrays), added(
            r(plan, t, other) for r, t, other in steps if t is not None
        )

    def transpose(self, plan: FilterPlan, cotangent: Array, *others: Any) -> Array:
        return Correlation((self.wanted, self.given[1]))(plan, cotangent, *others)
