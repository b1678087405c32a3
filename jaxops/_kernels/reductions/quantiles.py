"""Quantiles, of which the median is one. The derivative follows the two neighbours."""

from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxops._kernels.core.arithmetic import displacement
from jaxops._kernels.core.dtypes import mean_dtype, wide_dtype, widened
from jaxops._kernels.core.monoids import Op, Parts
from jaxops._kernels.core.settings import is_portable
from jaxops._kernels.core.thresholds import MAX_NETWORK_TAPS
from jaxops._kernels.groups.groups import Groups
from jaxops._kernels.methods import choice
from jaxops._kernels.methods.base import Method
from jaxops._kernels.methods.selection import place_dtype, rank_of
from jaxops._kernels.methods.windows.schedule import is_innermost
from jaxops._kernels.routines.derivatives import Inputs, Nonlinear
from jaxops._kernels.routines.primitive import Spec
from jaxops._plan.windows import WindowPlan


def quantile(groups: Groups, x: Array, *, q: float) -> Array:
    def of(groups: Groups, x: Array) -> Array:
        if 0 in x.shape:
            return groups.sum(x)
        return Quantile(q)(groups.plan, Inputs(x, groups.mask, groups.count(np.int32)))

    plan, x = groups.plan, x.astype(mean_dtype(x.dtype))
    if not isinstance(plan, WindowPlan) or is_portable():
        return groups.as_partition(of, x)
    if plan.taps <= MAX_NETWORK_TAPS or not is_innermost(plan.shape, plan.axes[-1]):
        return of(groups, x)
    # Bisection makes hundreds of passes, which repay a transpose that lets them vectorise.
    order = sorted(range(x.ndim), key=lambda axis: axis in plan.axes)
    x, mask = jax.tree.map(lambda a: a.transpose(order), (x, groups.mask))
    windows = tuple(w._replace(axis=order.index(w.axis)) for w in plan.windows)
    return of(Groups(WindowPlan(x.shape, windows), mask), x).transpose(np.argsort(order))


@dataclass(frozen=True)
class Quantile(Nonlinear):
    """The parameter is each group's count, and the state is the places of the neighbours."""

    q: float
    exact_reads, is_curved = False, False

    def values(self, method: Method, inputs: Inputs) -> Array:
        return self._between(choice.selection(method, self.q).neighbours(*inputs), inputs)

    def forward(self, method: Method, inputs: Inputs) -> tuple[Array, Parts]:
        locate = choice.selection(method, self.q).located
        neighbours, places = method.barrier.reading(lambda x: locate(x, *inputs[1:]), inputs.x)
        return self._between(neighbours, inputs), places

    def state(self, plan: Any, x: Array) -> tuple[Spec, ...]:
        return (Spec(plan.pooled_shape, place_dtype(plan)),) * 2

    def backward(self, method: Method, g: Array, inputs: Inputs, state: Parts) -> Array:
        parts = g, *state, *self._shares(g, inputs, method.plan)
        return choice.selection(method, self.q).route(parts, _share)

    def tangent(self, method: Method, dx: Array, inputs: Inputs, state: Parts) -> Array:
        parts = *state, *self._shares(dx, inputs, method.plan)
        return choice.selection(method, self.q).follow(dx, parts, _share)

    def read_backward(self, plan: Any, inputs: Inputs) -> Inputs:
        return Inputs(None, None, inputs.parameter)

    def _shares(self, vector: Array, inputs: Inputs, plan: Any) -> Parts:
        """That of the upper neighbour, unless it is always a half where there are two."""
        share = rank_of(self.q, inputs.parameter, wide_dtype(vector.dtype)).share
        return () if self.q == 0.5 else (jnp.broadcast_to(share, plan.pooled_shape),)

    def _between(self, neighbours: Parts, inputs: Inputs) -> Array:
        lower, upper = (Op.SUM.masked(y, inputs.parameter > 0) for y in neighbours)
        share = rank_of(self.q, inputs.parameter, lower.dtype).share
        between = lower * (1 - share) + Op.SUM.masked(upper, share > 0) * share
        y = jnp.where(share > 0, between, lower)
        if self.q != 0.5:  # only halves are exact, and equal neighbours must give themselves
            y = jnp.where(lower == upper, lax.stop_gradient(lower) + displacement(y), y)
        return y.astype(inputs.x.dtype)


def _share(place: Any, g: Array, lower: Array, upper: Array, share: Any = 0.5) -> Parts:
    is_lower, is_upper = (at.astype(np.int32) == place for at in (lower, upper))
    part = jnp.where(lower == upper, 1, jnp.where(is_upper, share, 1 - share))
    return (Op.SUM.masked(widened(g) * part.astype(wide_dtype(g.dtype)), is_lower | is_upper),)
