"""Reductions over whole axes: any, or for a global pool the spatial ones."""

from typing import Unpack

from jax import Array
from jax.typing import ArrayLike

from jaxops._ops import cells
from jaxops._ops.checks.operands import ArrayOrPair, Numbers
from jaxops._ops.keywords import (
    AxisOptions,
    Names,
    OwnOptions,
    Reducing,
    SpatialOptions,
    taking_any_reduction,
)
from jaxops._ops.windows import pool
from jaxops._plan.arguments import Ints
from jaxops._plan.reductions import global_options, reduce_options


@taking_any_reduction
def reduce(
    x: ArrayOrPair,
    reduction: Reducing,
    axis: Ints | None = None,
    *,
    keepdims: bool = False,
    **options: Unpack[OwnOptions],
) -> Array:
    """Any reduction over `axis`. The reduction and its options are those of `pool`.

    Args:
        axis: An axis, several, or `None` for all.
        keepdims: Keep the reduced axes, with length 1.
        mask: Nonzero where an element takes part. It broadcasts to `x`, and may lack its last axis
            if that is not reduced.

    Returns:
        An array of shape `reduce_shape(x.shape, axis, ...)`.

    Examples:
        >>> jaxops.reduce(jnp.array([1e30, 0.0, jnp.nan]), "logsumexp", mask=[1, 1, 0])
        Array(1.e+30, dtype=float32)
    """
    return cells.apply(x, reduction, reduce_options(axis, keepdims).plan, options)


named = Names(pool, reduce)


@named.extreme
def reduce_max(x: ArrayLike, axis: Ints | None = None, **options: Unpack[AxisOptions]) -> Array:
    """The largest element over `axis`.

    Unlike `jnp.max`, it gives the whole gradient to the first largest element in row-major
    order, or to the first NaN.

    Examples:
        >>> jaxops.reduce_max(jnp.array([[5, 5, 2], [1, 3, 4]]), 1, return_indices=True)
        (Array([5, 4], dtype=int32), Array([0, 2], dtype=int32))
    """
    return reduce(x, "max", axis, **options)


@named.extreme
def reduce_min(x: ArrayLike, axis: Ints | None = None, **options: Unpack[AxisOptions]) -> Array:
    """The smallest element over `axis`.

    Examples:
        >>> jaxops.reduce_min(jnp.array([4, 2, 0]), mask=jnp.array([1, 1, 0]))
        Array(2, dtype=int32)
    """
    return reduce(x, "min", axis, **options)


@named.cell
def reduce_sum(
    x: ArrayLike,
    axis: Ints | None = None,
    *,
    weights: ArrayLike | None = None,
    **options: Unpack[AxisOptions],
) -> Array:
    """The sum over `axis`.

    Examples:
        >>> jaxops.reduce_sum(jnp.array([1.0, 2.0, jnp.nan]), mask=jnp.array([1, 1, 0]))
        Array(3., dtype=float32)
    """
    return reduce(x, "sum", axis, weights=weights, **options)


@named.cell
def reduce_mean(
    x: ArrayLike,
    axis: Ints | None = None,
    *,
    weights: ArrayLike | None = None,
    **options: Unpack[AxisOptions],
) -> Array:
    """The mean over `axis`.

    Examples:
        >>> tokens = jnp.array([[[1.0, 2.0], [3.0, 4.0], [9.0, 9.0]]])
        >>> jaxops.reduce_mean(tokens, 1, mask=jnp.array([[1, 1, 0]]))
        Array([[2., 3.]], dtype=float32)
    """
    return reduce(x, "mean", axis, weights=weights, **options)


@named.cell
def reduce_prod(x: ArrayLike, axis: Ints | None = None, **options: Unpack[AxisOptions]) -> Array:
    """The product over `axis`.

    It and its gradient are right whenever they fit the dtype, in any order of the factors.

    Examples:
        >>> jax.grad(jaxops.reduce_prod)(jnp.array([3.0, 0.0, 5.0]))
        Array([ 0., 15.,  0.], dtype=float32)
    """
    return reduce(x, "prod", axis, **options)


