"""Linear routines, from which every hand-written derivative is made.

Reverse mode runs a backward pass of our own, by the platform's method. Unlike with `custom_vjp`,
forward mode and higher derivatives work too.
"""

import dataclasses
from dataclasses import dataclass
from typing import Any, Self

import jax
import jax.numpy as jnp
from jax import Array

from jaxops._kernels.core.monoids import added
from jaxops._kernels.routines.primitive import M, P, Routine, Spec


@dataclass(frozen=True, kw_only=True)
class Linear(Routine[P, M]):
    """A map that is linear in its first argument. Its transpose takes the same other arguments."""

    is_transposed: bool = False

    def forward(self, method: M, x: Any, /, *others: Any) -> Array:
        raise NotImplementedError

    def backward(self, method: M, g: Array, /, *others: Any) -> Any:
        raise NotImplementedError

    def through_others(self, plan: P, arrays: Any, tangents: Any) -> list[Any]:
        """The terms of the tangent that come from the other arrays, unless those are constants."""
        return []

    @property
    def transposed(self) -> Self:
        return dataclasses.replace(self, is_transposed=not self.is_transposed)

    def body(self, method: M, *arrays: Any) -> Array:
        return (self.backward if self.is_transposed else self.forward)(method, *arrays)

    def results(self, plan: P, *arrays: Any) -> Any:
        return Spec(plan.shape if self.is_transposed else plan.pooled_shape, arrays[0].dtype)

    def jvp(self, plan: P, arrays: Any, tangents: Any) -> tuple[Any, Any]:
        y, terms = self(plan, *arrays), self.through_others(plan, arrays, tangents)
        if jax.tree.leaves(tangents[0]):
            moved = jax.tree.map(
                lambda x, t: jnp.zeros_like(x) if t is None else t, arrays[0], tangents[0]
            )
            terms = [self(plan, moved, *arrays[1:]), *terms]
        return y, jax.tree.map(lambda *each: added(each), *terms) if terms else jax.tree.map(
            lambda _: None, y
        )

    def transpose(self, plan: P, cotangent: Array, *others: Any) -> Array:
        return self.transposed(plan, cotangent, *others)
