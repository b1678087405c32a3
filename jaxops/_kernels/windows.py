"""What every window pool shares: XLA's own form of it, and the count of each window's elements."""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.typing import DTypeLike

from jaxops._kernels.algebra import Op
from jaxops._kernels.dispatch import by_platform
from jaxops._kernels.indexing import along, as_index, positions
from jaxops._plan.sizes import Size, known, resized
from jaxops._plan.windows import Window, WindowPlan


def pool_by_platform(op: Op, plan: WindowPlan, staged: Callable[[Array], Array], x: Array) -> Array:
    """`staged(x)` on CPU, and the same values from `reduce_window` elsewhere."""
    if not all(known(window.length) for window in plan.windows):
        return staged(x)  # reduce_window cannot size every geometry symbolically
    return by_platform(staged, functools.partial(_reduce_window, op, plan), x)


def pool_with_staged_derivative(
    op: Op, plan: WindowPlan, staged: Callable[..., Array], x: Array, mask: Array | None
) -> Array:
    """`pool_by_platform` for ops whose `reduce_window` derivative is missing or wrong."""

    @jax.custom_jvp
    def pool(x: Array, mask: Array | None) -> Array:
        return pool_by_platform(op, plan, lambda x: staged(x, mask), x)

    @pool.defjvp
    def _(primals: Any, tangents: Any) -> tuple[Array, Array]:
        x, mask = primals
        return jax.jvp(lambda x: staged(x, mask), (x,), tangents[:1])

    return pool(x, mask)


def _reduce_window(op: Op, plan: WindowPlan, x: Array) -> Array:
    def per_axis(entry: Callable[[Window], Any], otherwise: Any) -> Any:
        return resized((otherwise,) * x.ndim, {w.axis: entry(w) for w in plan.windows})

    def keeping_nan(a: Array, b: Array) -> Array:
        return lax.select((a > b if op is Op.MAX else a < b) | (a != a), a, b)

    pooled = lax.reduce_window(
        x,
        op.identity(x.dtype),
        keeping_nan if op.may_drop_nan(x.dtype) else op.combine,
        per_axis(lambda w: w.size, 1),
        per_axis(lambda w: w.stride, 1),
        per_axis(lambda w: (w.lo, max(w.span - w.lo - w.length, 0)), (0, 0)),
        window_dilation=per_axis(lambda w: w.dilation, 1),
    )
    # Ceil mode can drop a last window that fits.
    return lax.slice(pooled, (0,) * x.ndim, resized(x.shape, _outputs(plan)))


def _outputs(plan: WindowPlan) -> dict[int, Size]:
    return {window.axis: window.outputs for window in plan.windows}


def along_windows(plan: WindowPlan, mask: Array) -> Array:
    """`mask` at full length along the pooled axes, so that it can be pooled itself."""
    return jnp.broadcast_to(mask, resized(mask.shape, {w.axis: w.length for w in plan.windows}))


def tap_counts(plan: WindowPlan, dtype: DTypeLike, *, include_pad: bool = False) -> Array:
    """How many taps of each window fall on the input, or on it and its declared padding."""
    counts = jnp.ones((1,) * len(plan.shape), dtype)
    for w in plan.windows:
        lo, hi = (w.lo, w.hi) if include_pad else (0, 0)
        if known(w.length) and w.lo == lo and w.span <= lo + w.length + hi:
            counts *= float(w.size)
            continue
        start = positions(w.outputs) * w.stride - as_index(w.lo)

        def taps_before(edge: Size, w: Window = w, start: Array = start) -> Array:
            return jnp.clip(-((start - as_index(edge)) // w.dilation), 0, w.size)

        inside = taps_before(w.length + hi) - taps_before(-lo)
        counts *= along(inside.astype(dtype), w.axis, counts.ndim)
    return counts
