"""Max and min pooling.

Each stage finds its values first and its winners in a second pass. The number of the winning
tap, one byte per output, is all that the backward pass keeps.
"""

import functools
from collections.abc import Iterator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxops._kernels import taps
from jaxops._kernels.algebra import Op, widened
from jaxops._kernels.dispatch import kernel
from jaxops._kernels.fence import fence, read_once
from jaxops._kernels.indexing import flat_positions, transposed
from jaxops._kernels.spreading import spread
from jaxops._kernels.windows import along_windows, pool_with_staged_derivative, tap_counts
from jaxops._plan.stages import Stage, has_empty_blocks, schedule
from jaxops._plan.windows import WindowPlan

NO_WINNER = np.uint8(255)


@kernel
def extreme_pool(
    plan: WindowPlan, x: Array, mask: Array | None, empty: Array | None, *, op: Op, indexed: bool
) -> Array | tuple[Array, Array]:
    dtype, x = x.dtype, op.masked(x, mask)
    if any(window.stride < window.extent for window in plan.windows):
        # Overlapping windows add up gradients, and on CPU do not vectorise in half precision.
        x = widened(x, dtype)
    if indexed:
        values, indices = _with_indices(op, plan, x, mask)
    else:
        values = window_extremes(op, plan, x, mask)
    values = values.astype(dtype)
    if empty is not None:
        values = jnp.where(_occupied(plan, mask), values, empty)
    return (values, indices) if indexed else values


def window_extremes(op: Op, plan: WindowPlan, x: Array, mask: Array | None) -> Array:
    """The extreme of each window of `x`, whose masked elements hold the identity."""

    def staged(x: Array, mask: Array | None) -> Array:
        x = read_once(x)
        for stage, real in _stages(plan, mask):
            x = _pick(op, stage, x, real)
        return x

    return pool_with_staged_derivative(op, plan, staged, x, mask)


def _stages(plan: WindowPlan, mask: Array | None) -> Iterator[tuple[Stage, Array | None]]:
    """Each stage, and which of its inputs stand for a real element (`None`: all do)."""
    if mask is None and has_empty_blocks(plan):
        mask = jnp.ones((1,) * len(plan.shape), bool)
    real = None if mask is None else along_windows(plan, mask)
    for chain in schedule(plan, overlap=True):
        for step in chain:
            yield step.stage, real
            real = None if real is None else fence(taps.fold(Op.MAX, step.stage, real))


def _occupied(plan: WindowPlan, mask: Array | None) -> Array:
    if mask is None:
        return tap_counts(plan, np.float32) > 0
    return window_extremes(Op.MAX, plan, along_windows(plan, mask), None)


def _with_indices(op: Op, plan: WindowPlan, x: Array, mask: Array | None) -> tuple[Array, Array]:
    def index_if_won(tap: int, index: Array, winner: Array) -> Array:
        return jnp.where(winner == tap, index, -1)

    x, indices = read_once(x), flat_positions(x.shape, plan.axes)
    indices = jnp.broadcast_to(indices if mask is None else jnp.where(mask, indices, -1), x.shape)
    for stage, real in _stages(plan, mask):
        y = _pick(op, stage, x, real)
        winners = _winners(stage, x, y, real)
        candidates = taps.each_tap(stage, index_if_won, [indices], [winners], -1)
        x, indices = y, fence(functools.reduce(lax.max, candidates))
    return x, indices


@functools.partial(jax.custom_jvp, nondiff_argnums=(0, 1))
def _pick(op: Op, stage: Stage, x: Array, real: Array | None) -> Array:
    return fence(taps.fold(op, stage, widened(x, x.dtype)).astype(x.dtype))


@_pick.defjvp
def _(op: Op, stage: Stage, primals: Any, tangents: Any) -> tuple[Array, Array]:
    x, real = primals
    y = _pick(op, stage, x, real)

    def if_won(tap: Any, g: Array, winner: Array) -> Array:
        return jnp.where(winner == jnp.asarray(tap).astype(np.uint8), g, 0)

    def backward(g: Array, winners: Array) -> Array:
        return spread(stage, if_won, [g, winners], [], x.shape)

    return y, transposed(backward, y.shape, tangents[0], _winners(stage, x, y, real))


def _winners(stage: Stage, x: Array, y: Array, real: Array | None) -> Array:
    """The number of the first real tap that equals its window's extreme `y`, or is NaN."""

    def number_if_won(tap: int, value: Array, *rest: Array) -> Array:
        *is_real, extreme = rest
        won = functools.reduce(jnp.logical_and, is_real, (value == extreme) | (value != value))
        # Chosen as a byte, then widened: in either type alone, JAX 0.10 does not vectorise it.
        return jnp.where(won, np.uint8(tap), NO_WINNER).astype(np.int32)

    x, y = lax.stop_gradient((x, y))
    # Reads shared with the first pass would be stored, not repeated. The barrier parts them.
    inputs = [lax.optimization_barrier(x), *([] if real is None else [real])]
    numbers = taps.each_tap(stage, number_if_won, inputs, [y], NO_WINNER)
    return fence(functools.reduce(lax.min, numbers).astype(np.uint8))
