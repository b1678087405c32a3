"""Pools over whole spatial axes."""

from typing import Unpack

from jax import Array
from jax.typing import ArrayLike

from jaxops._ops import cells
from jaxops._ops.keywords import Names, OwnOptions, SpatialOptions, taking_any_reduction
from jaxops._ops.operands import Numbers
from jaxops._ops.windows import pool
from jaxops._plan.arguments import Ints
from jaxops._plan.reductions import global_options


@taking_any_reduction
def global_pool(
    x: ArrayLike,
    reduction: str,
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
    return cells.apply(x, reduction, global_options(axes, keepdims).plan, options)


named = Names(pool, global_pool)


@named.cell
def global_avg_pool(
    x: ArrayLike, *, weights: ArrayLike | None = None, **options: Unpack[SpatialOptions]
) -> Array:
    """The mean over the spatial axes.

    Examples:
        >>> jaxops.global_avg_pool(jnp.ones((8, 7, 7, 512))).shape
        (8, 512)
    """
    return global_pool(x, "mean", weights=weights, **options)


@named.extreme
def global_max_pool(x: ArrayLike, **options: Unpack[SpatialOptions]) -> Array:
    """The largest element over the spatial axes.

    Examples:
        >>> x = jnp.array([[[1.0], [5.0]], [[2.0], [3.0]]])
        >>> jaxops.global_max_pool(x, mask=jnp.array([[1, 0], [0, 0]]), empty=0).tolist()
        [[1.0], [0.0]]
    """
    return global_pool(x, "max", **options)


@named.cell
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
