"""Pools over sliding windows."""

from typing import Any

from jax import Array
from jax.typing import ArrayLike

from jaxops._kernels import norms, sum_pools
from jaxops._kernels.algebra import Op
from jaxops._kernels.extreme_pools import extreme_pool
from jaxops._ops import operands
from jaxops._plan import arguments
from jaxops._plan.arguments import Ints, Pads
from jaxops._plan.errors import public
from jaxops._plan.windows import window_options


@public
def max_pool(
    x: ArrayLike,
    window: Ints,
    *,
    strides: Ints | None = None,
    padding: str | Pads = "valid",
    dilation: Ints = 1,
    ceil_mode: bool = False,
    axes: Ints | None = None,
    mask: ArrayLike | None = None,
    empty: ArrayLike | None = None,
    return_indices: bool = False,
) -> Any:
    """The largest element of each window.

    The first largest element in row-major order, or the first NaN, gets the index and the
    whole gradient. Padding and masked elements never win.

    Args:
        x: An array of any rank, of floats, integers or bools.
        window: The window's size. A sequence of n sizes pools the n axes before the last, or
            all axes if `x` has n. An int pools all axes but the first and the last.
        strides: The step between windows. Defaults to `window`.
        padding: An int, an int or a `(lo, hi)` pair per axis, or one of `"valid"`, `"same"`,
            `"same_lower"` and `"causal"`.
        dilation: The step between a window's taps.
        ceil_mode: Keep a last window that overhangs the end.
        axes: The axes to pool, in the order of the other options. Channels first is `(2, 3)`.
        mask: Nonzero where an element takes part. It has the rank of `x` and broadcasts, or
            has the shape of `x` without the last axis.
        empty: The result for a window with no element. Defaults to the dtype's least value.
        return_indices: Also return each winner's flat position over the pooled axes, or -1.

    Returns:
        An array of shape `pool_shape(x.shape, window, ...)` and the dtype of `x`. With
        `return_indices`, that and an int32 array of the same shape.

    Examples:
        >>> x = jnp.array([3.0, 9.0, 1.0, 4.0, 7.0, 2.0])
        >>> jaxops.max_pool(x, 3, strides=2, ceil_mode=True)
        Array([9., 7., 7.], dtype=float32)
        >>> jaxops.max_pool(jnp.ones((8, 32, 32, 3)), (2, 2)).shape
        (8, 16, 16, 3)
    """
    options = window_options(window, strides, padding, dilation, ceil_mode, axes)
    return operands.extreme(extreme_pool, Op.MAX, options, x, mask, empty, return_indices)


@public
def min_pool(
    x: ArrayLike,
    window: Ints,
    *,
    strides: Ints | None = None,
    padding: str | Pads = "valid",
    dilation: Ints = 1,
    ceil_mode: bool = False,
    axes: Ints | None = None,
    mask: ArrayLike | None = None,
    empty: ArrayLike | None = None,
    return_indices: bool = False,
) -> Any:
    """The smallest element of each window.

    The arguments are those of `max_pool`. `empty` defaults to the dtype's greatest value.

    Returns:
        An array of shape `pool_shape(x.shape, window, ...)` and the dtype of `x`. With
        `return_indices`, that and an int32 array of the same shape.

    Examples:
        >>> jaxops.min_pool(jnp.array([3, 9, 4, 1]), 2, return_indices=True)
        (Array([3, 1], dtype=int32), Array([0, 3], dtype=int32))
    """
    options = window_options(window, strides, padding, dilation, ceil_mode, axes)
    return operands.extreme(extreme_pool, Op.MIN, options, x, mask, empty, return_indices)


