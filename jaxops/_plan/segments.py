"""Groups that are named by an array of ids."""

import dataclasses
from typing import Any

from jaxops._plan import arguments
from jaxops._plan.errors import BadValue
from jaxops._plan.plans import View
from jaxops._plan.sizes import (
    Shape,
    Size,
    check_growth,
    check_indices_fit,
    is_symbolic,
    most_elements,
    resized,
)


@dataclasses.dataclass(frozen=True)
class SegmentPlan:
    """All about it is static but for its ids."""

    shape: Shape
    axis: int
    count: Size
    per_element: bool = False  # the result has the input's shape, as a softmax does
    ids: Any = None

    @property
    def axes(self) -> tuple[int, ...]:
        return (self.axis,)

    @property
    def pooled_shape(self) -> Shape:
        return resized(self.shape, {self.axis: self.count})

    @property
    def output_shape(self) -> Shape:
        return self.shape if self.per_element else self.pooled_shape

    @property
    def overlaps(self) -> bool:
        return False

    @property
    def most(self) -> int:
        return most_elements(self.shape, self.axes)

    def narrowed(self, axes: set[int]) -> "SegmentPlan":
        axes = {axis for axis in axes if axis > self.axis or self.ids.shape[axis] == 1}
        return dataclasses.replace(self, shape=resized(self.shape, dict.fromkeys(axes, 1)))

    def output_sharding(self, sharding: tuple[object, ...]) -> tuple[object, ...]:
        return sharding if self.per_element else resized(sharding, {self.axis: None})

    def view(self, axis: int) -> View | None:
        return None if axis == self.axis else View()


def segment_plan(shape: Shape, ids_shape: Shape, num_segments: Any) -> SegmentPlan:
    if not is_symbolic(num_segments):
        num_segments = arguments.integer("num_segments", num_segments, 0)
    axis = len(ids_shape) - 1
    if not 0 <= axis < len(shape) or not all(
        ids == size or None in (ids, size) or (ids == 1 and other < axis)
        for other, (ids, size) in enumerate(zip(ids_shape, shape, strict=False))
    ):
        raise BadValue(
            f"segment_ids of shape {ids_shape} does not fit input shape {shape}; give it the "
            "input's leading axes, up to the one to reduce, with 1 on a batch axis that shares ids"
        )
    check_indices_fit("segment_ids", shape, [axis])
    check_growth(f"num_segments={num_segments}", shape, {axis: num_segments})
    return SegmentPlan(shape, axis, num_segments)


def check_segment_mask(mask: Shape, shape: Shape, ids_shape: Shape, name: str) -> None:
    fits = all(m in (1, n) for m, n in zip(mask, shape, strict=False))
    if not fits or len(mask) not in (len(ids_shape), len(shape)):
        raise BadValue(
            f"{name} of shape {mask} does not fit input shape {shape}; give it the shape of "
            f"segment_ids, {ids_shape}, or rank {len(shape)}"
        )
