"""A sum, a mean or an extreme, for which a kernel may count as it goes."""

from dataclasses import dataclass
from typing import Any

from jax import Array

from jaxops._kernels.methods.base import GroupPlan, Reducer
from jaxops._kernels.routines.primitive import Routine


@dataclass(frozen=True)
class AtOnce(Routine[GroupPlan, Reducer[Any]]):
    """`(y, x, mask, empty)` gives `y`, which is the finished reduction of `x` that has this name.

    If a kernel finds that in one pass, nothing reads `y`, and XLA drops the passes that make it.
    The derivatives are those of `y` either way.
    """

    name: str
    min_count: int

    def body(self, method: Reducer[Any], y: Array, x: Array, mask: Any, empty: Array) -> Array:
        found = method.compiled_with_count(self.name, x, mask, self.min_count, empty)
        return y if found is None else found.astype(y.dtype)

    def jvp(self, plan: GroupPlan, arrays: Any, tangents: Any) -> tuple[Array, Array | None]:
        return self(plan, *arrays), tangents[0]

    def transpose(self, plan: GroupPlan, cotangent: Array, *others: Any) -> Array:
        return cotangent
