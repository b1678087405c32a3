"""To which lengths a resize takes its axes, and how far apart its outputs lie."""

import math
from typing import Any, Literal, NamedTuple, TypeAlias, get_args

from jaxops._plan import arguments
from jaxops._plan.arguments import ParsedInts
from jaxops._plan.axes import check_lengths, choose_axes, parse_axes, per_axis
from jaxops._plan.errors import BadType, BadValue, show
from jaxops._plan.plans import View, cached
from jaxops._plan.sizes import Shape, check_growth, is_symbolic, resized

ResizeMethod: TypeAlias = Literal[
    "nearest", "nearest-exact", "linear", "cubic", "bilinear", "trilinear", "bicubic"
]


class Stretch(NamedTuple):
    """One axis of a resize."""

    axis: int
    length: int
    outputs: int
    step: float  # from one output to the next, in elements of the input


class Resampling(NamedTuple):
    method: str
    align_corners: bool
    antialias: bool

    @property
    def is_nearest(self) -> bool:
        return self.method.startswith("nearest")


class ResizePlan(NamedTuple):
    shape: Shape
    output_shape: Shape
    stretches: tuple[Stretch, ...]  # without the axes that are copied
    resampling: Resampling

    @property
    def axes(self) -> tuple[int, ...]:
        return tuple(stretch.axis for stretch in self.stretches)

    @property
    def pooled_shape(self) -> Shape:
        return self.output_shape

    def output_sharding(self, sharding: tuple[object, ...]) -> tuple[object, ...]:
        return sharding

    def view(self, axis: int) -> View | None:
        return None if axis in self.axes else View()


class ResizeOptions(NamedTuple):
    name: Literal["size", "scale"]
    amounts: Any  # a number, or for each axis a number or `None`
    axes: ParsedInts | None
    resampling: Resampling

    @cached
    def plan(self, shape: Shape) -> ResizePlan:
        axes, cause = choose_axes(shape, self.axes, *self[:2]), f"{self.name}={self.amounts}"
        lengths, stretches = {}, []
        for axis, amount in zip(axes, per_axis(*self[:2], axes, shape), strict=True):
            length = shape[axis]
            if amount is None or (length is None and self.name == "scale"):
                continue
            if is_symbolic(length) or length == 0:
                raise BadValue(
                    f"{cause} cannot resize axis {axis} of input shape {shape}; "
                    "give that axis a fixed length of 1 or more"
                )
            lengths[axis] = (
                amount if self.name == "size" else math.floor(min(length * amount, 2**63))
            )
            if lengths[axis] < 1:
                raise BadValue(
                    f"{cause} leaves axis {axis} of shape {shape} empty; use a larger one"
                )
            if length is not None:
                stretches += self._stretch(axis, length, lengths[axis], amount)
        check_growth(cause, shape, lengths)
        return ResizePlan(shape, resized(shape, lengths), tuple(sorted(stretches)), self.resampling)

    def _stretch(self, axis: int, length: int, outputs: int, amount: float) -> list[Stretch]:
        method, align_corners, antialias = self.resampling
        step = 1 / amount if self.name == "scale" else length / outputs
        if align_corners:
            step = (length - 1) / (outputs - 1) if outputs > 1 else 0
        is_copy = length == outputs and (step == 1 or method == "linear" or antialias)
        return [] if is_copy else [Stretch(axis, length, outputs, step)]


def resampling(method: Any, align_corners: Any, antialias: Any) -> Resampling:
    method = arguments.choice("method", method, get_args(ResizeMethod))
    flags = arguments.flag("align_corners", align_corners), arguments.flag("antialias", antialias)
    found = Resampling(method.removeprefix("bi").removeprefix("tri"), *flags)
    given = [f"{name}=True" for name, flag in zip(found._fields[1:], flags, strict=True) if flag]
    if given and (found.is_nearest or all(flags)):
        other = f"method={method!r}" if found.is_nearest else given[1]
        raise BadValue(f"{given[0]} does not go with {other}; leave one of them out")
    return found


def resize_options(size: Any, scale: Any, axes: Any, how: Resampling) -> ResizeOptions:
    if (size is None) == (scale is None):
        raise BadType(f"{show('size', size)}, {show('scale', scale)}; give exactly one of them")
    axes = parse_axes(axes)
    if scale is None:
        options = ResizeOptions("size", arguments.optional_sizes("size", size), axes, how)
    else:
        options = ResizeOptions("scale", arguments.scales("scale", scale), axes, how)
    check_lengths(axes, **{options.name: options.amounts})
    return options
