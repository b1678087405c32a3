"""Pooling, reduction, padding and product ops for JAX.

The Flax layers are in `jaxops.nnx` and `jaxops.linen`, and the drop-in modules in
`jaxops.compat`. Importing this module imports no Flax and starts no backend.
"""

from jaxops._ops.adaptive import adaptive_avg_pool, adaptive_max_pool, max_unpool
from jaxops._ops.global_pools import gem_pool, global_avg_pool, global_max_pool
from jaxops._ops.padding import pad
from jaxops._ops.reductions import reduce_max, reduce_mean, reduce_min, reduce_prod, reduce_sum
from jaxops._ops.shapes import (
    adaptive_pool_shape,
    global_pool_shape,
    pad_shape,
    pool_shape,
    reduce_shape,
    unpool_shape,
)
from jaxops._ops.window_pools import avg_pool, lp_pool, max_pool, min_pool, prod_pool, sum_pool

__all__ = [
    "adaptive_avg_pool",
    "adaptive_max_pool",
    "adaptive_pool_shape",
    "avg_pool",
    "gem_pool",
    "global_avg_pool",
    "global_max_pool",
    "global_pool_shape",
    "lp_pool",
    "max_pool",
    "max_unpool",
    "min_pool",
    "pad",
    "pad_shape",
    "pool_shape",
    "prod_pool",
    "reduce_max",
    "reduce_mean",
    "reduce_min",
    "reduce_prod",
    "reduce_shape",
    "reduce_sum",
    "sum_pool",
    "unpool_shape",
]
