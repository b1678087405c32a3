"""Maxima and minima over any kind of group.

The element that a group picks is its *winner*. The derivative follows the winners: forward mode
reads the tangent at each, and reverse mode sends each cotangent back to its own.
"""

from dataclasses import dataclass
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxops._kernels.core.monoids import Op
from jaxops._kernels.methods import choice
from jaxops._kernels.methods.base import GroupPlan, Operand, Reducer, Winners
from jaxops._kernels.routines.derivatives import Linear
from jaxops._kernels.routines.primitive import Routine, Spec


@dataclass(frozen=True)
class Extreme(Routine[GroupPlan, Reducer[Any]]):
    """`(x, mask)` gives each group's extreme, and `with_winners` also those."""

    op: Op
    with_winners: bool = False

    def body(self, method: Reducer[Any], x: Array, mask: Array | None) -> Any:
        return (method.arg_extremes if self.with_winners else method.extremes)(self.op, x, mask)

    def results(self, plan: GroupPlan, x: Array, *_: Any) -> Any:
        y = Spec(plan.pooled_shape, x.dtype)
        return (y, choice.plain_method(plan).winner_types()) if self.with_winners else y

    def jvp(self, plan: GroupPlan, arrays: Any, tangents: Any) -> tuple[Any, Any]:
        (x, mask), (y, winners) = arrays, Extreme(self.op, True)(plan, *arrays)
        operand = Operand(x, mask) if choice.plain_method(plan).may_reread_operand(mask) else None
        dy = AtWinners(self.op)(plan, tangents[0], winners, operand)
        return ((y, winners), (dy, (None,) * len(winners))) if self.with_winners else (y, dy)

    def with_indices(self, plan: GroupPlan, x: Array, mask: Array | None) -> tuple[Array, Array]:
        y, winners = Extreme(self.op, True)(plan, x, mask)
        return y, _Indices()(plan, winners)

    def of_key(
        self, small: GroupPlan, key: Array, mask: Array | None, plan: GroupPlan, x: Array
    ) -> tuple[Array, Array]:
        """`x` at the winners of a `key`, whose plan may have length 1 on other axes, and where."""
        _, winners = Extreme(self.op, True)(small, key, mask)
        y = AtWinners()(plan, jnp.broadcast_to(x, plan.shape), winners, None)
        return y, _Indices()(small, winners)


@dataclass(frozen=True)
class AtWinners(Linear[GroupPlan, Reducer[Any]]):
    """`(x, winners, operand)`: the element at each group's winner.

    The operand, unless it is `None`, is what the winners are the extremes of, under `op`.
    """

    op: Op = Op.MAX

    def forward(self, method: Reducer[Any], x: Array, winners: Winners, _: Any) -> Array:
        y = method.gather_winners(self._full(method, winners), x)
        return jnp.broadcast_to(y.astype(x.dtype), method.plan.pooled_shape)

    def backward(self, method: Reducer[Any], g: Array, winners: Winners, operand: Any) -> Array:
        dx = method.scatter_winners(self.op, self._full(method, winners), g, operand)
        return jnp.broadcast_to(dx.astype(g.dtype), method.plan.shape)

    def _full(self, method: Reducer[Any], winners: Winners) -> Winners:
        types = method.winner_types()
        return tuple(jnp.broadcast_to(w, t.shape) for w, t in zip(winners, types, strict=True))


class _Indices(Routine[GroupPlan, Reducer[Any]]):
    def body(self, method: Reducer[Any], winners: Winners) -> Array:
        return jnp.broadcast_to(method.indices(winners), method.plan.pooled_shape)

    def results(self, plan: GroupPlan, *_: Any) -> Spec:
        return Spec(plan.pooled_shape, np.int32)
