"""Padding and cropping."""

from typing import Any

from jax import Array
from jax.typing import ArrayLike

from jaxops._kernels.layout import padding as programs
from jaxops._ops.checks import operands
from jaxops._ops.checks.guessing import unless_mapped
from jaxops._ops.checks.operands import Numbers
from jaxops._plan.arguments import Ints, Pads, Sizes
from jaxops._plan.errors import public
from jaxops._plan.layout.padding import (
    FitOptions,
    PadMode,
    PadOptions,
    Side,
    check_fill_has_effect,
    fit_options,
    pad_options,
)


@public
def pad(
    x: ArrayLike,
    padding: Pads,
    *,
    mode: PadMode = "constant",
    value: Numbers = 0,
    axes: Ints | None = None,
) -> Array:
    """Add elements at the ends of axes, or crop them.

    Args:
        x: An array of any rank.
        padding: An int, or one `(lo, hi)` pair per axis. Beside `axes`, also one int per axis.
            It implies the axes as the `window` of `pool` does. Negative amounts crop. The
            modes that copy do so from what is left.
        mode: `"constant"`, `"reflect"`, `"symmetric"`, `"edge"` or `"wrap"`, as in `numpy.pad`.
        value: What `"constant"` pads with. It may be traced. An array, such as a colour,
            broadcasts to `x`, with length 1 on the padded axes.
        axes: The axes to pad. Channels last is `(-3, -2)`, and channels first is `(-2, -1)`.

    Returns:
        An array of shape `pad_shape(x.shape, padding, ...)` and the dtype of `x`.

    Examples:
        >>> jaxops.pad(jnp.array([1, 2, 3]), 2, mode="reflect")
        Array([3, 2, 1, 2, 3, 2, 1], dtype=int32)
        >>> jaxops.pad(jnp.array([1, 2, 3]), (-1, 2), axes=0)
        Array([2, 3, 0, 0], dtype=int32)
    """
    return _pad(operands.array("x", x), pad_options(padding, mode, axes), value)


@public
def pad_to_multiple(
    x: ArrayLike,
    multiple: Ints,
    *,
    side: Side = "end",
    mode: PadMode = "constant",
    value: Numbers = 0,
    axes: Ints | None = None,
) -> Array:
    """Pad axes until their lengths divide by `multiple`. The other arguments are those of `pad`.

    Args:
        multiple: An int, or one per axis. It implies the axes as the `window` of `pool` does.
        side: `"end"`, `"start"`, or `"both"`, with the odd element last.

    Returns:
        An array of shape `pad_to_multiple_shape(x.shape, multiple, ...)` and the dtype of `x`.

    Examples:
        >>> jaxops.pad_to_multiple(jnp.ones((8, 375, 500, 3)), 32, mode="reflect").shape
        (8, 384, 512, 3)
    """
    return _pad(operands.array("x", x), fit_options("multiple", multiple, side, mode, axes), value)


@public
def pad_to_size(
    x: ArrayLike,
    size: Sizes,
    *,
    side: Side = "end",
    mode: PadMode = "constant",
    value: Numbers = 0,
    axes: Ints | None = None,
) -> Array:
    """Pad or crop axes to `size`, at `side`. The other arguments are those of `pad_to_multiple`.

    Args:
        size: An int, or one per axis. `None` keeps a length.

    Returns:
        An array of shape `pad_to_size_shape(x.shape, size, ...)` and the dtype of `x`.

    Examples:
        >>> [jaxops.pad_to_size(jnp.array([1, 2, 3]), n, side="both").tolist() for n in (6, 2)]
        [[0, 1, 2, 3, 0, 0], [1, 2]]
    """
    return _pad(operands.array("x", x), fit_options("size", size, side, mode, axes), value)


def _pad(x: Array, options: PadOptions | FitOptions, value: Any) -> Array:
    sizes = options.padding if isinstance(options, PadOptions) else options.sizes
    x, plan = unless_mapped(x, options.axes, sizes), options.plan(x.shape)
    fill = operands.padding_value(value, x, options.padded_axes(x.shape))
    if fill is not None and not operands.is_traced(fill):
        check_fill_has_effect(plan.mode, not fill.any(), fill)
    return programs.pad(plan, x, fill)
