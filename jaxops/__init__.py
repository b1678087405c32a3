"""Pooling, reduction, padding and product ops for JAX.

The Flax layers are in `jaxops.nnx` and `jaxops.linen`, and the drop-in modules in
`jaxops.compat`. Importing this module imports no Flax and starts no backend.
"""

from jaxops._ops.adaptive import adaptive_avg_pool, adaptive_max_pool, max_unpool
from jaxops._ops.global_pools import gem_pool, global_avg_pool, global_max_pool
from jaxops._ops.padding import pad, pad_to_multiple, pad_to_size
from jaxops._ops.patches import overlap_add, sliding_windows
from jaxops._ops.portability import portable
from jaxops._ops.reductions import (
    reduce_max,
    reduce_mean,
    reduce_min,
    reduce_prod,
    reduce_std,
    reduce_sum,
    reduce_var,
)
from jaxops._ops.regions import roi_align
from jaxops._ops.segments import (
    segment_max,
    segment_mean,
    segment_min,
    segment_prod,
    segment_softmax,
    segment_std,
    segment_sum,
    segment_var,
)
from jaxops._ops.shapes import (
    adaptive_pool_shape,
    global_pool_shape,
    pad_shape,
    pad_to_multiple_shape,
    pad_to_size_shape,
    pool_shape,
    reduce_shape,
    roi_align_shape,
    segment_shape,
    sliding_windows_shape,
    unpool_shape,
)
from jaxops._ops.windows import (
    avg_pool,
    lp_pool,
    max_pool,
    median_pool,
    min_pool,
    pool_mask,
    prod_pool,
    std_pool,
    sum_pool,
    var_pool,
)

__version__ = "0.2.0"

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
    "median_pool",
    "min_pool",
    "overlap_add",
    "pad",
    "pad_shape",
    "pad_to_multiple",
    "pad_to_multiple_shape",
    "pad_to_size",
    "pad_to_size_shape",
    "pool_mask",
    "pool_shape",
    "portable",
    "prod_pool",
    "reduce_max",
    "reduce_mean",
    "reduce_min",
    "reduce_prod",
    "reduce_shape",
    "reduce_std",
    "reduce_sum",
    "reduce_var",
    "roi_align",
    "roi_align_shape",
    "segment_max",
    "segment_mean",
    "segment_min",
    "segment_prod",
    "segment_shape",
    "segment_softmax",
    "segment_std",
    "segment_sum",
    "segment_var",
    "sliding_windows",
    "sliding_windows_shape",
    "std_pool",
    "sum_pool",
    "unpool_shape",
    "var_pool",
]
