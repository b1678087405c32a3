"""The way back from a max pool."""

import warnings

from jax import Array
from jax.typing import ArrayLike

from jaxops._kernels.layout import unpooling as kernels
from jaxops._ops import operands
from jaxops._plan.arguments import Ints
from jaxops._plan.errors import public
from jaxops._plan.sizes import known
from jaxops._plan.unpooling import unpool_options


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
            `window` of `pool` does. Beside `axes`, it may be the whole original shape.
        axes: The axes that were pooled.

    Returns:
        An array of shape `unpool_shape(values.shape, output_size, ...)`, in the dtype of `values`.

    Examples:
        >>> values, indices = jaxops.max_pool(jnp.array([3, 9, 4, 1]), 2, return_indices=True)
        >>> jaxops.max_unpool(values, indices, 4)
        Array([0, 9, 4, 0], dtype=int32)
    """
    values, options = operands.array("values", values), unpool_options(output_size, axes)
    plan, size = options.plan(values.shape), options.output_size
    indices, lengths = operands.indices(indices, values), [values.shape[axis] for axis in plan.axes]
    if isinstance(size, int) and any(known(length) and 2 * size < length for length in lengths):
        warnings.warn(
            f"max_unpool: output_size={size} is far smaller than values of shape {values.shape}. "
            "It is the size of the output, not the window as in PyTorch; "
            "pass the lengths before pooling",
            stacklevel=3,
        )
    return kernels.max_unpool(plan, values, indices)