@named.cell
def reduce_var(
    x: ArrayLike,
    axis: Ints | None = None,
    *,
    weights: ArrayLike | None = None,
    ddof: int = 0,
    **options: Unpack[AxisOptions],
) -> Array:
    """The variance over `axis`. A large mean costs it no accuracy.

    Examples:
        >>> jaxops.reduce_var(jnp.array([1.0, 5.0, jnp.nan]), mask=jnp.array([1, 1, 0]))
        Array(4., dtype=float32)
    """
    return reduce(x, "var", axis, weights=weights, ddof=ddof, **options)


@named.cell
def reduce_std(
    x: ArrayLike,
    axis: Ints | None = None,
    *,
    weights: ArrayLike | None = None,
    ddof: int = 0,
    **options: Unpack[AxisOptions],
) -> Array:
    """The standard deviation over `axis`. On constant input it is 0, as is its gradient.

    Examples:
        >>> jaxops.reduce_std(jnp.array([1.0, 5.0, jnp.nan]), mask=jnp.array([1, 1, 0]))
        Array(2., dtype=float32)
    """
    return reduce(x, "std", axis, weights=weights, ddof=ddof, **options)


@taking_any_reduction
def global_pool(
    x: ArrayOrPair,
    reduction: Reducing,
    *,
    axes: Ints | None = None,
    keepdims: bool = False,
    **options: Unpack[OwnOptions],
) -> Array:
    """Any reduction over the spatial axes. The reduction and its options are those of `pool`.

    Args:
        x: An array, by default of shape `(batch, ..., channels)`.
        axes: The axes to pool. Defaults to all but the first and the last.
        keepdims: Keep the pooled axes, with length 1.
        mask: Nonzero where an element takes part. It broadcasts to `x`, and may lack its last axis,
            as a tokenizer's attention mask does.

    Returns:
        An array of shape `global_pool_shape(x.shape, ...)`.

    Examples:
        >>> frames, attention = jnp.array([[[1.0], [5.0], [9.0]]]), jnp.array([[0.5, 0.5, 0.0]])
        >>> jaxops.global_pool(frames, "std", weights=attention).tolist()
        [[2.0]]
    """
    plan_for = global_options(axes, keepdims).plan
    return cells.apply(x, reduction, plan_for, options, axes_from=(axes, None))


named_global = Names(pool, global_pool)


@named_global.cell
def global_avg_pool(
    x: ArrayLike, *, weights: ArrayLike | None = None, **options: Unpack[SpatialOptions]
) -> Array:
    """The mean over the spatial axes.

    Examples:
        >>> jaxops.global_avg_pool(jnp.ones((8, 7, 7, 512))).shape
        (8, 512)
    """
    return global_pool(x, "mean", weights=weights, **options)


@named_global.extreme
def global_max_pool(x: ArrayLike, **options: Unpack[SpatialOptions]) -> Array:
    """The largest element over the spatial axes.

    Examples:
        >>> x = jnp.array([[[1.0], [5.0]], [[2.0], [3.0]]])
        >>> jaxops.global_max_pool(x, mask=jnp.array([[1, 0], [0, 0]]), empty=0).tolist()
        [[1.0], [0.0]]
    """
    return global_pool(x, "max", **options)


@named_global.cell
def gem_pool(
    x: ArrayLike, *, p: Numbers = 3, eps: float = 1e-6, **options: Unpack[SpatialOptions]
) -> Array:
    """The generalised mean over the spatial axes: `mean(maximum(x, eps) ** p) ** (1 / p)`.

    It does not overflow where the result fits.

    Examples:
        >>> jaxops.gem_pool(jnp.array([50, 60], jnp.float16)).item()
        55.4375
    """
    return global_pool(x, "gem", p=p, eps=eps, **options)
