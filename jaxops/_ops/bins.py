"""Adaptive pools, which are told the number of their bins."""

from typing import Unpack

from jax import Array
from jax.typing import ArrayLike

from jaxops._ops import cells
from jaxops._ops.checks.operands import ArrayOrPair
from jaxops._ops.keywords import BinOptions, Names, OwnOptions, Reducing, taking_any_reduction
from jaxops._ops.windows import pool
from jaxops._plan.arguments import Ints, Sizes
from jaxops._plan.bins import adaptive_options


@taking_any_reduction
def adaptive_pool(
    x: ArrayOrPair,
    reduction: Reducing,
    output_size: Sizes,
    *,
    axes: Ints | None = None,
    **options: Unpack[OwnOptions],
) -> Array:
    """Any reduction over each of a set number of bins, which are PyTorch's.

    Bin `i` of `m` along an axis of length `n` is `[floor(i * n / m), ceil((i + 1) * n / m))`.
    A mask does not move the bins. The reduction and its options are those of `pool`.

    Args:
        output_size: The number of bins, which may exceed the length. `None` keeps the length.
            It implies the axes as the `window` of `pool` does.
        axes: The axes to pool. Channels last is `(-3, -2)`, and channels first is `(-2, -1)`.

    Returns:
        An array of shape `adaptive_pool_shape(x.shape, output_size, ...)`.

    Examples:
        >>> jaxops.adaptive_pool(jnp.array([1.0, 9.0, 2.0, 4.0, 8.0]), "median", 2).tolist()
        [2.0, 4.0]
    """
    plan_for = adaptive_options(output_size, axes).plan
    return cells.apply(x, reduction, plan_for, options, axes_from=(axes, output_size))


named = Names(pool, adaptive_pool)


@named.cell
def adaptive_avg_pool(
    x: ArrayLike,
    output_size: Sizes,
    *,
    weights: ArrayLike | None = None,
    **options: Unpack[BinOptions],
) -> Array:
    """The mean of each bin.

    Examples:
        >>> jaxops.adaptive_avg_pool(jnp.array([2.0, 6.0]), 3)
        Array([2., 4., 6.], dtype=float32)
    """
    return adaptive_pool(x, "mean", output_size, weights=weights, **options)


@named.extreme
def adaptive_max_pool(x: ArrayLike, output_size: Sizes, **options: Unpack[BinOptions]) -> Array:
    """The largest element of each bin.

    Examples:
        >>> jaxops.adaptive_max_pool(jnp.array([1, 2, 8, 4, 16]), 3, return_indices=True)
        (Array([ 2,  8, 16], dtype=int32), Array([1, 2, 4], dtype=int32))
    """
    return adaptive_pool(x, "max", output_size, **options)
