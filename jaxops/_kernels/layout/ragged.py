"""What the mask and the lengths of a ragged batch become behind a pool."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxops._kernels.core.settings import is_portable
from jaxops._kernels.groups.groups import Groups
from jaxops._kernels.routines.dispatch import kernel
from jaxops._plan.sizes import MAX_SIZE
from jaxops._plan.windows import WindowPlan


@kernel
def pool_mask(plan: WindowPlan, mask: Array, *, min_count: int) -> Array:
    mask = jnp.broadcast_to(mask, plan.shape)
    if min_count == 1 and not is_portable():  # ONNX cannot compare bools
        return Groups(plan).max(mask)
    return Groups(plan, mask).count() >= min_count


@functools.partial(jax.jit, static_argnames=("shift", "stride"))
def pool_lengths(lengths: Array, *, shift: int, stride: int) -> Array:
    """`(lengths + shift) // stride`, in steps that do not overflow."""
    lengths = lengths.astype(np.int64 if lengths.dtype.itemsize > 4 else np.int32)
    whole, rest = divmod(shift, stride)
    carry = (lengths % stride >= stride - rest).astype(lengths.dtype)
    outputs = lengths // stride + carry + max(whole, -MAX_SIZE)
    return jnp.where(lengths > 0, jnp.maximum(outputs, 0), 0)
