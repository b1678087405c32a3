"""The ways back up from a pool."""

from jax import Array
from jax.typing import ArrayLike

from jaxops._kernels.layout import resizing, unpooling
from jaxops._ops.checks import operands
from jaxops._ops.checks.guessing import unless_mapped
from jaxops._plan.arguments import Ints, Scales, Sizes
from jaxops._plan.errors import public
from jaxops._plan.layout.resizing import ResizeMethod, resampling, resize_options
from jaxops._plan.layout.unpooling import unpool_options


@public
def max_unpool(
    values: ArrayLike, indices: ArrayLike, output_size: Ints, *, axes: Ints | None = None
) -> Array:
    """Put pooled values back where they came from, with zeros between.

    Indices out of range, -1 included, are skipped. Among repeats, the last is written and
    alone gets the gradient.

    Args:
        values: The output of a max or min pool.
        indices: Its indices, of the same shape.
        output_size: The lengths of the pooled axes before pooling. It implies the axes as the
            `window` of `pool` does. Beside `axes`, it may be the whole original shape.
        axes: The axes that were pooled.

    Returns:
        An array of shape `unpool_shape(values.shape, output_size, ...)`, in the dtype of `values`.

    Examples:
        >>> values, indices = jaxops.max_pool(jnp.array([3, 9, 4, 1]), 2, return_indices=True)
        >>> jaxops.max_unpool(values, indices, 4)
        Array([0, 9, 4, 0], dtype=int32)
    """
    values, options = operands.array("values", values), unpool_options(output_size, axes)
    plan, indices = options.plan(values.shape), operands.indices(indices, values)
    return unpooling.max_unpool(plan, unless_mapped(values, axes, output_size), indices)


@public
def resize(
    x: ArrayLike,
    size: Sizes = None,
    *,
    scale: Scales = None,
    method: ResizeMethod = "linear",
    align_corners: bool = False,
    antialias: bool = False,
    axes: Ints | None = None,
) -> Array:
    """Resample axes to other lengths, with the numbers of PyTorch's `interpolate`.

    Args:
        x: An array of any rank.
        size: The new lengths, in which `None` keeps one. It implies the axes as the `window` of
            `pool` does.
        scale: In place of `size`, factors. A length of n becomes `floor(n * scale)`, and the factor
            itself places the outputs.
        method: `"nearest"`, `"nearest-exact"`, `"linear"` or `"cubic"`, over any number of axes.
            `"bilinear"`, `"trilinear"` and `"bicubic"` mean the same as the last two.
        align_corners: Put the first and the last output on the first and the last element.
        antialias: When shrinking, widen the filter so that every element counts.
        axes: The axes to resize. Channels first is `(-2, -1)`.

    Returns:
        An array of shape `resize_shape(x.shape, size, ...)`. The nearest methods keep the dtype,
        and the others give that of an average.

    Examples:
        >>> jaxops.resize(jnp.array([0.0, 6.0]), 4).tolist()
        [0.0, 1.5, 4.5, 6.0]
        >>> jaxops.resize(jnp.array([0.0, 6.0]), 4, align_corners=True).tolist()
        [0.0, 2.0, 4.0, 6.0]
    """
    x, how = operands.array("x", x), resampling(method, align_corners, antialias)
    options = resize_options(size, scale, axes, how)
    return resizing.resize(options.plan(x.shape), unless_mapped(x, axes, options.amounts))
