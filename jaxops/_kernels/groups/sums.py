"""Sums over any kind of group, and counts of their elements."""

import dataclasses
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxops._kernels.core.dtypes import widened
from jaxops._kernels.core.monoids import Op
from jaxops._kernels.methods.base import GroupPlan, Reducer
from jaxops._kernels.routines.derivatives import Linear
from jaxops._kernels.routines.primitive import Routine, Spec


@dataclasses.dataclass(frozen=True)
class Sum(Linear[GroupPlan, Reducer[Any]]):
    """`(x, mask, divisor)`: each group's sum, over its divisor unless that is `None`."""

    of_products: bool = False

    def forward(self, method: Reducer[Any], x: Array, mask: Any, divisor: Any) -> Array:
        y = method.sum_of_products(x, mask) if self.of_products else method.sum(x, mask, divisor)
        return y.astype(x.dtype)

    def backward(self, method: Reducer[Any], g: Array, mask: Any, divisor: Any) -> Array:
        share = widened(g)
        if divisor is not None:
            share /= divisor.astype(share.dtype)
        if not method.plan.overlaps:
            share = share.astype(g.dtype)  # nothing is added, so nothing is lost
        (dx,) = method.spread(Op.SUM, (share,))
        return jnp.broadcast_to(Op.SUM.masked(dx, mask).astype(g.dtype), method.plan.shape)


@dataclasses.dataclass(frozen=True)
class Count(Routine[GroupPlan, Reducer[Any]]):
    dtype: np.dtype

    def body(self, method: Reducer[Any], mask: Array) -> Array:
        return jnp.broadcast_to(method.count(mask, self.dtype), method.plan.pooled_shape)

    def results(self, plan: GroupPlan, mask: Array) -> Spec:
        return Spec(plan.pooled_shape, self.dtype)


class IsRead(Routine[GroupPlan, Reducer[Any]]):
    """Which elements are in some group."""

    @classmethod
    def of(cls, plan: GroupPlan) -> Array:
        return cls()(plan, jnp.ones(plan.pooled_shape, np.float32))

    def body(self, method: Reducer[Any], ones: Array) -> Array:
        return jnp.broadcast_to(method.spread(Op.SUM, (ones,))[0] > 0, method.plan.shape)

    def results(self, plan: GroupPlan, ones: Array) -> Spec:
        return Spec(plan.shape, bool)
