"""Boxes on images, and the bins that each is cut into."""

import math
from typing import Any, NamedTuple

from jaxops._plan import arguments
from jaxops._plan.arguments import ParsedInts
from jaxops._plan.axes import as_tuple, named_axes, parse_axes
from jaxops._plan.errors import BadValue
from jaxops._plan.plans import View, cached
from jaxops._plan.sizes import Shape, check_growth, check_indices_fit, is_symbolic, resized


class RegionPlan(NamedTuple):
    shape: Shape
    boxes: Shape  # (n,), or (batch, n)
    height_and_width: tuple[int, ...]  # their axes
    bins: tuple[int, ...]
    samples: int | None  # along each side of a bin, or `None` to follow its length

    @property
    def axes(self) -> tuple[int, ...]:
        return tuple(sorted(self.height_and_width))

    @property
    def output_shape(self) -> Shape:
        lengths = dict(zip(self.height_and_width, self.bins, strict=True))
        return (*self.boxes, *resized(self.shape, lengths)[1:])

    @property
    def pooled_shape(self) -> Shape:
        return self.output_shape

    def output_sharding(self, sharding: tuple[object, ...]) -> tuple[object, ...]:
        batch, *rest = resized(sharding, dict.fromkeys(self.axes))
        return (batch, None, *rest) if len(self.boxes) == 2 else (None, *rest)

    def view(self, axis: int) -> View | None:
        return None


class RegionOptions(NamedTuple):
    bins: tuple[int, ...]
    samples: int | None
    axes: ParsedInts

    @cached
    def plan(self, shape: Shape, boxes: Shape) -> RegionPlan:
        if len(shape) != 4:
            raise BadValue(f"input shape {shape} is not a batch of images; give x rank 4")
        axes = named_axes(shape, self.axes)
        if 0 in axes:
            raise BadValue(f"axes={self.axes} holds the batch; name the height and the width")
        if any(shape[axis] == 0 or is_symbolic(shape[axis]) for axis in axes):
            raise BadValue(
                f"input shape {shape} has nothing fixed to sample; "
                "give the height and the width fixed lengths of 1 or more"
            )
        rows = len(boxes) == 2 and boxes[1] == 5
        per_image = len(boxes) == 3 and boxes[2] == 4
        if not rows and not (per_image and (boxes[0] == shape[0] or None in (boxes[0], shape[0]))):
            raise BadValue(
                f"boxes of shape {boxes} does not fit input shape {shape}; pass (n, 5) rows of "
                f"(image, x1, y1, x2, y2), or ({shape[0]}, n, 4)"
            )
        check_indices_fit("sampling", shape, (0, *axes) if rows else axes)
        plan = RegionPlan(shape, boxes[:-1], axes, self.bins, self.samples)
        spare = (1,) * (len(plan.output_shape) - len(shape))
        cause = f"output_size={self.bins}, for boxes of shape {boxes},"
        check_growth(cause, shape + spare, dict(enumerate(plan.output_shape)))
        return plan


def region_options(output_size: Any, sampling_ratio: Any, axes: Any) -> RegionOptions:
    size, axes = arguments.integers("output_size", output_size, 1), parse_axes(axes)
    bins = size if isinstance(size, tuple) else (size, size)
    axes = (1, 2) if axes is None else axes
    if len(bins) != 2:
        raise BadValue(f"output_size={size} is not (height, width); give one int, or two")
    if len(as_tuple(axes)) != 2:
        raise BadValue(f"axes={axes} is not (height, width); give two axes")
    samples = arguments.integer("sampling_ratio", sampling_ratio)
    return RegionOptions(bins, samples if samples > 0 else None, axes)


def spatial_scale(value: Any) -> float:
    scale = arguments.real("spatial_scale", value)
    if not 0 < scale < math.inf:
        raise BadValue(f"spatial_scale={scale} is not a valid scale; use a finite number above 0")
    return scale
