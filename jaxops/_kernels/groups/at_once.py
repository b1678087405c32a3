"""A sum, a mean or an extreme, for which a kernel may count as it goes.

The usual steps are always traced, since only the lowering knows whether there is a kernel. A
routine after them gives either their result or the kernel's. If nothing reads theirs, XLA drops it.

The same is done for the gradient, by a routine that comes after the usual backward steps, and so
before the forward ones. Its kernel needs the cotangent of the result. That reaches it through a
*relay*: an array of zeros that it returns, and whose tangent is added to that of the result.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxops._kernels.methods.base import GroupPlan, Reducer
from jaxops._kernels.routines.primitive import Routine, Spec


def at_once(
    name: str,
    usual: Callable[[Array], Array],
    plan: GroupPlan,
    x: Array,
    mask: Array | None,
    min_count: int,
    empty: Array,
) -> Array:
    """`usual(x)`, which is the finished reduction that has this name."""
    same, relay = _Start(name, min_count, empty.dtype)(plan, x, x, mask)
    return _Result(name, min_count)(plan, usual(same), relay, x, mask, empty)


@dataclass(frozen=True)
class _Step(Routine[GroupPlan, Reducer[Any]]):
    name: str
    min_count: int


@dataclass(frozen=True)
class _Start(_Step):
    """`(a, x, mask)` gives `a`, which is `x` or its tangent, and a relay of this dtype."""

    dtype: np.dtype
    only_hands_on = True

    def body(self, method: Reducer[Any], a: Array, *_: Any) -> tuple[Array, Array]:
        return a, jnp.zeros(method.plan.pooled_shape, self.dtype)

    def results(self, plan: GroupPlan, a: Array, *_: Any) -> tuple[Spec, Spec]:
        return Spec(a.shape, a.dtype), Spec(plan.pooled_shape, self.dtype)

    def jvp(self, plan: GroupPlan, arrays: Any, tangents: Any) -> tuple[Any, Any]:
        moved = (None, None) if tangents[0] is None else self(plan, tangents[0], *arrays[1:])
        return self(plan, *arrays), moved

    def transpose(self, plan: GroupPlan, cotangent: Any, *others: Any) -> Array:
        (dx, g), (x, mask) = cotangent, others
        if x is None:  # the op itself is being transposed, and not its tangent, so `g` is 0
            return dx
        return _Gradient(self.name, self.min_count)(plan, dx, g, x, mask)


class _Result(_Step):
    """`(y, relay, x, mask, empty)` gives `y`."""

    def body(self, method: Reducer[Any], y: Array, _: Any, x: Array, mask: Any, empty: Any) -> Any:
        found = method.compiled_with_count(self.name, x, mask, self.min_count, empty)
        return y if found is None else found.astype(y.dtype)

    def jvp(self, plan: GroupPlan, arrays: Any, tangents: Any) -> tuple[Array, Array | None]:
        dy, relayed = tangents[:2]
        return self(plan, *arrays), dy if relayed is None else dy + relayed

    def transpose(self, plan: GroupPlan, cotangent: Array, *others: Any) -> Array:
        return cotangent


class _Gradient(_Step):
    """`(dx, g, x, mask)` gives `dx`, which the usual steps have made of the cotangent `g`."""

    def body(self, method: Reducer[Any], dx: Array, g: Array, x: Array, mask: Any) -> Array:
        found = method.compiled_gradient_with_count(self.name, g, x, mask, self.min_count)
        return dx if found is None else found.astype(dx.dtype)

    def results(self, plan: GroupPlan, dx: Array, *_: Any) -> Spec:
        return Spec(dx.shape, dx.dtype)

    def jvp(self, plan: GroupPlan, arrays: Any, tangents: Any) -> tuple[Array, Array | None]:
        return self(plan, *arrays), tangents[0]

    def transpose(self, plan: GroupPlan, cotangent: Array, *others: Any) -> Array:
        return cotangent
