"""Maxima and minima over any kind of group.

The derivative follows the winners: forward mode reads the tangent at each, and reverse mode sends
each cotangent back to its own.
"""

from dataclasses import dataclass
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxops._kernels.core.monoids import Op, Parts
from jaxops._kernels.methods import choice
from jaxops._kernels.methods.base import GroupPlan, Reducer, Winners
from jaxops._kernels.routines.derivatives import Inputs, Linear, Nonlinear, WithResiduals
from jaxops._kernels.routines.primitive import Routine, Spec
from jaxops._plan.windows import WindowPlan


@dataclass(frozen=True)
class Extreme(Nonlinear[Reducer[Any]]):
    """The residuals are the winners."""

    op: Op
    exact_reads, is_curved = False, False

    def values(self, method: Reducer[Any], inputs: Inputs) -> Array:
        return method.extremes(self.op, inputs.x, inputs.mask)

    def forward(self, method: Reducer[Any], inputs: Inputs) -> tuple[Array, Parts]:
        return method.arg_extremes(self.op, inputs.x, inputs.mask)

    def residuals(self, plan: GroupPlan, x: Array) -> tuple[Spec, ...]:
        return choice.plain_method(plan).winner_types()

    def backward(self, method: Reducer[Any], g: Array, inputs: Inputs, residuals: Parts) -> Array:
        return method.scatter_winners(self.op, residuals, g, inputs.x)

    def tangent(self, method: Reducer[Any], dx: Array, inputs: Inputs, residuals: Parts) -> Array:
        return method.gather_winners(residuals, dx)

    def read_backward(self, plan: GroupPlan, inputs: Inputs) -> Inputs:
        # TPU finds a window's winner again from `x`, in which a masked element could pass for one.
        return Inputs(inputs.x if isinstance(plan, WindowPlan) and inputs.mask is None else None)

    def with_indices(self, plan: GroupPlan, inputs: Inputs) -> tuple[Array, Array]:
        y, winners = WithResiduals(self)(plan, inputs)
        return y, _Indices()(plan, winners)

    def of_key(
        self, small: GroupPlan, key: Inputs, plan: GroupPlan, x: Array
    ) -> tuple[Array, Array]:
        """`x` at the winners of a `key`, whose plan may have length 1 on other axes, and where."""
        _, winners = WithResiduals(self)(small, key)
        return AtWinners()(plan, jnp.broadcast_to(x, plan.shape), winners), _Indices()(
            small, winners
        )


class AtWinners(Linear[GroupPlan, Reducer[Any]]):
    """`(x, winners)`: the element at each group's winner."""

    def forward(self, method: Reducer[Any], x: Array, winners: Winners) -> Array:
        y = method.gather_winners(self._full(method, winners), x)
        return jnp.broadcast_to(y.astype(x.dtype), method.plan.pooled_shape)

    def backward(self, method: Reducer[Any], g: Array, winners: Winners) -> Array:
        dx = method.scatter_winners(Op.MAX, self._full(method, winners), g, None)
        return jnp.broadcast_to(dx.astype(g.dtype), method.plan.shape)

    def _full(self, method: Reducer[Any], winners: Winners) -> Winners:
        types = method.winner_types()
        return tuple(jnp.broadcast_to(w, t.shape) for w, t in zip(winners, types, strict=True))


class _Indices(Routine[GroupPlan, Reducer[Any]]):
    def body(self, method: Reducer[Any], winners: Winners) -> Array:
        return jnp.broadcast_to(method.indices(winners), method.plan.pooled_shape)

    def results(self, plan: GroupPlan, *_: Any) -> Spec:
        return Spec(plan.pooled_shape, np.int32)
