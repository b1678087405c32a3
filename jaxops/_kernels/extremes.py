"""Maxima and minima over any kind of group.

The derivative follows the winners: forward mode reads the tangent at each, and reverse mode sends
each cotangent back to its own.
"""

from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxops._kernels import methods
from jaxops._kernels.algebra import Op
from jaxops._kernels.derivatives import linear
from jaxops._kernels.dispatch import kernel
from jaxops._kernels.portable.base import Method, Winners
from jaxops._kernels.routines import Routine, Spec, like_result
from jaxops._kernels.sums import counts
from jaxops._plan.plans import Plan
from jaxops._plan.windows import WindowPlan


@kernel
def extreme(
    plan: Plan, x: Array, mask: Array | None, empty: Array | None, *, op: Op, indexed: bool
) -> Array | tuple[Array, Array]:
    if indexed:
        values, indices, _ = _contest(plan, x, mask, op=op, indexed=True)
    else:
        values = extremes(plan, x, mask, op=op)
    if empty is not None:
        values = jnp.where(counts(plan, mask, np.dtype(np.float32)) > 0, values, empty)
    return (values, indices) if indexed else values


def _values(method: Method, x: Array, mask: Array | None, *, op: Op) -> Array:
    return method.extremes(op, x, mask)


def _with_winners(method: Method, x: Array, mask: Array | None, *, op: Op, indexed: bool) -> Any:
    y, winners = method.contest(op, x, mask)
    return y, method.indices(winners) if indexed else None, winners


def _contest_results(plan: Plan, x: Array, _: Any, *, op: Op, indexed: bool) -> Any:
    indices = Spec(plan.pooled_shape, np.int32) if indexed else None
    return like_result(plan, x), indices, methods.build("portable", plan).record()


def _follow(method: Method, dx: Array, winners: Winners, x: Array | None, *, op: Op) -> Array:
    return method.follow(winners, dx)


def _route(method: Method, g: Array, winners: Winners, x: Array | None, *, op: Op) -> Array:
    return method.at_full_shape(method.route(op, winners, g, x).astype(g.dtype))


extremes = Routine("extreme", _values)
_contest = Routine("extreme", _with_winners, _contest_results)
_at_winners, _ = linear("extreme", _follow, _route)


def _contest_rule(plan: Plan, arrays: Any, tangents: Any, *, op: Op, indexed: bool) -> Any:
    x, mask = arrays
    y, indices, winners = _contest(plan, x, mask, op=op, indexed=indexed)
    # TPU finds a window's winner again from `x`, in which a masked element could pass for one.
    # Elsewhere nothing reads `x`, and XLA does not keep it.
    operand = x if isinstance(plan, WindowPlan) and mask is None else None
    dy = _at_winners(plan, tangents[0], winners, operand, op=op)
    return (y, indices, winners), (dy, None, (None,) * len(winners))


def _values_rule(plan: Plan, arrays: Any, tangents: Any, *, op: Op) -> tuple[Array, Array]:
    results, result_tangents = _contest_rule(plan, arrays, tangents, op=op, indexed=False)
    return results[0], result_tangents[0]


extremes.jvp, _contest.jvp = _values_rule, _contest_rule
