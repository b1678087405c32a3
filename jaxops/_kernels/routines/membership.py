"""Which elements are in some group, and on which axes that can differ."""

import dataclasses
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxops._kernels.core.indexing import with_rank
from jaxops._kernels.core.monoids import Op
from jaxops._kernels.methods.base import GroupPlan, Reducer
from jaxops._kernels.methods.segments import members
from jaxops._kernels.routines.primitive import Routine, Spec
from jaxops._plan.bins import BinPlan
from jaxops._plan.filters import FilterPlan
from jaxops._plan.segments import SegmentPlan
from jaxops._plan.sizes import resized
from jaxops._plan.windows import WindowPlan


def narrowed(plan: Any, *arrays: Array | None) -> Any:
    """The plan with length 1 on the other axes, where all of the arrays broadcast along them."""
    arrays += (with_rank(plan.ids, len(plan.shape)),) if isinstance(plan, SegmentPlan) else ()
    others = set(range(len(plan.shape))) - set(plan.axes)
    ones = {axis: 1 for axis in others if all(a is None or a.shape[axis] == 1 for a in arrays)}
    if isinstance(plan, SegmentPlan):
        return dataclasses.replace(plan, shape=resized(plan.shape, ones))
    if isinstance(plan, FilterPlan):
        return plan._replace(pool=narrowed(plan.pool, *arrays))
    if isinstance(plan, BinPlan):
        plan = plan._replace(output_shape=resized(plan.output_shape, ones))
    return plan._replace(shape=resized(plan.shape, ones))


def taking_part(plan: GroupPlan, mask: Array | None) -> Array | None:
    """`mask`, less the elements that are in no group."""
    if isinstance(plan, SegmentPlan):
        inside = members(plan)
    elif isinstance(plan, FilterPlan) or (
        isinstance(plan, WindowPlan) and not plan.reads_everything
    ):
        one_image = narrowed(plan)
        inside = _IsRead()(one_image, jnp.ones(one_image.pooled_shape, np.float32))
    else:
        return mask
    return inside if mask is None else inside & mask


class _IsRead(Routine[GroupPlan, Reducer[Any]]):
    def body(self, method: Reducer[Any], ones: Array) -> Array:
        return jnp.broadcast_to(method.spread(Op.SUM, (ones,))[0] > 0, method.plan.shape)

    def results(self, plan: GroupPlan, ones: Array) -> Spec:
        return Spec(plan.shape, bool)
