"""What a mask becomes behind a pool."""

import jax.numpy as jnp
from jax import Array

from jaxops._kernels.algebra import Op
from jaxops._kernels.dispatch import kernel
from jaxops._kernels.extremes import extremes
from jaxops._plan.windows import WindowPlan


@kernel
def pool_mask(plan: WindowPlan, mask: Array) -> Array:
    return extremes(plan, jnp.broadcast_to(mask, plan.shape), None, op=Op.MAX)
