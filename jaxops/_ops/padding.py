"""Padding and cropping."""

import jax
from jax import Array
from jax.typing import ArrayLike

from jaxops._kernels import padding as kernels
from jaxops._ops import operands
from jaxops._plan.arguments import Ints, Pads
from jaxops._plan.errors import public
from jaxops._plan.padding import pad_options


@public
def pad(
    x: ArrayLike,
    padding: Pads,
    *,
    mode: str = "constant",
    value: ArrayLike = 0,
    axes: Ints | None = None,
) -> Array:
    """Add elements at the ends of axes, or crop them.

    Args:
        x: An array of any rank.
        padding: An int, or one `(lo, hi)` pair per axis. Beside `axes`, also one int per axis.
            It implies the axes as the `window` of `max_pool` does. Negative amounts crop, and
            cropping comes first.
        mode: `"constant"`, `"reflect"`, `"symmetric"`, `"edge"` or `"wrap"`, as in `numpy.pad`.
        value: What `"constant"` pads with. It may be traced.
        axes: The axes to pad.

    Returns:
        An array of shape `pad_shape(x.shape, padding, ...)` and the dtype of `x`.

    Examples:
        >>> jaxops.pad(jnp.array([1, 2, 3]), 2, mode="reflect")
        Array([3, 2, 1, 2, 3, 2, 1], dtype=int32)
        >>> jaxops.pad(jnp.array([1, 2, 3]), (-1, 2), axes=0)
        Array([2, 3, 0, 0], dtype=int32)
    """
    x = operands.array("x", x)
    options = pad_options(padding, mode, axes)
    plan = options.plan(x.shape)
    if type(value) is int and value == 0:  # spares the default a transfer to the device
        return kernels.pad(plan, x, None)
    fill = operands.fill("value", value, x.dtype)
    if not isinstance(fill, jax.core.Tracer):
        options.check_value(fill)
    return kernels.pad(plan, x, fill)
