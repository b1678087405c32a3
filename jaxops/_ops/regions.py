"""Pooling within boxes."""

from jax import Array
from jax.typing import ArrayLike

from jaxops._kernels.layout import regions as programs
from jaxops._ops.checks import operands
from jaxops._plan import arguments
from jaxops._plan.arguments import Ints
from jaxops._plan.errors import public
from jaxops._plan.layout import regions


@public
def roi_align(
    x: ArrayLike,
    boxes: ArrayLike,
    output_size: Ints,
    *,
    spatial_scale: float = 1.0,
    sampling_ratio: int = -1,
    aligned: bool = False,
    axes: Ints | None = None,
) -> Array:
    """Cut each box into bins, and average bilinear samples in each, as torchvision does.

    It is differentiable in `x` and in the coordinates. A box that is not finite gives NaN.

    Args:
        x: Images of shape `(batch, height, width, channels)`.
        boxes: `(n, 5)` rows of `(image, x1, y1, x2, y2)`, or `(batch, n, 4)`. It may be traced. A
            row whose image is out of range is padding, and gives zeros.
        output_size: The number of bins: an int, or `(height, width)`.
        spatial_scale: What turns the coordinates into pixels of `x`.
        sampling_ratio: The samples along each side of a bin. For 0 or less, the ceiling of that
            side's length, box by box.
        aligned: Subtract 0.5 from the coordinates. Without it, each side of a box is at least 1.
        axes: The height and the width. Channels first is `(-2, -1)`.

    Returns:
        A float array laid out as `x`, with `n`, or `(batch, n)`, in place of the batch.

    Examples:
        >>> image, box = jnp.arange(16.0).reshape(1, 4, 4, 1), jnp.array([[0, 0, 0, 4, 4]])
        >>> jaxops.roi_align(image, box, 2, aligned=True).ravel()
        Array([ 2.5,  4.5, 10.5, 12.5], dtype=float32)
    """
    x, boxes = operands.ordered(x), operands.ordered(boxes, "boxes")
    plan = regions.region_options(output_size, sampling_ratio, axes).plan(x.shape, boxes.shape)
    scale, aligned = regions.spatial_scale(spatial_scale), arguments.flag("aligned", aligned)
    return programs.roi_align(plan, x, boxes, scale=scale, aligned=aligned)
