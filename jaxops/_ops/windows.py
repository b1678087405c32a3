"""Pools over sliding windows."""

from typing import Literal, Unpack, overload

from jax import Array
from jax.typing import ArrayLike

from jaxops._kernels import masks, medians, norms, powers, products, sums
from jaxops._kernels.algebra import Op, mean_dtype
from jaxops._ops import families, operands
from jaxops._ops.operands import Indexed
from jaxops._plan import arguments
from jaxops._plan.arguments import Ints, ShapeLike
from jaxops._plan.windows import Geometry, mask_plan, window_op, window_plan


@overload
def max_pool(
    x: ArrayLike,
    window: Ints,
    *,
    mask: ArrayLike | None = None,
    empty: ArrayLike | None = None,
    return_indices: Literal[False] = False,
    **geometry: Unpack[Geometry],
) -> Array: ...
@overload
def max_pool(
    x: ArrayLike,
    window: Ints,
    *,
    mask: ArrayLike | None = None,
    empty: ArrayLike | None = None,
    return_indices: Literal[True],
    **geometry: Unpack[Geometry],
) -> Indexed: ...
@overload
def max_pool(
    x: ArrayLike,
    window: Ints,
    *,
    mask: ArrayLike | None = None,
    empty: ArrayLike | None = None,
    return_indices: bool,
    **geometry: Unpack[Geometry],
) -> Array | Indexed: ...
@window_op
def max_pool(
    x: ArrayLike,
    window: Ints,
    *,
    mask: ArrayLike | None = None,
    empty: ArrayLike | None = None,
    return_indices: bool = False,
    **geometry: Unpack[Geometry],
) -> Array | Indexed:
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
    x = operands.ordered(x)
    plan = window_plan(x.shape, window, geometry)
    keep = operands.mask(mask, plan)
    return families.extreme("max_pool", Op.MAX, plan.simplest(), x, keep, empty, return_indices)


@overload
def min_pool(
    x: ArrayLike,
    window: Ints,
    *,
    mask: ArrayLike | None = None,
    empty: ArrayLike | None = None,
    return_indices: Literal[False] = False,
    **geometry: Unpack[Geometry],
) -> Array: ...
@overload
def min_pool(
    x: ArrayLike,
    window: Ints,
    *,
    mask: ArrayLike | None = None,
    empty: ArrayLike | None = None,
    return_indices: Literal[True],
    **geometry: Unpack[Geometry],
) -> Indexed: ...
@overload
def min_pool(
    x: ArrayLike,
    window: Ints,
    *,
    mask: ArrayLike | None = None,
    empty: ArrayLike | None = None,
    return_indices: bool,
    **geometry: Unpack[Geometry],
) -> Array | Indexed: ...
@window_op
def min_pool(
    x: ArrayLike,
    window: Ints,
    *,
    mask: ArrayLike | None = None,
    empty: ArrayLike | None = None,
    return_indices: bool = False,
    **geometry: Unpack[Geometry],
) -> Array | Indexed:
    """The smallest element of each window.

    The arguments are those of `max_pool`. `empty` defaults to the dtype's greatest value.

    Returns:
        An array of shape `pool_shape(x.shape, window, ...)` and the dtype of `x`. With
        `return_indices`, that and an int32 array of the same shape.

    Examples:
        >>> jaxops.min_pool(jnp.array([3, 9, 4, 1]), 2, return_indices=True)
        (Array([3, 1], dtype=int32), Array([0, 3], dtype=int32))
    """
    x = operands.ordered(x)
    plan = window_plan(x.shape, window, geometry)
    keep = operands.mask(mask, plan)
    return families.extreme("min_pool", Op.MIN, plan.simplest(), x, keep, empty, return_indices)


@window_op
def avg_pool(
    x: ArrayLike,
    window: Ints,
    *,
    mask: ArrayLike | None = None,
    count_include_pad: bool = False,
    empty: ArrayLike | None = None,
    **geometry: Unpack[Geometry],
) -> Array:
    """The mean of each window.

    The geometry and `mask` are those of `max_pool`.

    Args:
        count_include_pad: Count the taps on the declared padding in the divisor. PyTorch and
            Flax do so by default. Taps in the overhang of `ceil_mode` never count.
        empty: The result for a window with no element. Defaults to 0.

    Returns:
        An array of shape `pool_shape(x.shape, window, ...)`. Floats keep their dtype, and
        half precision accumulates in float32. Integers give floats.

    Examples:
        >>> jaxops.avg_pool(jnp.array([3.0, 6.0, 9.0, 12.0]), 3, strides=1, padding="same")
        Array([ 4.5,  6. ,  9. , 10.5], dtype=float32)
    """
    x = operands.array("x", x)
    plan = window_plan(x.shape, window, geometry)
    include_pad = arguments.flag("count_include_pad", count_include_pad)
    keep, empty = operands.mask(mask, plan), operands.empty(empty, mean_dtype(x.dtype))
    return sums.average(plan.simplest(), x, keep, empty, include_pad=include_pad)


