"""Shape inference, by the same plans that size the ops."""

from jaxops._plan import arguments
from jaxops._plan.arguments import Ints, Pads, ShapeLike, Sizes
from jaxops._plan.errors import public
from jaxops._plan.padding import pad_options
from jaxops._plan.reductions import global_options, reduce_options
from jaxops._plan.resizing import adaptive_options, unpool_options
from jaxops._plan.windows import window_options


@public
def pool_shape(
    shape: ShapeLike,
    window: Ints,
    *,
    strides: Ints | None = None,
    padding: str | Pads = "valid",
    dilation: Ints = 1,
    ceil_mode: bool = False,
    axes: Ints | None = None,
) -> tuple[int | None, ...]:
    """The output shape of `max_pool` or any other window pool. `None` is an unknown size.

    Examples:
        >>> jaxops.pool_shape((None, 112, 112, 64), 3, strides=2, padding=1)
        (None, 56, 56, 64)
    """
    options = window_options(window, strides, padding, dilation, ceil_mode, axes)
    return options.plan(arguments.shape(shape)).output_shape


@public
def pad_shape(
    shape: ShapeLike, padding: Pads, *, axes: Ints | None = None
) -> tuple[int | None, ...]:
    """The output shape of `pad`. `None` is an unknown size.

    Examples:
        >>> jaxops.pad_shape((None, 8, 8, 1), [(1, 2), (0, -3)])
        (None, 11, 5, 1)
    """
    return pad_options(padding, "constant", axes).plan(arguments.shape(shape)).output_shape


@public
def reduce_shape(
    shape: ShapeLike, axis: Ints | None = None, *, keepdims: bool = False
) -> tuple[int | None, ...]:
    """The output shape of `reduce_max` or any other reduction. `None` is an unknown size.

    Examples:
        >>> jaxops.reduce_shape((None, 128, 384), 1)
        (None, 384)
    """
    return reduce_options(axis, keepdims).plan(arguments.shape(shape)).output_shape


@public
def adaptive_pool_shape(
    shape: ShapeLike, output_size: Sizes, *, axes: Ints | None = None
) -> tuple[int | None, ...]:
    """The output shape of an adaptive pool. `None` in `shape` is an unknown size.

    Examples:
        >>> jaxops.adaptive_pool_shape((8, None, 65, 256), (6, None))
        (8, 6, 65, 256)
    """
    return adaptive_options(output_size, axes).plan(arguments.shape(shape)).output_shape


@public
def global_pool_shape(
    shape: ShapeLike, *, axes: Ints | None = None, keepdims: bool = False
) -> tuple[int | None, ...]:
    """The output shape of a global pool or `gem_pool`. `None` is an unknown size.

    Examples:
        >>> jaxops.global_pool_shape((8, None, None, 512))
        (8, 512)
    """
    return global_options(axes, keepdims).plan(arguments.shape(shape)).output_shape


@public
def unpool_shape(
    shape: ShapeLike, output_size: Ints, *, axes: Ints | None = None
) -> tuple[int | None, ...]:
    """The output shape of `max_unpool`. `None` in `shape` is an unknown size.

    Examples:
        >>> jaxops.unpool_shape((None, 16, 16, 3), (32, 33))
        (None, 32, 33, 3)
    """
    return unpool_options(output_size, axes).plan(arguments.shape(shape)).output_shape
