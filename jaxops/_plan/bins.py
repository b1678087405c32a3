"""The bins of an adaptive pool."""

from typing import Any, NamedTuple

from jaxops._plan import arguments
from jaxops._plan.arguments import ParsedInts
from jaxops._plan.axes import check_lengths, choose_axes, parse_axes, per_axis
from jaxops._plan.errors import BadValue
from jaxops._plan.plans import View, cached
from jaxops._plan.reductions import ReducePlan
from jaxops._plan.sizes import Shape, check_growth, is_symbolic, most_elements, resized
from jaxops._plan.windows import Window, WindowPlan


class BinPlan(NamedTuple):
    shape: Shape
    axes: tuple[int, ...]
    output_shape: Shape

    @property
    def pooled_shape(self) -> Shape:
        return self.output_shape

    @property
    def overlaps(self) -> bool:
        return True

    @property
    def most(self) -> int:
        return most_elements(self.shape, self.axes)

    def narrowed(self, axes: set[int]) -> "BinPlan":
        old, new = (resized(s, dict.fromkeys(axes, 1)) for s in (self.shape, self.output_shape))
        return self._replace(shape=old, output_shape=new)

    def output_sharding(self, sharding: tuple[object, ...]) -> tuple[object, ...]:
        return sharding

    def view(self, axis: int) -> View | None:
        return View() if self.shape[axis] == self.output_shape[axis] else None

    def simplest(self) -> "BinPlan | WindowPlan | ReducePlan":
        """The window pool or reduction with the same bins, if they tile every axis evenly."""
        windows = []
        for axis in self.axes:
            length, outputs = self.shape[axis], self.output_shape[axis]
            if length != outputs and length % outputs:
                return self
            size = 1 if length == outputs else length // outputs
            windows.append(Window(axis, length, size, size, 1, 0, 0, outputs))
        return WindowPlan(self.shape, tuple(windows)).simplest()


class AdaptiveOptions(NamedTuple):
    output_size: int | tuple[int | None, ...] | None
    axes: ParsedInts | None

    @cached
    def plan(self, shape: Shape) -> BinPlan:
        axes = choose_axes(shape, self.axes, "output_size", self.output_size)
        sizes = per_axis("output_size", self.output_size, axes, shape)
        lengths = {axis: size for axis, size in zip(axes, sizes, strict=True) if size is not None}
        cause = f"output_size={self.output_size}"
        for axis in lengths:
            if is_symbolic(shape[axis]) or shape[axis] == 0:
                raise BadValue(
                    f"{cause} cannot split axis {axis} of input shape {shape} into bins; "
                    "give that axis a fixed length of 1 or more"
                )
        check_growth(cause, shape, lengths)
        return BinPlan(shape, tuple(sorted(axes)), resized(shape, lengths))


def adaptive_options(output_size: Any, axes: Any) -> AdaptiveOptions:
    output_size, axes = arguments.optional_sizes("output_size", output_size), parse_axes(axes)
    check_lengths(axes, output_size=output_size)
    return AdaptiveOptions(output_size, axes)
