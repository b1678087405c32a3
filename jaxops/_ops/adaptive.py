"""The ops that are told their output size."""

from typing import Literal, overload

from jax import Array
from jax.typing import ArrayLike

from jaxops._kernels import sums, unpooling
from jaxops._kernels.algebra import Op
from jaxops._ops import families, operands
from jaxops._ops.operands import Indexed
from jaxops._plan.arguments import Ints, Sizes
from jaxops._plan.errors import public
from jaxops._plan.resizing import adaptive_options, unpool_options


@public
def adaptive_avg_pool(x: ArrayLike, output_size: Sizes, *, axes: Ints | None = None) -> Array:
    """The mean of each of a set number of bins, which are PyTorch's.

    Bin `i` of `m` along an axis of length `n` is `[floor(i * n / m), ceil((i + 1) * n / m))`.

    Args:
        x: An array of any rank.
        output_size: The number of bins, which may exceed the length. `None` keeps the length.
            It implies the axes as the `window` of `max_pool` does.
        axes: The axes to pool.

    Returns:
        A float array of shape `adaptive_pool_shape(x.shape, output_size, ...)`.

    Examples:
        >>> jaxops.adaptive_avg_pool(jnp.array([2.0, 6.0]), 3)
        Array([2., 4., 6.], dtype=float32)
    """
    x = operands.array("x", x)
    plan = adaptive_options(output_size, axes).plan(x.shape)
    return sums.average(plan.simplest(), x, None, None)


@overload
def adaptive_max_pool(
    x: ArrayLike,
    output_size: Sizes,
    *,
    axes: Ints | None = None,
    return_indices: Literal[False] = False,
) -> Array: ...
@overload
def adaptive_max_pool(
    x: ArrayLike, output_size: Sizes, *, axes: Ints | None = None, return_indices: Literal[True]
) -> Indexed: ...
@overload
def adaptive_max_pool(
    x: ArrayLike, output_size: Sizes, *, axes: Ints | None = None, return_indices: bool
) -> Array | Indexed: ...
@public
def adaptive_max_pool(
    x: ArrayLike, output_size: Sizes, *, axes: Ints | None = None, return_indices: bool = False
) -> Array | Indexed:
    """The largest element of each bin. The bins are those of `adaptive_avg_pool`.

    Args:
        return_indices: Also return each winner's flat position over the pooled axes.

    Returns:
        An array of shape `adaptive_pool_shape(x.shape, output_size, ...)` and the dtype of `x`.
        With `return_indices`, that and an int32 array of the same shape.

    Examples:
        >>> jaxops.adaptive_max_pool(jnp.array([1, 2, 8, 4, 16]), 3, return_indices=True)
        (Array([ 2,  8, 16], dtype=int32), Array([1, 2, 4], dtype=int32))
    """
    x = operands.ordered(x)
    plan = adaptive_options(output_size, axes).plan(x.shape)
    return families.extreme(
        "adaptive_max_pool", Op.MAX, plan.simplest(), x, None, None, return_indices
    )


@public
def max_unpool(
    values: ArrayLike, indices: ArrayLike, output_size: Ints, *, axes: Ints | None = None
) -> Array:
    """Put pooled values back where they came from, with zeros between.

    Indices out of range, -1 included, are skipped. Among repeats, the last is written and
    alone gets the gradient.

    Args:
        values: The output of a max or min pool.
        indices: Its indices, of the same shape.
        output_size: The lengths of the pooled axes before pooling. It implies the axes as the
            `window` of `max_pool` does. Beside `axes`, it may be the whole original shape.
        axes: The axes that were pooled.

    Returns:
        An array of shape `unpool_shape(values.shape, output_size, ...)`, in the dtype of `values`.

    Examples:
        >>> values, indices = jaxops.max_pool(jnp.array([3, 9, 4, 1]), 2, return_indices=True)
        >>> jaxops.max_unpool(values, indices, 4)
        Array([0, 9, 4, 0], dtype=int32)
    """
    values = operands.array("values", values)
    plan = unpool_options(output_size, axes).plan(values.shape)
    return unpooling.max_unpool(plan, values, operands.indices(indices, values))
