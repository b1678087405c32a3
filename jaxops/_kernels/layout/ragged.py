"""What the mask and the lengths of a ragged batch become behind a pool."""

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxops._kernels.core.settings import is_portable
from jaxops._kernels.groups.filters import with_copied_padding
from jaxops._kernels.groups.kinds import grouping_of
from jaxops._kernels.routines.dispatch import jitted, op_program
from jaxops._plan.filters import FilterPlan
from jaxops._plan.sizes import MAX_SIZE


@op_program
def pool_mask(plan: FilterPlan, mask: Array, *, min_count: int) -> Array:
    plan, mask = with_copied_padding(plan, jnp.broadcast_to(mask, plan.shape))
    groups = grouping_of(plan.pool if plan.footprint is None else plan)
    if min_count == 1 and not is_portable():  # a converter may not compare bools
        return groups.max(mask)
    return grouping_of(groups.plan, mask).count() >= np.float32(min_count)


@jitted
def pool_lengths(lengths: Array, *, shift: int, stride: int) -> Array:
    """`(lengths + shift) // stride`, in steps that do not overflow."""
    lengths = lengths.astype(np.int64 if lengths.dtype.itemsize > 4 else np.int32)
    whole, rest = divmod(shift, stride)
    carry = (lengths % stride >= stride - rest).astype(lengths.dtype)
    outputs = lengths // stride + carry + max(whole, -MAX_SIZE)
    return jnp.where(lengths > 0, jnp.maximum(outputs, 0), 0)
