"""What a user's function sees in place of elements that take no part, and of empty groups.

A derivative by a value that the function closes over adds up a term for each of those, times 0.
That is NaN if the function is singular there, as it may be at any fixed stand-in. So they *borrow*
the values of one live element and its group, and then compute just what those do.
"""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxops._kernels.groups.grouping import Grouping
from jaxops._kernels.groups.partitions import AxisGroups
from jaxops._plan.reductions import ReducePlan


class Guarded:
    """A partition whose elements, results and counts are all safe to compute with."""

    def __init__(self, groups: Grouping) -> None:
        self.live = None
        if groups.taking_part() is not None or groups.min_count > 1:
            self.live = groups.count(np.int32) >= groups.min_count
            groups = replace(groups, mask=groups.expand(self.live.astype(np.int32)) > 0)
        self.groups = groups

    def _borrowed(self, y: Array) -> Array:
        """The result of the first live group."""
        shape = self.groups.plan.pooled_shape
        return AxisGroups(ReducePlan(shape, tuple(range(len(shape)))), self.live).first(
            lax.stop_gradient(y)
        )

    def results(self, y: Array) -> Array:
        y = jnp.broadcast_to(y, self.groups.plan.pooled_shape)
        return y if self.live is None else jnp.where(self.live, y, self._borrowed(y))

    def elements(self, x: Array) -> Array:
        x = jnp.broadcast_to(x, self.groups.plan.shape)
        if self.groups.mask is None:
            return x
        return jnp.where(self.groups.mask, x, self._borrowed(self.groups.first(x)))

    def expand(self, y: Array) -> Array:
        x = jnp.broadcast_to(self.groups.expand(y), self.groups.plan.shape)
        return x if self.groups.mask is None else jnp.where(self.groups.mask, x, self._borrowed(y))

    def run(self, function: Callable[[Any], Any], x: Any) -> Any:
        """`function(x)`. With no live group to borrow from, no gradient leaves it."""
        x = jax.tree.map(self.elements, x)
        if self.live is None:
            return function(x)
        converted, closed_over = jax.closure_convert(function, x)
        has_any = self.live.any()
        return converted(x, *(jnp.where(has_any, v, lax.stop_gradient(v)) for v in closed_over))
