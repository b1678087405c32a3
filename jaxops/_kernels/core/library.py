"""The library to which the CPU compiler hands a plain `reduce` or `reduce_window`."""

import math
from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax import Array

from jaxops._kernels.core.dtypes import widened
from jaxops._kernels.core.monoids import Op

# On JAX 0.10.2 their max and min drop NaN, from 4096 elements up. They are right from 0.12.1 on.
DROPS_NAN = (0, 8) <= jax.__version_info__ < (0, 12, 1)
HAS_FAST_EXTREMES = jax.__version_info__ >= (0, 12, 1)


def keeping_nan(reduce: Callable[[Op, Array], Array], op: Op, x: Array) -> Array:
    y = reduce(op, x)
    if op not in (Op.MAX, Op.MIN) or not jnp.issubdtype(x.dtype, jnp.floating):
        return y
    # A sum of squares is NaN only if one of them is, and the library takes it in one fast pass.
    return jnp.where(jnp.isnan(reduce(Op.SUM, jnp.square(widened(x)))), math.nan, y)
