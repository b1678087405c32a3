"""Shape inference, by the same plans that size the ops."""

from typing import Unpack

from jaxops._ops.keywords import spelled_out
from jaxops._plan import arguments
from jaxops._plan.arguments import Ints, OutputShape, Pads, Scales, ShapeLike, Sizes
from jaxops._plan.bins import adaptive_options
from jaxops._plan.errors import public
from jaxops._plan.layout.padding import fit_options, pad_options
from jaxops._plan.layout.patches import patch_plan
from jaxops._plan.layout.regions import region_options
from jaxops._plan.layout.resizing import resampling, resize_options
from jaxops._plan.layout.unpooling import unpool_options
from jaxops._plan.reductions import global_options, reduce_options
from jaxops._plan.segments import segment_plan
from jaxops._plan.windows import Geometry, window_plan


@spelled_out
def pool_shape(shape: ShapeLike, window: Ints, **geometry: Unpack[Geometry]) -> OutputShape:
    """The output shape of `pool`. `None` is an unknown size.

    Examples:
        >>> jaxops.pool_shape((None, 112, 112, 64), 3, strides=2, padding=1)
        (None, 56, 56, 64)
    """
    return window_plan(arguments.shape(shape), window, geometry).output_shape


@public
def pad_shape(shape: ShapeLike, padding: Pads, *, axes: Ints | None = None) -> OutputShape:
    """The output shape of `pad`. `None` is an unknown size.

    Examples:
        >>> jaxops.pad_shape((None, 8, 8, 1), [(1, 2), (0, -3)])
        (None, 11, 5, 1)
    """
    return pad_options(padding, "constant", axes).plan(arguments.shape(shape)).output_shape


@public
def reduce_shape(
    shape: ShapeLike, axis: Ints | None = None, *, keepdims: bool = False
) -> OutputShape:
    """The output shape of `reduce`. `None` is an unknown size.

    Examples:
        >>> jaxops.reduce_shape((None, 128, 384), 1)
        (None, 384)
    """
    return reduce_options(axis, keepdims).plan(arguments.shape(shape)).output_shape


@public
def adaptive_pool_shape(
    shape: ShapeLike, output_size: Sizes, *, axes: Ints | None = None
) -> OutputShape:
    """The output shape of `adaptive_pool`. `None` in `shape` is an unknown size.

    Examples:
        >>> jaxops.adaptive_pool_shape((8, None, 65, 256), (6, None))
        (8, 6, 65, 256)
    """
    return adaptive_options(output_size, axes).plan(arguments.shape(shape)).output_shape


@public
def global_pool_shape(
    shape: ShapeLike, *, axes: Ints | None = None, keepdims: bool = False
) -> OutputShape:
    """The output shape of `global_pool`. `None` is an unknown size.

    Examples:
        >>> jaxops.global_pool_shape((8, None, None, 512))
        (8, 512)
    """
    return global_options(axes, keepdims).plan(arguments.shape(shape)).output_shape


@public
def unpool_shape(shape: ShapeLike, output_size: Ints, *, axes: Ints | None = None) -> OutputShape:
    """The output shape of `max_unpool`. `None` in `shape` is an unknown size.

    Examples:
        >>> jaxops.unpool_shape((None, 16, 16, 3), (32, 33))
        (None, 32, 33, 3)
    """
    return unpool_options(output_size, axes).plan(arguments.shape(shape)).output_shape


@public
def resize_shape(
    shape: ShapeLike, size: Sizes = None, *, scale: Scales = None, axes: Ints | None = None
) -> OutputShape:
    """The output shape of `resize`. `None` in `shape` is an unknown size.

    Examples:
        >>> jaxops.resize_shape((None, 15, 20, 3), scale=1.5)
        (None, 22, 30, 3)
    """
    options = resize_options(size, scale, axes, resampling("linear", False, False))
    return options.plan(arguments.shape(shape)).output_shape


@public
def pad_to_multiple_shape(
    shape: ShapeLike, multiple: Ints, *, axes: Ints | None = None
) -> OutputShape:
    """The output shape of `pad_to_multiple`. `None` is an unknown size.

    Examples:
        >>> jaxops.pad_to_multiple_shape((None, 375, None, 3), 32)
        (None, 384, None, 3)
    """
    options = fit_options("multiple", multiple, "end", "constant", axes)
    return options.output_shape(arguments.shape(shape))


@public
def pad_to_size_shape(shape: ShapeLike, size: Sizes, *, axes: Ints | None = None) -> OutputShape:
    """The output shape of `pad_to_size`. `None` in `shape` is an unknown size.

    Examples:
        >>> jaxops.pad_to_size_shape((8, None, 500, 3), (224, None))
        (8, 224, 500, 3)
    """
    return fit_options("size", size, "end", "constant", axes).output_shape(arguments.shape(shape))


@spelled_out
def sliding_windows_shape(
    shape: ShapeLike, window: Ints, **geometry: Unpack[Geometry]
) -> OutputShape:
    """The output shape of `sliding_windows`. `None` is an unknown size.

    Examples:
        >>> jaxops.sliding_windows_shape((None, 224, 224, 3), (16, 16))
        (None, 14, 14, 3, 16, 16)
    """
    return patch_plan(arguments.shape(shape), window, geometry).output_shape


@public
def segment_shape(shape: ShapeLike, ids_shape: ShapeLike, num_segments: int) -> OutputShape:
    """The output shape of `segment_reduce`. `None` is an unknown size.

    Examples:
        >>> jaxops.segment_shape((8, None, 64), (8, None), 5)
        (8, 5, 64)
    """
    shapes = arguments.shape(shape), arguments.shape(ids_shape, "ids_shape")
    return segment_plan(*shapes, num_segments).output_shape


@public
def roi_align_shape(
    shape: ShapeLike, boxes_shape: ShapeLike, output_size: Ints, *, axes: Ints | None = None
) -> OutputShape:
    """The output shape of `roi_align`. `None` is an unknown size.

    Examples:
        >>> jaxops.roi_align_shape((2, 50, 68, 256), (None, 5), 7)
        (None, 7, 7, 256)
    """
    shapes = arguments.shape(shape), arguments.shape(boxes_shape, "boxes_shape")
    return region_options(output_size, -1, axes).plan(*shapes).output_shape
