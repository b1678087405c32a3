"""The faults and slow spots of XLA that depend on the version of JAX, each with its way round.

When the oldest JAX that jaxops accepts has passed a version here, that flag and its code can go.
"""

import math
from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax import Array

from jaxops._kernels.core.dtypes import widened
from jaxops._kernels.core.monoids import Op

_IS_BEFORE_0_12_1 = jax.__version_info__ < (0, 12, 1)

# The CPU compiler removes an `optimization_barrier` just before it fuses, so the barrier does not
# stop an array from being computed twice. `barriers.Fence` stands in for it.
CPU_NEEDS_FENCE = _IS_BEFORE_0_12_1

# If two ops pad one sharded array by the same amounts, the partitioner gives both the fill of the
# first: an average pool beside a max pool adds -inf. So each routine takes its sharded operands
# through a barrier, which makes them arrays of its own. `Target.with_own_fills` does the same for
# two parts of a monoid, which may be one array too.
CONFUSES_FILLS = _IS_BEFORE_0_12_1

# The partitioner pads uneven shards of a scatter's operands, and may then scatter that filler to
# index 0. So such a scatter gets a spare row 0, which is sliced off its result.
SCATTERS_FILLER = _IS_BEFORE_0_12_1

# From 4,096 elements on, the CPU hands a plain `reduce` or `reduce_window` to vectorised routines
# whose max and min skip NaN. `keeping_nan` puts it back.
DROPS_NAN = jax.__version_info__ >= (0, 8) and _IS_BEFORE_0_12_1

# The CPU compiler may lay out a gather with the gathered axis outermost, and then copy the result
# into place. `Target.take_in_order` avoids that.
CPU_COPIES_GATHERS = not _IS_BEFORE_0_12_1


def keeping_nan(reduce: Callable[[Op, Array], Array], op: Op, x: Array) -> Array:
    """`reduce(op, x)`, for a reduction whose max and min may skip NaN.

    On every version, so does the step that merges the results of several devices.
    """
    y = reduce(op, x)
    if op not in (Op.MAX, Op.MIN) or not jnp.issubdtype(x.dtype, jnp.floating):
        return y
    # Squares cannot cancel as inf and -inf would, so their sum is NaN only if one of them is.
    return jnp.where(jnp.isnan(reduce(Op.SUM, jnp.square(widened(x)))), math.nan, y)
