"""The last step of the ops that share a kernel, whatever their groups: check, and call it."""

from typing import Any

import jax
from jax import Array

from jaxops._kernels import extremes, sums, variances
from jaxops._kernels.algebra import Op, mean_dtype, real_dtype
from jaxops._ops import operands
from jaxops._ops.operands import Indexed
from jaxops._plan import arguments
from jaxops._plan.errors import name_errors
from jaxops._plan.plans import Plan
from jaxops._plan.reductions import ReducePlan
from jaxops._plan.sizes import MAX_SIZE, check_indices_fit, known_product
from jaxops._plan.windows import WindowPlan


def extreme(
    name: str, op: Op, plan: Plan, x: Array, mask: Array | None, empty: Any, return_indices: Any
) -> Array | Indexed:
    """`name` is for the one error that comes later, when the op is differentiated."""
    indexed = operands.wants_indices(return_indices, x.shape, plan.axes)
    if not isinstance(plan, WindowPlan) and known_product(x.shape[a] for a in plan.axes) > MAX_SIZE:
        x = _refusing_derivatives(name, plan, x)
    return extremes.extreme(plan, x, mask, operands.empty(empty, x.dtype), op=op, indexed=indexed)


def mean(plan: ReducePlan, x: Array, mask: Any, weights: Any, empty: Any) -> Array:
    keep, empty = operands.mask(mask, plan), operands.empty(empty, mean_dtype(x.dtype))
    if weights is None:
        return sums.average(plan, x, keep, empty)
    return sums.weighted_mean(plan, x, keep, operands.weights(weights, plan), empty)


def variance(
    plan: Plan, x: Array, mask: Array | None, ddof: Any, empty: Any, *, root: bool
) -> Array:
    ddof, empty = arguments.integer("ddof", ddof, 0), operands.empty(empty, real_dtype(x.dtype))
    return variances.variance(plan, x, mask, empty, ddof=ddof, root=root)


def _refusing_derivatives(name: str, plan: Plan, x: Array) -> Array:
    check: Any = name_errors(check_indices_fit, lambda *_: name)
    identity = jax.custom_jvp(lambda x: x)
    identity.defjvp(lambda *_: check("the gradient", plan.shape, plan.axes))
    return identity(x)
