"""Compiler barriers for code outside a routine, which does not yet know its platform."""

from dataclasses import dataclass
from typing import Any

from jax import Array

from jaxops._kernels.core.barriers import NoBarrier
from jaxops._kernels.methods.base import Method
from jaxops._kernels.routines.derivatives import Linear
from jaxops._kernels.routines.primitive import Spec


@dataclass(frozen=True)
class _Materialized(Linear[Any, Method[Any]]):
    stores_tangent: bool

    def body(self, method: Method[Any], *arrays: Any) -> Array:
        return method.barrier(arrays[0])

    def results(self, plan: Any, *arrays: Any) -> Spec:
        return Spec(arrays[0].shape, arrays[0].dtype)

    def jvp(self, plan: Any, arrays: Any, tangents: Any) -> tuple[Array, Array | None]:
        if self.stores_tangent:
            return super().jvp(plan, arrays, tangents)
        return self(plan, *arrays), tangents[0]


def materialize(x: Array) -> Array:
    """`x`, computed once, so that every read gives the very same numbers."""
    return _Materialized(stores_tangent=False)(None, x)


class DifferentiableBarrier(NoBarrier):
    """Keeps the stages of a fold apart in its derivatives too."""

    def __call__(self, x: Array) -> Array:
        return _Materialized(stores_tangent=True)(None, x)
