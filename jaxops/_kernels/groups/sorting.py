"""A partition whose groups are sorted, for the forms that need every rank."""

import dataclasses

import jax.numpy as jnp
from jax import Array, lax

from jaxops._kernels.core.indexing import with_rank
from jaxops._kernels.groups.grouping import Grouping
from jaxops._plan.reductions import ReducePlan
from jaxops._plan.segments import SegmentPlan


def in_order(groups: Grouping, x: Array) -> tuple[Grouping, Array, Array]:
    """The same groups along one axis, the sorted elements, and the positions that they came from.

    The sort is stable. NaN comes last, but before what is masked. Weights follow their elements,
    and nothing here is differentiated.
    """
    plan, mask = groups.plan, groups.mask
    arrays = {"masked": None if mask is None else ~mask, "x": x}
    arrays |= {"origins": groups.positions(), "weights": groups.weights}
    if isinstance(plan, SegmentPlan):
        arrays = {"ids": with_rank(plan.ids, x.ndim)} | arrays
    full = {key: jnp.broadcast_to(a, plan.shape) for key, a in arrays.items() if a is not None}
    if isinstance(plan, SegmentPlan):
        plan = dataclasses.replace(plan, ids=jnp.sort(plan.ids))
    else:
        others = [axis for axis in range(x.ndim) if axis not in plan.axes]
        for key, a in full.items():
            full[key] = lax.collapse(a.transpose(*others, *plan.axes)[..., None], len(others))
        plan = ReducePlan(full["x"].shape, (len(others),))
    operands = lax.stop_gradient(list(full.values()))
    found = lax.sort(operands, plan.axes[0], num_keys=list(full).index("x") + 1)
    full = dict(zip(full, found, strict=True))
    mask = None if mask is None else ~full["masked"]
    return Grouping(plan, mask, full.get("weights")), full["x"], full["origins"]
