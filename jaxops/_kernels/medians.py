"""Median pooling.

The derivative follows the middle two elements, which are one and the same for an odd count.
"""

import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxops._kernels import methods
from jaxops._kernels.algebra import Op, Parts, mean_dtype, widened
from jaxops._kernels.derivatives import linear
from jaxops._kernels.dispatch import kernel
from jaxops._kernels.patches import patches
from jaxops._kernels.portable.windows import Windows
from jaxops._kernels.routines import Routine, Spec, like_result
from jaxops._kernels.sums import counts
from jaxops._plan.patches import PatchPlan
from jaxops._plan.windows import WindowPlan


@kernel
def median(plan: WindowPlan, x: Array, mask: Array | None, empty: Array | None) -> Array:
    x, count = x.astype(mean_dtype(x.dtype)), counts(plan, mask, np.dtype(np.int32))
    y = (_by_sorting if methods.is_portable() else _by_selection)(plan, x, mask, count)
    return jnp.where(count > 0, y, 0 if empty is None else empty)


def _by_selection(plan: WindowPlan, x: Array, mask: Array | None, count: Array) -> Array:
    if not methods.moves_channels_first(plan):
        return _medians(plan, x, mask, count)
    order = sorted(range(x.ndim), key=lambda axis: axis in plan.axes)
    x, mask, count = jax.tree.map(lambda a: a.transpose(order), (x, mask, count))
    windows = tuple(w._replace(axis=order.index(w.axis)) for w in plan.windows)
    return _medians(WindowPlan(x.shape, windows), x, mask, count).transpose(np.argsort(order))


def _halfway(lower: Array, upper: Array, count: Array) -> Array:
    return jnp.where(count % 2 == 1, lower, lower / 2 + upper / 2)


def _by_sorting(plan: WindowPlan, x: Array, mask: Array | None, count: Array) -> Array:
    """With no loop and no rule of its own, but with every window in memory."""

    def rows(x: Array) -> Array:
        return patches(PatchPlan(plan, plan.axes), x).reshape(*plan.output_shape, plan.taps)

    missing = ~rows(jnp.broadcast_to(True if mask is None else mask, x.shape))
    values = jnp.where(missing, 0, rows(widened(x)))
    ranked = lax.sort((missing, values), num_keys=2)[1]
    lower, upper, first_nan = (
        jnp.take_along_axis(
            row, jnp.broadcast_to(at, plan.output_shape)[..., None], -1, mode="clip"
        )[..., 0]
        for row, at in [
            (ranked, (count - 1) // 2),
            (ranked, count // 2),
            (values, jnp.isnan(values).argmax(-1)),
        ]
    )
    return jnp.where(jnp.isnan(first_nan), first_nan, _halfway(lower, upper, count)).astype(x.dtype)


def _values(method: Windows, x: Array, mask: Array | None, count: Array) -> Array:
    y = _halfway(*methods.selection(method).middles(x, mask, count), count)
    return jnp.where(count > 0, y, 0).astype(x.dtype)


def _with_taps(method: Windows, x: Array, mask: Array | None, count: Array) -> tuple[Array, Parts]:
    """Also the taps of the middles, where a stable sort would find them, or of the first NaN."""
    return method.store.reading(lambda x: _located(method, x, mask, count), x)


def _located(method: Windows, x: Array, mask: Array | None, count: Array) -> tuple[Array, Parts]:
    select = methods.selection(method)
    middles = [method.store(y) for y in select.middles(x, mask, count)]
    real = jnp.ones((1,) * x.ndim, bool) if mask is None else mask
    arrays = (
        select.prepared(Op.MIN.masked(widened(x), mask), math.inf),
        select.prepared(real, False),
    )
    none = lax.full_like(middles[0], 0, np.int32)

    def locate(middle: Array, rank: Array) -> Array:
        def count_below(n: Parts, _: Array, x: Array) -> Parts:
            return (n[0] + (x < middle).astype(np.int32),)

        def count_down(state: Parts, number: Array, x: Array, real: Array) -> Parts:
            ties = real & ((x == middle) | jnp.isnan(x))
            found = jnp.where(ties & (state[0] == 0), number, state[1])
            return state[0] - ties.astype(np.int32), found

        (below,) = select.sweep(count_below, (none,), arrays[0])
        ties_before = method.store(jnp.where(jnp.isnan(middle), 0, rank - below))
        tap = select.sweep(count_down, (ties_before, none - 1), *arrays)[1]
        return method.store(tap.astype(_tap_dtype(method.plan)))

    lower = upper = locate(middles[0], (count - 1) // 2)
    if select.is_ragged(mask) or select.plan.taps % 2 == 0:
        upper = locate(middles[1], count // 2)
    y = _halfway(middles[0], middles[1], count)
    return jnp.where(count > 0, y, 0).astype(x.dtype), (lower, upper)


def _tap_dtype(plan: WindowPlan) -> np.dtype:
    return np.dtype(np.int8 if plan.taps < 128 else np.int32)


def _share(number: Any, g: Array, lower: Array, upper: Array) -> Parts:
    is_lower, is_upper = (tap.astype(np.int32) == number for tap in (lower, upper))
    return (
        Op.SUM.masked(jnp.where(lower == upper, widened(g), widened(g) / 2), is_lower | is_upper),
    )


def _follow(method: Windows, dx: Array, lower: Array, upper: Array) -> Array:
    def add(total: Parts, number: Array, dx: Array) -> Parts:
        return (total[0] + _share(number, dx, lower, upper)[0],)

    select, zero = methods.selection(method), lax.full_like(widened(dx), 0, shape=lower.shape)
    return select.sweep(add, (zero,), select.prepared(dx, 0))[0].astype(dx.dtype)


def _route(method: Windows, g: Array, lower: Array, upper: Array) -> Array:
    return method.at_full_shape(
        methods.selection(method).route((g, lower, upper), _share).astype(g.dtype)
    )


def _results(plan: WindowPlan, x: Array, *_: Any) -> Any:
    return like_result(plan, x), (Spec(plan.pooled_shape, _tap_dtype(plan)),) * 2


def _training_rule(plan: WindowPlan, arrays: Any, tangents: Any) -> Any:
    y, taps = _training(plan, *arrays)
    return (y, taps), (_at_middles(plan, tangents[0], *taps), (None, None))


def _rule(plan: WindowPlan, arrays: Any, tangents: Any) -> tuple[Array, Array]:
    (y, _), (dy, _) = _training_rule(plan, arrays, tangents)
    return y, dy


_medians, _training = Routine("median", _values), Routine("median", _with_taps, _results)
_medians.jvp, _training.jvp = _rule, _training_rule
_at_middles, _ = linear("median", _follow, _route)