@public
def avg_pool(
    x: ArrayLike,
    window: Ints,
    *,
    strides: Ints | None = None,
    padding: str | Pads = "valid",
    dilation: Ints = 1,
    ceil_mode: bool = False,
    axes: Ints | None = None,
    mask: ArrayLike | None = None,
    count_include_pad: bool = False,
) -> Array:
    """The mean of each window, or 0 for a window with no element.

    The geometry and `mask` are those of `max_pool`.

    Args:
        count_include_pad: Count the taps on the declared padding in the divisor. PyTorch and
            Flax do so by default. Taps in the overhang of `ceil_mode` never count.

    Returns:
        An array of shape `pool_shape(x.shape, window, ...)`. Floats keep their dtype, and
        half precision accumulates in float32. Integers give floats.

    Examples:
        >>> jaxops.avg_pool(jnp.array([3.0, 6.0, 9.0, 12.0]), 3, strides=1, padding="same")
        Array([ 4.5,  6. ,  9. , 10.5], dtype=float32)
    """
    x = operands.array("x", x)
    plan = window_options(window, strides, padding, dilation, ceil_mode, axes).plan(x.shape)
    include_pad = arguments.flag("count_include_pad", count_include_pad)
    return sum_pools.avg_pool(plan, x, operands.mask(mask, plan), include_pad=include_pad)


@public
def sum_pool(
    x: ArrayLike,
    window: Ints,
    *,
    strides: Ints | None = None,
    padding: str | Pads = "valid",
    dilation: Ints = 1,
    ceil_mode: bool = False,
    axes: Ints | None = None,
    mask: ArrayLike | None = None,
) -> Array:
    """The sum of each window.

    The geometry and `mask` are those of `max_pool`. Long windows are summed in a tree, never as
    a difference of running totals.

    Returns:
        An array of shape `pool_shape(x.shape, window, ...)`, in the dtype of `jnp.sum(x)`.

    Examples:
        >>> jaxops.sum_pool(jnp.array([1, 2, 3, 4]), 3, strides=1, padding="causal")
        Array([1, 3, 6, 9], dtype=int32)
    """
    x = operands.array("x", x)
    plan = window_options(window, strides, padding, dilation, ceil_mode, axes).plan(x.shape)
    return sum_pools.sum_pool(plan, x, operands.mask(mask, plan))


@public
def prod_pool(
    x: ArrayLike,
    window: Ints,
    *,
    strides: Ints | None = None,
    padding: str | Pads = "valid",
    dilation: Ints = 1,
    ceil_mode: bool = False,
    axes: Ints | None = None,
    mask: ArrayLike | None = None,
) -> Array:
    """The product of each window. Its derivatives are exact at zeros.

    The geometry and `mask` are those of `max_pool`.

    Returns:
        An array of shape `pool_shape(x.shape, window, ...)`, in the dtype of `jnp.prod(x)`.

    Examples:
        >>> jax.grad(lambda x: jaxops.prod_pool(x, 2).sum())(jnp.array([2.0, 0.0, 4.0, 3.0]))
        Array([0., 2., 3., 4.], dtype=float32)
    """
    x = operands.array("x", x)
    plan = window_options(window, strides, padding, dilation, ceil_mode, axes).plan(x.shape)
    return sum_pools.prod_pool(plan, x, operands.mask(mask, plan))


@public
def lp_pool(
    x: ArrayLike,
    window: Ints,
    *,
    strides: Ints | None = None,
    padding: str | Pads = "valid",
    dilation: Ints = 1,
    ceil_mode: bool = False,
    axes: Ints | None = None,
    mask: ArrayLike | None = None,
    p: ArrayLike = 2,
) -> Array:
    """The Lp norm of each window: `sum(abs(x) ** p) ** (1 / p)`.

    It does not overflow where the result fits, and zero elements get gradient 0. The geometry
    and `mask` are those of `max_pool`.

    Args:
        p: A real number above 0, or inf. It may be traced, and so learned. An invalid traced
            `p` gives NaN.

    Returns:
        A float array of shape `pool_shape(x.shape, window, ...)`.

    Examples:
        >>> jaxops.lp_pool(jnp.array([0.0, 0.0, -3.0, 4.0]), 2)
        Array([0., 5.], dtype=float32)
    """
    x = operands.array("x", x)
    plan = window_options(window, strides, padding, dilation, ceil_mode, axes).plan(x.shape)
    keep, p = operands.mask(mask, plan), operands.scalar("p", p, arguments.exponent)
    if isinstance(p, float) and p in norms.SPECIAL_EXPONENTS:
        return norms.lp_pool(plan, x, keep, None, special=p)
    return norms.lp_pool(plan, x, keep, p, special=None)
