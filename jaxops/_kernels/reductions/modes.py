"""The most frequent value of each group, and the smallest among equally frequent ones."""

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxops._kernels.core.dtypes import own_dtype
from jaxops._kernels.core.monoids import Op
from jaxops._kernels.groups.partitions import Partition
from jaxops._kernels.reductions.record import direct


def _mode(groups: Partition, x: Array) -> Array:
    rows, values, origins = groups.in_order(x)
    (axis,), at = rows.plan.axes, rows.positions()
    is_new = (at == rows.expand(rows.min(at))) | (values != jnp.roll(values, 1, axis))
    starts = lax.cummax(jnp.where(is_new, at, 0), axis)  # of each run
    # The first of the longest runs wins, unless there is a NaN. Each of those is a run of its own.
    lengths = jnp.where(values != values, np.iinfo(np.int32).max, at - starts)
    start, _ = rows.at_extreme(Op.MAX, lengths, starts)
    return groups.at(rows.at(start, origins).reshape(groups.plan.pooled_shape), x)


MODE = direct(
    lambda groups, x: groups.as_partition(_mode, x), dtype=own_dtype, has_running_form=False
)
