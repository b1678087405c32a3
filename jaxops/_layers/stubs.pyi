# What the type stubs of the layers share. A layer's result follows its `return_indices`.

from typing import Generic, TypedDict

from jax import Array
from jax.typing import ArrayLike
from typing_extensions import TypeVar

from jaxops._plan.arguments import Ints
from jaxops._plan.windows import Geometry

Result = TypeVar("Result", default=Array, covariant=True)

class Masked(Generic[Result]):
    def __call__(self, x: ArrayLike, *, mask: ArrayLike | None = None) -> Result: ...

class Adaptive(Generic[Result]):
    def __call__(self, x: ArrayLike) -> Result: ...

class Segmented(Generic[Result]):
    def __call__(
        self,
        x: ArrayLike,
        segment_ids: ArrayLike,
        num_segments: int,
        *,
        mask: ArrayLike | None = None,
    ) -> Result: ...

class PoolOptions(Geometry, total=False):
    empty: float | None

class AdaptiveOptions(TypedDict, total=False):
    axes: Ints | None

class ReduceOptions(TypedDict, total=False):
    keepdims: bool
    empty: float | None

class SegmentOptions(TypedDict, total=False):
    indices_are_sorted: bool
    ddof: int
    empty: float | None
