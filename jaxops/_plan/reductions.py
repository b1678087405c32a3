"""Which axes a reduction or a global pool removes."""

from typing import Any, NamedTuple

from jaxops._plan import arguments
from jaxops._plan.arguments import ParsedInts
from jaxops._plan.axes import choose_axes, named_axes, parse_axes
from jaxops._plan.plans import WHOLE_AXIS, View, cached
from jaxops._plan.sizes import Shape, most_elements, resized


class ReducePlan(NamedTuple):
    shape: Shape
    axes: tuple[int, ...]
    keepdims: bool = True
    views: tuple[View, ...] = ()  # one per reduced axis, if this stands for a window pool

    @property
    def overlaps(self) -> bool:
        return False

    @property
    def most(self) -> int:
        return most_elements(self.shape, self.axes)

    def narrowed(self, axes: set[int]) -> "ReducePlan":
        return self._replace(shape=resized(self.shape, dict.fromkeys(axes, 1)))

    def _collapse(self, entries: tuple[Any, ...], placeholder: Any) -> tuple[Any, ...]:
        """Per-axis `entries` of the input, as they apply to the output."""
        return tuple(
            placeholder if axis in self.axes else entry
            for axis, entry in enumerate(entries)
            if self.keepdims or axis not in self.axes
        )

    @property
    def output_shape(self) -> Shape:
        return self._collapse(self.shape, 1)

    @property
    def pooled_shape(self) -> Shape:
        return resized(self.shape, dict.fromkeys(self.axes, 1))

    def output_sharding(self, sharding: tuple[object, ...]) -> tuple[object, ...]:
        return self._collapse(sharding, None)

    def view(self, axis: int) -> View:
        if axis not in self.axes:
            return View()
        return self.views[self.axes.index(axis)] if self.views else WHOLE_AXIS


class ReduceOptions(NamedTuple):
    axis: ParsedInts | None
    keepdims: bool

    @cached
    def plan(self, shape: Shape) -> ReducePlan:
        axes = range(len(shape)) if self.axis is None else named_axes(shape, self.axis, "axis")
        return ReducePlan(shape, tuple(sorted(axes)), self.keepdims)


class GlobalOptions(NamedTuple):
    axes: ParsedInts | None
    keepdims: bool

    @cached
    def plan(self, shape: Shape) -> ReducePlan:
        return ReducePlan(shape, tuple(sorted(choose_axes(shape, self.axes))), self.keepdims)


def reduce_options(axis: Any, keepdims: Any) -> ReduceOptions:
    axis = arguments.static("axis", axis)
    if axis != ():  # as in NumPy, no axes is legal
        axis = parse_axes(axis, "axis")
    return ReduceOptions(axis, arguments.flag("keepdims", keepdims))


def global_options(axes: Any, keepdims: Any) -> GlobalOptions:
    return GlobalOptions(parse_axes(axes), arguments.flag("keepdims", keepdims))
