"""Softmax within segments."""

import math
from typing import Any

import jax.numpy as jnp
from jax import Array, lax

from jaxops._kernels.core.dtypes import mean_dtype, widened
from jaxops._kernels.core.monoids import Op
from jaxops._kernels.groups.grouping import Grouping
from jaxops._kernels.methods.base import Reducer
from jaxops._kernels.routines.dispatch import kernel
from jaxops._kernels.routines.membership import taking_part
from jaxops._kernels.routines.primitive import Routine, Spec
from jaxops._plan.segments import SegmentPlan


@kernel
def softmax(plan: SegmentPlan, x: Array, mask: Array | None) -> Array:
    dtype = mean_dtype(x.dtype)
    return Softmax()(plan, x.astype(dtype), mask)


class Softmax(Routine[SegmentPlan, Reducer[SegmentPlan]]):
    def results(self, plan: SegmentPlan, x: Array, mask: Array | None) -> Spec:
        return Spec(plan.shape, x.dtype)

    def body(self, method: Reducer[SegmentPlan], x: Array, mask: Array | None) -> Array:
        keep = taking_part(method.plan, mask)

        def of(x: Array) -> Array:
            dtype, x = x.dtype, Op.MAX.masked(widened(x), mask)
            (peak,) = method.spread(Op.MAX, (method.reduce(Op.MAX, lax.stop_gradient, x),))
            x = Op.MAX.masked(x, keep)  # only now, as the scatter drops what is in no segment
            is_infinite_peak = jnp.isinf(x) & (x == peak)
            distance = jnp.where(is_infinite_peak, 0.0, x) - jnp.where(is_infinite_peak, 0.0, peak)
            weight = jnp.where(x == -math.inf, 0.0, jnp.exp(distance))
            (total,) = method.spread(Op.SUM, (method.reduce(Op.SUM, lambda w: w, weight),))
            return Op.SUM.masked(weight / jnp.where(total == 0, 1.0, total), keep).astype(dtype)

        return method.barrier.with_materialized(
            of, x
        )  # a peak less itself must be 0, however large

    def jvp(self, plan: SegmentPlan, arrays: Any, tangents: Any) -> tuple[Array, Array]:
        y, mask, groups = self(plan, *arrays), taking_part(plan, arrays[1]), Grouping(plan)
        change = widened(y) * Op.SUM.masked(widened(tangents[0]), mask)
        dy = change - widened(y) * groups.expand(groups.sum(change))
        return y, Op.SUM.masked(dy, mask).astype(y.dtype)
