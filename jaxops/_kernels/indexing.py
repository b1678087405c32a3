"""Positions along an axis, and reads at them, in the forms that XLA fuses well."""

from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.typing import ArrayLike

from jaxops._kernels.fence import fence
from jaxops._plan.sizes import Shape, Size, known


def positions(count: Size) -> Array:
    # JAX cannot always prove that a symbolic count is positive.
    return lax.iota(np.int32, count if known(count) else jax.core.max_dim(count, 1))


def as_index(size: Size) -> Any:
    """A size, which may be symbolic, as an int32 operand."""
    return np.int32(size) if known(size) else jnp.asarray(size).astype(np.int32)


def along(vector: ArrayLike, axis: int, rank: int) -> Array:
    """`vector` laid along one axis of `rank`, ready to broadcast."""
    return lax.expand_dims(vector, [other for other in range(rank) if other != axis])


def flat_positions(shape: Shape, axes: Sequence[int]) -> Array:
    """Each element's row-major index over `axes`, ready to broadcast."""
    flat = jnp.zeros((1,) * len(shape), np.int32)
    for axis in axes:
        flat = flat * as_index(shape[axis]) + along(positions(shape[axis]), axis, len(shape))
    return flat


def take(x: Array, indices: Any, axis: int) -> Array:
    """The slabs of `x` at a vector of `indices`, which are clamped into range."""
    others = tuple(other for other in range(x.ndim) if other != axis)
    sizes = [1 if other == axis else size for other, size in enumerate(x.shape)]
    numbers = lax.GatherDimensionNumbers(others, (axis,), (axis,))
    return lax.gather(x, lax.expand_dims(indices, [1]), numbers, sizes, mode="clip")


def pad_axis(x: Array, fill: Any, lo: Size, hi: Size, axis: int) -> Array:
    amounts = [(lo, hi, 0) if other == axis else (0, 0, 0) for other in range(x.ndim)]
    return lax.pad(x, np.array(fill, x.dtype), amounts)


def transposed(
    backward: Callable[..., Array], output_shape: Shape, tangent: Array, *residuals: Any
) -> Array:
    """Apply to `tangent` the linear map whose transpose is `backward(cotangent, *residuals)`.

    In a `custom_jvp` rule, this makes reverse mode run `backward` as written. Unlike
    `custom_vjp`, it leaves forward mode and higher derivatives working.
    """

    def forward(tangent: Array, *residuals: Any) -> Array:
        # Made from the tangent, the example carries its sharding.
        example = lax.full_like(tangent, 0, shape=output_shape)
        return jax.linear_transpose(lambda g: backward(g, *residuals), example)(tangent)[0]

    # The fence keeps a gather's choice of layout from costing a copy of the gradient.
    # Without the checkpoint, every mask made from the residuals would be kept as well.
    return jax.checkpoint(forward, prevent_cse=False)(fence(tangent), *residuals)
