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
from jaxops._kernels.methods.base import Method, Winners
from jaxops._kernels.routines.derivatives import Inputs, Nonlinear, WithState
from jaxops._kernels.routines.primitive import Routine, Spec
from jaxops._plan.windows import WindowPlan


@dataclass(frozen=True)
class Extreme(Nonlinear):
    """The state is the method's record of the winners."""

    op: Op
    exact_reads, is_curved = False, False

    def values(self, method: Method, inputs: Inputs) -> Array:
        return method.extremes(self.op, inputs.x, inputs.mask)

    def forward(self, method: Method, inputs: Inputs) -> tuple[Array, Parts]:
        return method.contest(self.op, inputs.x, inputs.mask)

    def state(self, plan: Any, x: Array) -> tuple[Spec, ...]:
        return choice.plain_method(plan).record()

    def backward(self, method: Method, g: Array, inputs: Inputs, state: Parts) -> Array:
        return method.route(self.op, state, g, inputs.x)

    def tangent(self, method: Method, dx: Array, inputs: Inputs, state: Parts) -> Array:
        return method.follow(state, dx)

    def read_backward(self, plan: Any, inputs: Inputs) -> Inputs:
        # TPU finds a window's winner again from `x`, in which a masked element could pass for one.
        return Inputs(inputs.x if isinstance(plan, WindowPlan) and inputs.mask is None else None)

    def with_indices(self, plan: Any, inputs: Inputs) -> tuple[Array, Array]:
        y, winners = WithState(self)(plan, inputs)
        return y, _Indices()(plan, winners)


class _Indices(Routine):
    def body(self, method: Method, winners: Winners) -> Array:
        return jnp.broadcast_to(method.indices(winners), method.plan.pooled_shape)

    def results(self, plan: Any, *_: Any) -> Spec:
        return Spec(plan.pooled_shape, np.int32)
