"""Windows kept whole, and put back together."""

from typing import Unpack

from jax import Array
from jax.typing import ArrayLike

from jaxops._kernels.layout import patches
from jaxops._ops.checks import operands
from jaxops._ops.checks.guessing import unless_mapped
from jaxops._ops.checks.operands import Numbers
from jaxops._ops.keywords import spelled_out
from jaxops._plan import arguments
from jaxops._plan.arguments import Ints, ShapeLike
from jaxops._plan.layout.patches import overlap_plan, patch_plan
from jaxops._plan.windows import Geometry


@spelled_out
def sliding_windows(
    x: ArrayLike, window: Ints, *, value: Numbers = 0, **geometry: Unpack[Geometry]
) -> Array:
    """Every window of a pool, copied out exactly. Any pool is then a reduction of the last axes.

    The geometry is that of `pool`. So `strides` defaults to the window, unlike in NumPy's
    `sliding_window_view` and PyTorch's `unfold`.

    Args:
        value: What taps outside the input hold, as in `pad`.

    Returns:
        An array in the dtype of `x`. Its shape is `pool_shape(x.shape, window, ...)`, then an axis
        of taps for each pooled axis, in the order of `axes`.

    Examples:
        >>> jaxops.sliding_windows(jnp.array([1, 2, 3]), 2, strides=1, padding="causal").tolist()
        [[0, 1], [1, 2], [2, 3]]
    """
    x = operands.array("x", x)
    plan = patch_plan(x.shape, window, geometry)
    x = unless_mapped(x, geometry.get("axes"), window)
    return patches.sliding_windows(plan, x, operands.padding_value(value, x, plan.axes))


@spelled_out
def overlap_add(windows: ArrayLike, shape: ShapeLike, **geometry: Unpack[Geometry]) -> Array:
    """Add windows back where they came from: the transpose of `sliding_windows`.

    It is PyTorch's `fold` and ONNX's `Col2Im`. Its sums have a fixed order.

    Args:
        windows: An array shaped as `sliding_windows` makes it. Its trailing axes are the window,
            which implies the axes as a sequence does in `pool`.
        shape: The shape that the windows were cut from. A batch may be `None`.

    Returns:
        An array of that shape, in the dtype of `jnp.sum(windows)`.

    Examples:
        >>> jaxops.overlap_add(jnp.ones((3, 2)), (4,), strides=1)
        Array([1., 2., 2., 1.], dtype=float32)
    """
    windows = operands.array("windows", windows)
    return patches.overlap_add(
        overlap_plan(windows.shape, arguments.shape(shape), geometry), windows
    )
