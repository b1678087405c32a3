"""Max unpooling."""

import math
from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxops._kernels.core.indexing import as_index, flat_positions, positions, take
from jaxops._kernels.core.monoids import Op
from jaxops._kernels.methods.base import Method
from jaxops._kernels.routines.derivatives import Linear
from jaxops._kernels.routines.dispatch import op_program
from jaxops._kernels.routines.primitive import Routine
from jaxops._plan.layout.unpooling import UnpoolPlan


@op_program
def max_unpool(plan: UnpoolPlan, values: Array, indices: Array) -> Array:
    if 0 in (*plan.shape, *plan.output_shape):
        return lax.full_like(values, 0, shape=plan.output_shape)
    size = as_index(math.prod(plan.output_shape[axis] for axis in plan.axes))
    indices = indices.astype(np.int32) if indices.dtype.itemsize < 4 else indices
    inside = (indices >= 0) & (indices < size.astype(indices.dtype))
    targets = jnp.where(inside, indices.astype(np.int32), size)
    return Unpool()(plan, values, targets, Writers()(plan, targets))


class Writers(Routine[UnpoolPlan, Method[UnpoolPlan]]):
    """For each output, the position of the last value that names it, or -1."""

    def body(self, method: Method[UnpoolPlan], targets: Array) -> Array:
        lengths = [method.plan.output_shape[axis] for axis in method.plan.axes]

        def last(targets: Array) -> Array:
            # A scatter of the values themselves would write repeats in no set order.
            blank = lax.full_like(targets, -1, shape=(math.prod(lengths),))
            order = positions(targets.size)
            return blank.at[targets.ravel()].max(order, mode="drop").reshape(lengths)

        return _for_each_image(method.plan, last)(targets)


class Unpool(Linear[UnpoolPlan, Method[UnpoolPlan]]):
    def forward(
        self, method: Method[UnpoolPlan], values: Array, targets: Array, writers: Array
    ) -> Array:
        return Op.SUM.masked(_for_each_image(method.plan, _read)(values, writers), writers >= 0)

    def backward(
        self, method: Method[UnpoolPlan], g: Array, targets: Array, writers: Array
    ) -> Array:
        read, plan = _for_each_image(method.plan, _read), method.plan
        is_written = read(writers, targets) == flat_positions(plan.shape, plan.axes)
        return Op.SUM.masked(read(g, targets), is_written)


def _read(x: Array, at: Array) -> Array:
    return take(x.ravel(), at, 0)


def _for_each_image(plan: UnpoolPlan, function: Callable[..., Array]) -> Callable[..., Array]:
    """Mapped, the other axes are batch axes of the scatter, which shard with no communication."""
    for axis in range(len(plan.shape)):
        if axis not in plan.axes:
            function = jax.vmap(function, in_axes=axis, out_axes=axis)
    return function
