"""Prefixes as a kind of group: each holds the elements up to one, since the last reset."""

from dataclasses import dataclass
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import DTypeLike

from jaxops._kernels.core.decays import Decay
from jaxops._kernels.core.dtypes import widened
from jaxops._kernels.core.indexing import as_index
from jaxops._kernels.core.monoids import Op, added
from jaxops._kernels.groups.grouping import Grouping
from jaxops._kernels.methods.base import Method
from jaxops._kernels.methods.prefixes.plain import Prefixes
from jaxops._kernels.routines.derivatives import Linear
from jaxops._kernels.routines.primitive import Spec
from jaxops._plan.prefixes import PrefixPlan


class PrefixGroups(Grouping):
    is_running = True

    def count(self, dtype: DTypeLike = np.float32) -> Array:
        if self.mask is not None or self.plan.resets is not None:
            return super().count(dtype)
        length, at = as_index(self.plan.shape[self.plan.axis]), self.positions()
        return (length - at if self.plan.reverse else at + 1).astype(dtype)

    def sum(self, x: Array) -> Array:
        if self.decay is None:
            return super().sum(x)
        x = jnp.broadcast_to(Op.SUM.masked(x, self.mask), self.plan.shape)
        return DecayedSum()(self.plan, x, self.decay)

    def dot(self, a: Array, b: Array) -> Array:
        return self.sum(_Product()(None, *jnp.broadcast_arrays(a, b)))


@dataclass(frozen=True)
class DecayedSum(Linear[PrefixPlan, Prefixes]):
    """`(x, decay)` gives `y[i] = decay[i] * y[i - 1] + x[i]`."""

    def forward(self, method: Prefixes, x: Array, decay: Decay) -> Array:
        return method.decayed(decay).sum(x, None, None).astype(x.dtype)

    def backward(self, method: Prefixes, g: Array, decay: Decay) -> Array:
        return method.decayed(decay).spread(Op.SUM, (widened(g),))[0].astype(g.dtype)

    def through_others(self, plan: PrefixPlan, arrays: Any, tangents: Any) -> list[Array]:
        """A change in `decay[i]` adds that change times `y[i - 1]` to the element there."""
        (x, decay), moved = arrays, tangents[1].factor
        if moved is None:
            return []
        y, moved = self(plan, x, decay), jnp.broadcast_to(moved.astype(x.dtype), plan.shape)
        if self.is_transposed:
            return [self(plan, _Before().transposed(plan, _Times()(None, moved, y)), decay)]
        return [self(plan, _Times()(None, moved, _Before()(plan, y)), decay)]


@dataclass(frozen=True)
class _Before(Linear[PrefixPlan, Prefixes]):
    def forward(self, method: Prefixes, x: Array) -> Array:
        return method.before(x)

    def backward(self, method: Prefixes, g: Array) -> Array:
        return method.after(g)


@dataclass(frozen=True)
class _Times(Linear[Any, Method[Any]]):
    """`(tangent, x)`: their product, which is 0 where the tangent or the cotangent is.

    Otherwise a later NaN would reach the derivative of an earlier result, as 0 times NaN.
    """

    def body(self, method: Method[Any], *arrays: Any) -> Array:
        vector, x = arrays
        return vector * jnp.where((vector == 0) & ~jnp.isfinite(x), 0, x)

    def results(self, plan: None, *arrays: Any) -> Spec:
        return Spec(arrays[0].shape, arrays[0].dtype)

    def through_others(self, plan: None, arrays: Any, tangents: Any) -> list[Array]:
        return [] if tangents[1] is None else [self(plan, tangents[1], arrays[0])]


class _Product(_Times):
    """`a * b`, whose derivatives go through `_Times`."""

    def body(self, method: Method[Any], *arrays: Any) -> Array:
        return arrays[0] * arrays[1]

    def jvp(self, plan: None, arrays: Any, tangents: Any) -> tuple[Array, Array]:
        pairs = zip(tangents, arrays[::-1], strict=True)
        return self(plan, *arrays), added(_Times()(None, t, x) for t, x in pairs if t is not None)

    def transpose(self, plan: None, cotangent: Array, *others: Any) -> Array:
        return _Times()(None, cotangent, *others)
