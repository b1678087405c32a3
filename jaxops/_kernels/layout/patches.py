"""Sliding windows, and their transpose."""

import jax.numpy as jnp
from jax import Array, lax

from jaxops._kernels.core.dtypes import sum_dtype
from jaxops._kernels.groups.copying import Cut
from jaxops._kernels.groups.grouping import narrowed
from jaxops._kernels.routines.dispatch import op_program
from jaxops._plan.layout.patches import OverlapPlan, PatchPlan
from jaxops._plan.sizes import tap_axes


@op_program
def sliding_windows(plan: PatchPlan, x: Array, value: Array | None) -> Array:
    windows = Cut()(plan, x)
    if value is not None:
        pool = narrowed(plan.pool)
        inside = Cut()(plan._replace(pool=pool), jnp.ones(pool.shape, bool))
        value = lax.expand_dims(lax.broadcast_to_rank(value, x.ndim), tap_axes(plan.axes))
        windows = jnp.where(inside, windows, value)
    return jnp.moveaxis(windows, plan.taps_in_order, range(x.ndim, windows.ndim))


@op_program
def overlap_add(plan: OverlapPlan, windows: Array) -> Array:
    trailing = range(len(plan.output_shape), windows.ndim)
    windows = jnp.moveaxis(windows, trailing, plan.patches.taps_in_order)
    return Cut().transposed(plan.patches, windows.astype(sum_dtype(windows.dtype)))
