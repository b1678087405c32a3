"""Reductions over whole axes."""

from typing import Literal, overload

from jax import Array
from jax.typing import ArrayLike

from jaxops._kernels import products, sums
from jaxops._kernels.algebra import Op
from jaxops._ops import families, operands
from jaxops._ops.operands import Indexed
from jaxops._plan.arguments import Ints
from jaxops._plan.errors import public
from jaxops._plan.reductions import reduce_options


@overload
def reduce_max(
    x: ArrayLike,
    axis: Ints | None = None,
    *,
    keepdims: bool = False,
    mask: ArrayLike | None = None,
    empty: ArrayLike | None = None,
    return_indices: Literal[False] = False,
) -> Array: ...
@overload
def reduce_max(
    x: ArrayLike,
    axis: Ints | None = None,
    *,
    keepdims: bool = False,
    mask: ArrayLike | None = None,
    empty: ArrayLike | None = None,
    return_indices: Literal[True],
) -> Indexed: ...
@overload
def reduce_max(
    x: ArrayLike,
    axis: Ints | None = None,
    *,
    keepdims: bool = False,
    mask: ArrayLike | None = None,
    empty: ArrayLike | None = None,
    return_indices: bool,
) -> Array | Indexed: ...
@public
def reduce_max(
    x: ArrayLike,
    axis: Ints | None = None,
    *,
    keepdims: bool = False,
    mask: ArrayLike | None = None,
    empty: ArrayLike | None = None,
    return_indices: bool = False,
) -> Array | Indexed:
    """The largest element over `axis`.

    Unlike `jnp.max`, it gives the whole gradient to the first largest element in row-major
    order, or to the first NaN.

    Args:
        x: An array of any rank, of floats, integers or bools.
        axis: An axis, several, or `None` for all.
        keepdims: Keep the reduced axes, with length 1.
        mask: Nonzero where an element takes part. It has the rank of `x` and broadcasts, or
            has the shape of `x` without the last axis, if that axis is not reduced.
        empty: The result where no element takes part. Defaults to the dtype's least value.
        return_indices: Also return each winner's flat position over the reduced axes, or -1.

    Returns:
        An array of shape `reduce_shape(x.shape, axis, ...)` and the dtype of `x`. With
        `return_indices`, that and an int32 array of the same shape.

    Examples:
        >>> jaxops.reduce_max(jnp.array([[5, 5, 2], [1, 3, 4]]), 1, return_indices=True)
        (Array([5, 4], dtype=int32), Array([0, 2], dtype=int32))
    """
    x = operands.ordered(x)
    plan = reduce_options(axis, keepdims).plan(x.shape)
    keep = operands.mask(mask, plan)
    return families.extreme("reduce_max", Op.MAX, plan, x, keep, empty, return_indices)


@overload
def reduce_min(
    x: ArrayLike,
    axis: Ints | None = None,
    *,
    keepdims: bool = False,
    mask: ArrayLike | None = None,
    empty: ArrayLike | None = None,
    return_indices: Literal[False] = False,
) -> Array: ...
@overload
def reduce_min(
    x: ArrayLike,
    axis: Ints | None = None,
    *,
    keepdims: bool = False,
    mask: ArrayLike | None = None,
    empty: ArrayLike | None = None,
    return_indices: Literal[True],
) -> Indexed: ...
@overload
def reduce_min(
    x: ArrayLike,
    axis: Ints | None = None,
    *,
    keepdims: bool = False,
    mask: ArrayLike | None = None,
    empty: ArrayLike | None = None,
    return_indices: bool,
) -> Array | Indexed: ...
@public
def reduce_min(
    x: ArrayLike,
    axis: Ints | None = None,
    *,
    keepdims: bool = False,
    mask: ArrayLike | None = None,
    empty: ArrayLike | None = None,
    return_indices: bool = False,
) -> Array | Indexed:
    """The smallest element over `axis`.

    The arguments are those of `reduce_max`. `empty` defaults to the dtype's greatest value.

    Returns:
        An array of shape `reduce_shape(x.shape, axis, ...)` and the dtype of `x`. With
        `return_indices`, that and an int32 array of the same shape.

    Examples:
        >>> jaxops.reduce_min(jnp.array([4, 2, 0]), mask=jnp.array([1, 1, 0]))
        Array(2, dtype=int32)
    """
    x = operands.ordered(x)
    plan = reduce_options(axis, keepdims).plan(x.shape)
    keep = operands.mask(mask, plan)
    return families.extreme("reduce_min", Op.MIN, plan, x, keep, empty, return_indices)


