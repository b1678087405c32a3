"""Softmax within segments."""

import math
from typing import Any

import jax.numpy as jnp
from jax import Array, lax

from jaxops._kernels.algebra import Op, mean_dtype, wide_dtype
from jaxops._kernels.dispatch import kernel
from jaxops._kernels.portable.base import Method
from jaxops._kernels.portable.segments import members
from jaxops._kernels.routines import Routine, like_input
from jaxops._kernels.sums import shares, sums
from jaxops._plan.segments import SegmentPlan


@kernel
def softmax(plan: SegmentPlan, x: Array, mask: Array | None) -> Array:
    dtype = mean_dtype(x.dtype)
    return _softmax(plan, x.astype(wide_dtype(dtype)), members(plan, mask)).astype(dtype)


def _shares_of_one(method: Method, x: Array, mask: Array) -> Array:
    x = method.store(Op.MAX.masked(x, mask))  # a peak less itself must be 0, however large
    (peak,) = method.spread(Op.MAX, (method.reduce(Op.MAX, lax.stop_gradient, x),))
    is_infinite_peak = jnp.isinf(x) & (x == peak)
    distance = jnp.where(is_infinite_peak, 0, x) - jnp.where(is_infinite_peak, 0, peak)
    weight = method.store(jnp.where(x == -math.inf, 0, jnp.exp(distance)))
    (total,) = method.spread(Op.SUM, (method.reduce(Op.SUM, lambda w: w, weight),))
    return Op.SUM.masked(weight / jnp.where(total == 0, 1, total), mask)


def _rule(plan: SegmentPlan, arrays: Any, tangents: Any) -> tuple[Array, Array]:
    y, mask = _softmax(plan, *arrays), arrays[1]
    change = y * Op.SUM.masked(tangents[0], mask)
    return y, Op.SUM.masked(
        change - y * shares(plan, sums(plan, change, None, None), mask, None), mask
    )


_softmax = Routine("softmax", _shares_of_one, like_input)
_softmax.jvp = _rule
