"""Pooling, reduction, padding and product ops for JAX.

The Flax layers are in `jaxops.nnx` and `jaxops.linen`, and the drop-in modules in
`jaxops.compat`. Importing this module imports no Flax and starts no backend.
"""

import typing as _typing

from jaxops._kernels.reductions.record import Groups as Groups
from jaxops._ops.bins import adaptive_avg_pool as adaptive_avg_pool
from jaxops._ops.bins import adaptive_max_pool as adaptive_max_pool
from jaxops._ops.bins import adaptive_pool as adaptive_pool
from jaxops._ops.padding import pad as pad
from jaxops._ops.padding import pad_to_multiple as pad_to_multiple
from jaxops._ops.padding import pad_to_size as pad_to_size
from jaxops._ops.patches import overlap_add as overlap_add
from jaxops._ops.patches import sliding_windows as sliding_windows
from jaxops._ops.portability import has_native_kernels as has_native_kernels
from jaxops._ops.portability import portable as portable
from jaxops._ops.ragged import pool_lengths as pool_lengths
from jaxops._ops.ragged import pool_mask as pool_mask
from jaxops._ops.reductions import gem_pool as gem_pool
from jaxops._ops.reductions import global_avg_pool as global_avg_pool
from jaxops._ops.reductions import global_max_pool as global_max_pool
from jaxops._ops.reductions import global_pool as global_pool
from jaxops._ops.reductions import reduce as reduce
from jaxops._ops.reductions import reduce_max as reduce_max
from jaxops._ops.reductions import reduce_mean as reduce_mean
from jaxops._ops.reductions import reduce_min as reduce_min
from jaxops._ops.reductions import reduce_prod as reduce_prod
from jaxops._ops.reductions import reduce_std as reduce_std
from jaxops._ops.reductions import reduce_sum as reduce_sum
from jaxops._ops.reductions import reduce_var as reduce_var
from jaxops._ops.regions import roi_align as roi_align
from jaxops._ops.segments import segment_max as segment_max
from jaxops._ops.segments import segment_mean as segment_mean
from jaxops._ops.segments import segment_min as segment_min
from jaxops._ops.segments import segment_prod as segment_prod
from jaxops._ops.segments import segment_reduce as segment_reduce
from jaxops._ops.segments import segment_softmax as segment_softmax
from jaxops._ops.segments import segment_std as segment_std
from jaxops._ops.segments import segment_sum as segment_sum
from jaxops._ops.segments import segment_var as segment_var
from jaxops._ops.series import cumulative as cumulative
from jaxops._ops.series import ewm as ewm
from jaxops._ops.series import rolling as rolling
from jaxops._ops.shapes import adaptive_pool_shape as adaptive_pool_shape
from jaxops._ops.shapes import global_pool_shape as global_pool_shape
from jaxops._ops.shapes import pad_shape as pad_shape
from jaxops._ops.shapes import pad_to_multiple_shape as pad_to_multiple_shape
from jaxops._ops.shapes import pad_to_size_shape as pad_to_size_shape
from jaxops._ops.shapes import pool_shape as pool_shape
from jaxops._ops.shapes import reduce_shape as reduce_shape
from jaxops._ops.shapes import resize_shape as resize_shape
from jaxops._ops.shapes import roi_align_shape as roi_align_shape
from jaxops._ops.shapes import segment_shape as segment_shape
from jaxops._ops.shapes import sliding_windows_shape as sliding_windows_shape
from jaxops._ops.shapes import unpool_shape as unpool_shape
from jaxops._ops.upsampling import max_unpool as max_unpool
from jaxops._ops.upsampling import resize as resize
from jaxops._ops.windows import avg_pool as avg_pool
from jaxops._ops.windows import lp_pool as lp_pool
from jaxops._ops.windows import max_pool as max_pool
from jaxops._ops.windows import median_pool as median_pool
from jaxops._ops.windows import min_pool as min_pool
from jaxops._ops.windows import pool as pool
from jaxops._ops.windows import prod_pool as prod_pool
from jaxops._ops.windows import std_pool as std_pool
from jaxops._ops.windows import sum_pool as sum_pool
from jaxops._ops.windows import var_pool as var_pool

__version__ = "0.4.0"

if not _typing.TYPE_CHECKING:  # which reads the imports above as the exports
    __all__ = sorted(name for name, value in vars().items() if callable(value))
