"""Which axes a reduction or a global pool removes."""

from typing import Any, NamedTuple

from jaxops._plan import arguments
from jaxops._plan.arguments import ParsedInts
from jaxops._plan.axes import choose_axes, named_axes, parse_axes
from jaxops._plan.sizes import Shape


class ReducePlan(NamedTuple):
    shape: Shape
    axes: tuple[int, ...]  # ascending
    keepdims: bool

    def collapse(self, entries: tuple[Any, ...], placeholder: Any) -> tuple[Any, ...]:
        """Per-axis `entries` of the input, as they apply to the output."""
        return tuple(
            placeholder if axis in self.axes else entry
            for axis, entry in enumerate(entries)
            if self.keepdims or axis not in self.axes
        )

    @property
    def output_shape(self) -> Shape:
        return self.collapse(self.shape, 1)


class ReduceOptions(NamedTuple):
    axis: ParsedInts | None
    keepdims: bool

    def plan(self, shape: Shape) -> ReducePlan:
        axes = range(len(shape)) if self.axis is None else named_axes(shape, self.axis, "axis")
        return ReducePlan(shape, tuple(sorted(axes)), self.keepdims)


class GlobalOptions(NamedTuple):
    axes: ParsedInts | None
    keepdims: bool

    def plan(self, shape: Shape) -> ReducePlan:
        return ReducePlan(shape, tuple(sorted(choose_axes(shape, self.axes))), self.keepdims)


def reduce_options(axis: Any, keepdims: Any) -> ReduceOptions:
    axis = arguments.plain("axis", axis)
    if axis != ():  # as in NumPy, no axes is legal
        axis = parse_axes(axis, "axis")
    return ReduceOptions(axis, arguments.flag("keepdims", keepdims))


def global_options(axes: Any, keepdims: Any) -> GlobalOptions:
    return GlobalOptions(parse_axes(axes), arguments.flag("keepdims", keepdims))
