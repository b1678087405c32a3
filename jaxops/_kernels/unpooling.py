"""Max unpooling."""

import math

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxops._kernels.derivatives import apply_transpose, linear
from jaxops._kernels.dispatch import kernel
from jaxops._kernels.indexing import as_index, positions
from jaxops._kernels.portable.base import Method
from jaxops._plan.resizing import UnpoolPlan


@kernel
def max_unpool(plan: UnpoolPlan, values: Array, indices: Array) -> Array:
    return _unpooled(plan, values, indices)


def _unpool(method: Method, values: Array, indices: Array) -> Array:
    plan = method.plan
    lengths = [plan.output_shape[axis] for axis in plan.axes]
    size = math.prod(lengths)

    def place(values: Array, indices: Array) -> Array:
        values, indices = values.ravel(), indices.ravel()
        if indices.dtype.itemsize < 4:
            indices = indices.astype(np.int32)
        inside = (indices >= 0) & (indices < as_index(size).astype(indices.dtype))
        targets = jnp.where(inside, indices.astype(np.int32), as_index(size))
        # A scatter writes repeats in no set order. Find the last of each, and drop the others.
        order = positions(values.size)
        last = jnp.full(size, -1, np.int32).at[targets].max(order, mode="drop")
        values = jnp.where(
            last.at[targets].get(mode="clip") == order, values, jnp.zeros_like(values)
        )
        blank = jnp.zeros_like(values, shape=size).at[targets]
        write = blank.max if values.dtype == bool else blank.add
        return write(values, mode="drop").reshape(lengths)

    # Mapped, the other axes become batch axes of the scatter, which shard without communication.
    kept = [axis for axis in range(values.ndim) if axis not in plan.axes]
    for axis in kept:
        place = jax.vmap(place, in_axes=axis, out_axes=axis)
    return place(values, indices)


def _read_back(method: Method, g: Array, indices: Array) -> Array:
    return apply_transpose(lambda values: _unpool(method, values, indices), method.plan.shape, g)


_unpooled, _ = linear("unpool", _unpool, _read_back)
