"""Groups that each hold all the elements up to one, along an axis."""

import dataclasses
from typing import Any

from jaxops._plan import arguments
from jaxops._plan.axes import named_axes
from jaxops._plan.errors import BadValue
from jaxops._plan.plans import View
from jaxops._plan.sizes import Shape, check_indices_fit, most_elements, resized


@dataclasses.dataclass(frozen=True)
class PrefixPlan:
    """All about it is static but for its resets."""

    shape: Shape
    axis: int
    reverse: bool = False
    holds_in_gaps: bool = False  # even a decay of 0 waits for the next element that has a weight
    masks_only_nan: bool = False  # the mask leaves out the elements that are NaN, and no others
    resets: Any = None  # bools of the input's rank

    overlaps = True

    @property
    def axes(self) -> tuple[int, ...]:
        return (self.axis,)

    @property
    def output_shape(self) -> Shape:
        return self.shape

    @property
    def pooled_shape(self) -> Shape:
        return self.shape

    @property
    def most(self) -> int:
        return most_elements(self.shape, self.axes)

    def with_resets(self, resets: Any) -> "PrefixPlan":
        return dataclasses.replace(self, resets=resets)

    def narrowed(self, axes: set[int]) -> "PrefixPlan":
        axes = {axis for axis in axes if self.resets is None or self.resets.shape[axis] == 1}
        return dataclasses.replace(self, shape=resized(self.shape, dict.fromkeys(axes, 1)))

    def output_sharding(self, sharding: tuple[object, ...]) -> tuple[object, ...]:
        return sharding

    def view(self, axis: int) -> View | None:
        return None if axis == self.axis else View()


def series_axis(shape: Shape, axis: Any) -> int:
    """The one axis that a series runs along, counted from 0."""
    if axis is None and len(shape) != 1:
        fix = "pass the axis that the series run along" if shape else "pass rank 1 or more"
        raise BadValue(f"axis=None is ambiguous for input shape {shape}; {fix}")
    return 0 if axis is None else named_axes(shape, arguments.integer("axis", axis), "axis")[0]


def prefix_plan(shape: Shape, axis: Any, reverse: Any) -> PrefixPlan:
    axis = series_axis(shape, axis)
    check_indices_fit("a running statistic", shape, [axis])
    return PrefixPlan(shape, axis, arguments.flag("reverse", reverse))
