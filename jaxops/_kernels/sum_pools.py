"""Sum, average and product pooling."""

import functools
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from jaxops._kernels import taps
from jaxops._kernels.algebra import Op, mean_dtype, sum_dtype, widened
from jaxops._kernels.dispatch import kernel
from jaxops._kernels.fence import fence_tangent
from jaxops._kernels.indexing import transposed
from jaxops._kernels.spreading import spread
from jaxops._kernels.windows import (
    along_windows,
    pool_by_platform,
    pool_with_staged_derivative,
    tap_counts,
)
from jaxops._plan.stages import Stage, is_innermost, schedule
from jaxops._plan.windows import WindowPlan


@kernel
def sum_pool(plan: WindowPlan, x: Array, mask: Array | None) -> Array:
    dtype = sum_dtype(x.dtype)
    return _window_sums(plan, Op.SUM.masked(widened(x, dtype), mask)).astype(dtype)


@kernel
def avg_pool(plan: WindowPlan, x: Array, mask: Array | None, *, include_pad: bool) -> Array:
    dtype = mean_dtype(x.dtype)
    sums = _window_sums(plan, Op.SUM.masked(widened(x, dtype), mask))
    real = jnp.finfo(sums.dtype).dtype
    counts = tap_counts(plan, real, include_pad=include_pad)
    if mask is not None:
        padding = counts - tap_counts(plan, real)
        counts = padding + _window_sums(plan, along_windows(plan, mask).astype(real))
    if counts.size != 1 and is_innermost(plan.shape, plan.axes[-1]):
        sums = fence_tangent(sums)  # shifted reads of the divisor would not vectorise
    return (sums / jnp.maximum(counts, 1).astype(sums.dtype)).astype(dtype)


@kernel
def prod_pool(plan: WindowPlan, x: Array, mask: Array | None) -> Array:
    def staged(x: Array, _: None) -> Array:
        # The product rule, applied to these multiplications, is exact at zeros.
        multiply = functools.partial(taps.fold, Op.PROD)
        return taps.run(schedule(plan, overlap=False), x, multiply, Op.PROD.combine)

    dtype = sum_dtype(x.dtype)
    x = Op.PROD.masked(widened(x, dtype), mask)
    return pool_with_staged_derivative(Op.PROD, plan, staged, x, None).astype(dtype)


def _window_sums(plan: WindowPlan, x: Array) -> Array:
    def staged(x: Array) -> Array:
        return taps.run(schedule(plan, overlap=False), x, _add_taps, Op.SUM.combine)

    return pool_by_platform(Op.SUM, plan, staged, x)


@functools.partial(jax.custom_jvp, nondiff_argnums=(0,))
def _add_taps(stage: Stage, x: Array) -> Array:
    return taps.fold(Op.SUM, stage, x)


@_add_taps.defjvp
def _(stage: Stage, primals: Any, tangents: Any) -> tuple[Array, Array]:
    (x,), (dx,) = primals, tangents
    y = _add_taps(stage, x)

    def backward(g: Array) -> Array:
        return spread(stage, lambda _, g: g, [g], [], x.shape)

    return y, transposed(backward, y.shape, dx)
