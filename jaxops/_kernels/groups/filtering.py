"""What a filter adds to a pool: padding that copies the input, and a weight for each tap."""

import functools
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxops._kernels.core.dtypes import wide_dtype
from jaxops._kernels.core.indexing import flat_positions, padded, take
from jaxops._kernels.core.monoids import added
from jaxops._kernels.groups.copying import Extend
from jaxops._kernels.methods.windows.filters import Filters
from jaxops._kernels.routines.membership import narrowed
from jaxops._kernels.routines.primitive import Routine, Spec
from jaxops._plan.filters import FilterPlan
from jaxops._plan.windows import WindowPlan


def with_copied_padding(plan: FilterPlan, arrays: Any) -> tuple[FilterPlan, Any]:
    """The plan and the arrays of elements, with the padding as part of them."""
    if plan.mode is None:
        return plan, arrays
    return plan.on_padded_input(), jax.tree.map(
        lambda a: Extend()(plan.padding(a.shape), a), arrays
    )


def source_indices(plan: FilterPlan, indices: Array) -> Array:
    """From positions in the padded input, those of the elements that were copied there."""
    _, sources = with_copied_padding(plan, flat_positions(plan.shape, plan.axes))
    return jnp.where(indices < 0, indices, take(sources.ravel(), indices, 0))


def with_padding_counted(plan: FilterPlan, keep: Array) -> tuple[FilterPlan, Array]:
    """Likewise for 0 and 1 that say which elements count, if the declared padding counts too."""
    keep = jnp.broadcast_to(keep, narrowed(plan, keep).shape)
    amounts = {w.axis: (w.lo, w.hi) for w in plan.pool.windows}
    return plan.on_padded_input(), padded(keep, 1, amounts)


def in_window_shape(pool: WindowPlan, tap_weights: Array) -> Array:
    """Tap weights, with a vector as its outer product."""
    if tap_weights.ndim == len(pool.windows):
        return tap_weights
    factors = [tap_weights if w.size > 1 else jnp.ones(1, tap_weights.dtype) for w in pool.windows]
    return functools.reduce(functools.partial(jnp.tensordot, axes=0, precision="highest"), factors)


def footprint(plan: FilterPlan) -> Array:
    """For each tap, whether it takes part."""
    return _Footprint()(plan, jnp.ones(plan.pool.taps, bool))


class _Footprint(Routine[FilterPlan, Filters]):
    """Made while lowering, because a `shard_map` cannot keep a constant array for a gradient."""

    def body(self, method: Filters, every_tap: Array) -> Array:
        return every_tap & np.array(method.plan.footprint or True)

    def results(self, plan: FilterPlan, every_tap: Array) -> Spec:
        return Spec(every_tap.shape, bool)


def correlate(plan: FilterPlan, x: Array, tap_weights: Array) -> Array:
    """Each window's sum of `x` times wide weights. A vector of them takes an axis at a time."""
    plan = narrowed(plan, x)
    x, pool = jnp.broadcast_to(x, plan.shape), plan.pool
    if plan.footprint is not None or tap_weights.ndim == len(pool.windows):
        return Correlation(("x", "weights"))(plan, x, in_window_shape(pool, tap_weights).ravel())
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
