"""Softmax within segments."""

import math
from typing import Any

import jax.numpy as jnp
from jax import Array, lax

from jaxops._kernels.core.dtypes import mean_dtype, widened
from jaxops._kernels.core.monoids import Op
from jaxops._kernels.groups.partitions import SegmentGroups
from jaxops._kernels.methods.base import Reducer
from jaxops._kernels.routines.dispatch import op_program
from jaxops._kernels.routines.primitive import Routine, Spec
from jaxops._plan.segments import SegmentPlan


@op_program
def softmax(plan: SegmentPlan, x: Array, mask: Array | None) -> Array:
    dtype = mean_dtype(x.dtype)
    return Softmax()(plan, x.astype(dtype), mask)


class Softmax(Routine[SegmentPlan, Reducer[SegmentPlan]]):
    def results(self, plan: SegmentPlan, x: Array, mask: Array | None) -> Spec:
        return Spec(plan.shape, x.dtype)

    def body(self, method: Reducer[SegmentPlan], x: Array, mask: Array | None) -> Array:
        keep = SegmentGroups(method.plan, mask).taking_part()

        def of(x: Array) -> Array:
            dtype, x = x.dtype, Op.MAX.masked(widened(x), mask)
            (peak,) = method.spread(Op.MAX, (method.reduce(Op.MAX, lax.stop_gradient, x),))
            # The scatter has ignored the elements that are in no segment. From here on they need a
            # mask.
            x = Op.MAX.masked(x, keep)
            is_infinite_peak = jnp.isinf(x) & (x == peak)
            distance = jnp.where(is_infinite_peak, 0.0, x) - jnp.where(is_infinite_peak, 0.0, peak)
            weight = jnp.where(x == -math.inf, 0.0, jnp.exp(distance))
            (total,) = method.spread(Op.SUM, (method.reduce(Op.SUM, lambda w: w, weight),))
            return Op.SUM.masked(weight / jnp.where(total == 0, 1.0, total), keep).astype(dtype)

        # A peak less itself must be 0, however large, so both reads must give the same number.
        return method.barrier.with_materialized(of, x)

    def jvp(self, plan: SegmentPlan, arrays: Any, tangents: Any) -> tuple[Array, Array]:
        y, groups = self(plan, *arrays), SegmentGroups(plan)
        mask = SegmentGroups(plan, arrays[1]).taking_part()
        change = widened(y) * Op.SUM.masked(widened(tangents[0]), mask)
        dy = change - widened(y) * groups.expand(groups.sum(change))
        return y, Op.SUM.masked(dy, mask).astype(y.dtype)