@window_op
def sum_pool(
    x: ArrayLike,
    window: Ints,
    *,
    mask: ArrayLike | None = None,
    **geometry: Unpack[Geometry],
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
    plan = window_plan(x.shape, window, geometry)
    return sums.total(plan.simplest(), x, operands.mask(mask, plan))


@window_op
def prod_pool(
    x: ArrayLike,
    window: Ints,
    *,
    mask: ArrayLike | None = None,
    **geometry: Unpack[Geometry],
) -> Array:
    """The product of each window. It does not overflow on the way, and is exact at zeros.

    The geometry and `mask` are those of `max_pool`.

    Returns:
        An array of shape `pool_shape(x.shape, window, ...)`, in the dtype of `jnp.prod(x)`.

    Examples:
        >>> jax.grad(lambda x: jaxops.prod_pool(x, 2).sum())(jnp.array([2.0, 0.0, 4.0, 3.0]))
        Array([0., 2., 3., 4.], dtype=float32)
    """
    x = operands.array("x", x)
    plan = window_plan(x.shape, window, geometry)
    return products.product(plan.simplest(), x, operands.mask(mask, plan))


@window_op
def lp_pool(
    x: ArrayLike,
    window: Ints,
    *,
    mask: ArrayLike | None = None,
    p: ArrayLike = 2,
    **geometry: Unpack[Geometry],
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
    plan = window_plan(x.shape, window, geometry)
    keep, p = operands.mask(mask, plan), operands.reals("p", p, arguments.exponent)
    if isinstance(p, float) and p in norms.SPECIAL_EXPONENTS:
        return norms.lp_pool(plan, x, keep, None, special=p, or_infinite=False)
    return norms.lp_pool(plan, x, keep, p, special=None, or_infinite=powers.may_be_infinite(p))


@window_op
def var_pool(
    x: ArrayLike,
    window: Ints,
    *,
    mask: ArrayLike | None = None,
    ddof: int = 0,
    empty: ArrayLike | None = None,
    **geometry: Unpack[Geometry],
) -> Array:
    """The variance of each window. A large mean costs it no accuracy.

    The geometry and `mask` are those of `max_pool`.

    Args:
        ddof: Divide by the number of elements less this. pandas' default is 1.
        empty: The result for a window with `ddof` elements or fewer. Defaults to 0.

    Returns:
        A real array of shape `pool_shape(x.shape, window, ...)`, in the dtype of an average.

    Examples:
        >>> jaxops.var_pool(jnp.array([1e6, 1e6, 1e6 + 2]), 2, strides=1)
        Array([0., 1.], dtype=float32)
    """
    x = operands.array("x", x)
    plan = window_plan(x.shape, window, geometry)
    return families.variance(plan.simplest(), x, operands.mask(mask, plan), ddof, empty, root=False)


@window_op
def std_pool(
    x: ArrayLike,
    window: Ints,
    *,
    mask: ArrayLike | None = None,
    ddof: int = 0,
    empty: ArrayLike | None = None,
    **geometry: Unpack[Geometry],
) -> Array:
    """The standard deviation of each window. On a constant window it is 0, as is its gradient.

    The arguments and the result are those of `var_pool`.

    Examples:
        >>> jaxops.std_pool(jnp.array([5.0, 5.0, 9.0]), 2, strides=1)
        Array([0., 2.], dtype=float32)
    """
    x = operands.array("x", x)
    plan = window_plan(x.shape, window, geometry)
    return families.variance(plan.simplest(), x, operands.mask(mask, plan), ddof, empty, root=True)


@window_op
def median_pool(
    x: ArrayLike,
    window: Ints,
    *,
    mask: ArrayLike | None = None,
    empty: ArrayLike | None = None,
    **geometry: Unpack[Geometry],
) -> Array:
    """The median of each window: for an even count, the mean of the middle two.

    The gradient goes to the middle element or two, with ties as a stable sort leaves them. A window
    that holds NaN gives NaN. The geometry and `mask` are those of `max_pool`.

    Args:
        empty: The result for a window with no element. Defaults to 0.

    Returns:
        An array of shape `pool_shape(x.shape, window, ...)`, in the dtype of an average.

    Examples:
        >>> jaxops.median_pool(jnp.array([1, 2, 99, 4, 5]), 3, strides=1, padding="same")
        Array([1.5, 2. , 4. , 5. , 4.5], dtype=float32)
    """
    x = operands.ordered(x)
    plan = window_plan(x.shape, window, geometry)
    keep, empty = operands.mask(mask, plan), operands.empty(empty, mean_dtype(x.dtype))
    return medians.median(plan, x, keep, empty)


@window_op
def pool_mask(
    mask: ArrayLike, shape: ShapeLike, window: Ints, **geometry: Unpack[Geometry]
) -> Array:
    """The mask of a pool's output: true where a window holds any kept element.

    Args:
        mask: The mask of the pool's input.
        shape: The shape of the data, so that the axes resolve as they do in the pool.

    Returns:
        Bools of the mask's rank, with every pooled axis at full length. A mask that ends before a
        pooled axis gains axes up to it.

    Examples:
        >>> jaxops.pool_mask(jnp.array([[1, 0, 0, 0], [1, 1, 1, 0]]), (2, 4, 64), 2).tolist()
        [[True, False], [True, True]]
    """
    keep = operands.flags(mask)
    plan = mask_plan(keep.shape, arguments.shape(shape), window, geometry)
    return masks.pool_mask(plan, keep.reshape(keep.shape + (1,) * (len(plan.shape) - keep.ndim)))
