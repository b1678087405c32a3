"""Sliding windows, and their transpose."""

import jax.numpy as jnp
from jax import Array, lax

from jaxops._kernels.algebra import sum_dtype, widened
from jaxops._kernels.derivatives import linear
from jaxops._kernels.dispatch import kernel
from jaxops._kernels.indexing import with_rank
from jaxops._kernels.portable.patches import Patches
from jaxops._plan.patches import OverlapPlan, PatchPlan


@kernel
def sliding_windows(plan: PatchPlan, x: Array, value: Array | None) -> Array:
    windows = patches(plan, x)
    if value is None:
        return windows
    shape = tuple(size if axis in plan.axes else 1 for axis, size in enumerate(x.shape))
    inside = patches(plan._replace(pool=plan.pool._replace(shape=shape)), jnp.ones(shape, bool))
    return jnp.where(inside, windows, with_rank(lax.broadcast_to_rank(value, x.ndim), windows.ndim))


@kernel
def overlap_add(plan: OverlapPlan, windows: Array) -> Array:
    return _overlapped(plan.patches, windows.astype(sum_dtype(windows.dtype)))


def _cut(method: Patches, x: Array) -> Array:
    return method.cut(x)


def _overlap(method: Patches, windows: Array) -> Array:
    return method.overlap(widened(windows)).astype(windows.dtype)


patches, _overlapped = linear("patches", _cut, _overlap)