@public
def reduce_sum(
    x: ArrayLike,
    axis: Ints | None = None,
    *,
    keepdims: bool = False,
    mask: ArrayLike | None = None,
) -> Array:
    """The sum over `axis`. The arguments are those of `reduce_max`.

    Returns:
        An array of shape `reduce_shape(x.shape, axis, ...)`, in the dtype of `jnp.sum(x)`.

    Examples:
        >>> jaxops.reduce_sum(jnp.array([1.0, 2.0, jnp.nan]), mask=jnp.array([1, 1, 0]))
        Array(3., dtype=float32)
    """
    x = operands.array("x", x)
    plan = reduce_options(axis, keepdims).plan(x.shape)
    return sums.total(plan, x, operands.mask(mask, plan))


@public
def reduce_mean(
    x: ArrayLike,
    axis: Ints | None = None,
    *,
    keepdims: bool = False,
    mask: ArrayLike | None = None,
    weights: ArrayLike | None = None,
    empty: ArrayLike | None = None,
) -> Array:
    """The mean over `axis`. The other arguments are those of `reduce_max`.

    Args:
        weights: Real numbers, shaped like a mask, for `sum(weights * x) / sum(weights)`. That is
            differentiable in both. Unlike a mask, a weight of 0 does not keep NaN out.
        empty: The result over no elements, or where the weights sum to 0. Defaults to 0.

    Returns:
        A float array of shape `reduce_shape(x.shape, axis, ...)`.

    Examples:
        >>> tokens = jnp.array([[[1.0, 2.0], [3.0, 4.0], [9.0, 9.0]]])
        >>> jaxops.reduce_mean(tokens, 1, mask=jnp.array([[1, 1, 0]]))
        Array([[2., 3.]], dtype=float32)
    """
    x = operands.array("x", x)
    plan = reduce_options(axis, keepdims).plan(x.shape)
    return families.mean(plan, x, mask, weights, empty)


@public
def reduce_prod(
    x: ArrayLike,
    axis: Ints | None = None,
    *,
    keepdims: bool = False,
    mask: ArrayLike | None = None,
) -> Array:
    """The product over `axis`. The arguments are those of `reduce_max`.

    It and its gradient are right whenever they fit the dtype, in any order of the factors.

    Returns:
        An array of shape `reduce_shape(x.shape, axis, ...)`, in the dtype of `jnp.prod(x)`.

    Examples:
        >>> jax.grad(jaxops.reduce_prod)(jnp.array([3.0, 0.0, 5.0]))
        Array([ 0., 15.,  0.], dtype=float32)
    """
    x = operands.array("x", x)
    plan = reduce_options(axis, keepdims).plan(x.shape)
    return products.product(plan, x, operands.mask(mask, plan))


@public
def reduce_var(
    x: ArrayLike,
    axis: Ints | None = None,
    *,
    keepdims: bool = False,
    mask: ArrayLike | None = None,
    ddof: int = 0,
    empty: ArrayLike | None = None,
) -> Array:
    """The variance over `axis`. A large mean costs it no accuracy.

    The other arguments are those of `reduce_max`.

    Args:
        ddof: Divide by the number of elements less this.
        empty: The result over `ddof` elements or fewer. Defaults to 0.

    Returns:
        A real array of shape `reduce_shape(x.shape, axis, ...)`, in the dtype of an average.

    Examples:
        >>> jaxops.reduce_var(jnp.array([1.0, 5.0, jnp.nan]), mask=jnp.array([1, 1, 0]))
        Array(4., dtype=float32)
    """
    x = operands.array("x", x)
    plan = reduce_options(axis, keepdims).plan(x.shape)
    return families.variance(plan, x, operands.mask(mask, plan), ddof, empty, root=False)


@public
def reduce_std(
    x: ArrayLike,
    axis: Ints | None = None,
    *,
    keepdims: bool = False,
    mask: ArrayLike | None = None,
    ddof: int = 0,
    empty: ArrayLike | None = None,
) -> Array:
    """The standard deviation over `axis`. On constant input it is 0, as is its gradient.

    The arguments and the result are those of `reduce_var`.

    Examples:
        >>> jaxops.reduce_std(jnp.array([1.0, 5.0, jnp.nan]), mask=jnp.array([1, 1, 0]))
        Array(2., dtype=float32)
    """
    x = operands.array("x", x)
    plan = reduce_options(axis, keepdims).plan(x.shape)
    return families.variance(plan, x, operands.mask(mask, plan), ddof, empty, root=True)
