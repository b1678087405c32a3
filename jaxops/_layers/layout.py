"""The layers that pad, unpool, resize and crop boxes."""

from dataclasses import KW_ONLY, dataclass
from typing import Any

import numpy as np
from jax import Array
from jax.typing import ArrayLike

import jaxops
from jaxops._layers.base import LayerConfig, OfOneShape
from jaxops._ops.checks.operands import Numbers
from jaxops._plan import arguments
from jaxops._plan.arguments import Ints, OutputShape, Pads, Scales, ShapeLike, Sizes
from jaxops._plan.axes import parse_axes
from jaxops._plan.errors import BadValue
from jaxops._plan.layout import padding, regions
from jaxops._plan.layout.padding import PadMode, Side
from jaxops._plan.layout.resizing import ResizeMethod, resampling, resize_options
from jaxops._plan.layout.unpooling import unpool_options


@dataclass(kw_only=True)
class _Padding(OfOneShape):
    mode: PadMode = "constant"
    value: Numbers = 0
    axes: Ints | None = None

    def check(self) -> None:
        super().check()
        padding.check_fill_has_effect(self._parsed().mode, not np.any(self.value), self.value)

    def __call__(self, x: ArrayLike) -> Array:
        return type(self).function(x, **self._keywords())


@dataclass
class Pad(_Padding):
    """`jaxops.pad` as a layer.

    Examples:
        >>> jaxops.nnx.Pad(2, mode="reflect").output_shape((8, 28, 28, 1))
        (8, 32, 32, 1)
    """

    function = jaxops.pad
    padding: Pads

    def _parsed(self) -> Any:
        return padding.pad_options(self.padding, self.mode, self.axes)


@dataclass
class PadToMultiple(_Padding):
    """`jaxops.pad_to_multiple` as a layer.

    Examples:
        >>> jaxops.nnx.PadToMultiple(32).output_shape((8, 375, 500, 3))
        (8, 384, 512, 3)
    """

    function = jaxops.pad_to_multiple
    multiple: Ints
    _: KW_ONLY
    side: Side = "end"

    def _parsed(self) -> Any:
        return padding.fit_options("multiple", self.multiple, self.side, self.mode, self.axes)


@dataclass
class PadToSize(_Padding):
    """`jaxops.pad_to_size` as a layer.

    Examples:
        >>> jaxops.nnx.PadToSize(224, side="both").output_shape((8, None, None, 3))
        (8, 224, 224, 3)
    """

    function = jaxops.pad_to_size
    size: Sizes
    _: KW_ONLY
    side: Side = "end"

    def _parsed(self) -> Any:
        return padding.fit_options("size", self.size, self.side, self.mode, self.axes)

    def output_shape(self, input_shape: ShapeLike) -> OutputShape:
        """The shape that a call gives for `input_shape`, in which `None` is an unknown size."""
        return self._parsed().output_shape(arguments.shape(input_shape, "input_shape"))


@dataclass
class MaxUnpool(LayerConfig):
    """`jaxops.max_unpool` as a layer.

    Call it with `(values, indices)`. `output_size` may also come at the call.

    Examples:
        >>> jaxops.nnx.MaxUnpool((32, 32)).output_shape((8, 16, 16, 3))
        (8, 32, 32, 3)
    """

    function = jaxops.max_unpool
    output_size: Ints | None = None
    _: KW_ONLY
    axes: Ints | None = None

    def _parsed(self) -> Any:
        if self.output_size is None:
            return parse_axes(self.axes)
        return unpool_options(self.output_size, self.axes)

    def _size(self, output_size: Ints | None) -> Ints:
        size = self.output_size if output_size is None else output_size
        if size is None:
            raise BadValue("output_size=None; give it to the constructor or to the call")
        return size

    def output_shape(self, input_shape: ShapeLike, output_size: Ints | None = None) -> OutputShape:
        """The shape that a call gives for values of `input_shape`."""
        return jaxops.unpool_shape(input_shape, self._size(output_size), axes=self.axes)

    def __call__(
        self, values: ArrayLike, indices: ArrayLike, output_size: Ints | None = None
    ) -> Array:
        return jaxops.max_unpool(values, indices, self._size(output_size), axes=self.axes)


@dataclass
class Resize(LayerConfig):
    """`jaxops.resize` as a layer.

    Its call may take `size=`, in place of its own size or scale.

    Examples:
        >>> jaxops.nnx.Resize(scale=2).output_shape((8, 16, 16, 3))
        (8, 32, 32, 3)
    """

    function = jaxops.resize
    size: Sizes = None
    _: KW_ONLY
    scale: Scales = None
    method: ResizeMethod = "linear"
    align_corners: bool = False
    antialias: bool = False
    axes: Ints | None = None

    def _parsed(self) -> Any:
        how = resampling(self.method, self.align_corners, self.antialias)
        if self.size is None and self.scale is None:
            return parse_axes(self.axes)
        return resize_options(self.size, self.scale, self.axes, how)

    def _target(self, size: Sizes) -> dict[str, Any]:
        return (
            {"size": self.size, "scale": self.scale}
            if size is None
            else {"size": size, "scale": None}
        )

    def output_shape(self, input_shape: ShapeLike, size: Sizes = None) -> OutputShape:
        """The shape that a call gives for `input_shape`, in which `None` is an unknown size."""
        return jaxops.resize_shape(input_shape, axes=self.axes, **self._target(size))

    def __call__(self, x: ArrayLike, size: Sizes = None) -> Array:
        return jaxops.resize(x, **self._keywords() | self._target(size))


@dataclass
class RoIAlign(LayerConfig):
    """`jaxops.roi_align` as a layer.

    Call it with `(x, boxes)`.

    Examples:
        >>> jaxops.nnx.RoIAlign(7).output_shape((2, 50, 68, 256), (100, 5))
        (100, 7, 7, 256)
    """

    function = jaxops.roi_align
    output_size: Ints
    _: KW_ONLY
    spatial_scale: float = 1.0
    sampling_ratio: int = -1
    aligned: bool = False
    axes: Ints | None = None

    def _parsed(self) -> Any:
        return regions.region_options(self.output_size, self.sampling_ratio, self.axes)

    def output_shape(self, input_shape: ShapeLike, boxes_shape: ShapeLike) -> OutputShape:
        """The shape that a call gives for images and boxes of these shapes."""
        return jaxops.roi_align_shape(input_shape, boxes_shape, self.output_size, axes=self.axes)

    def __call__(self, x: ArrayLike, boxes: ArrayLike) -> Array:
        return jaxops.roi_align(x, boxes, **self._keywords())
