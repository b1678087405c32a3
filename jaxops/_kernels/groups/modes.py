"""Modes over any kind of group. The derivative follows the first element that holds each."""

import functools
from dataclasses import dataclass
from typing import Any, cast

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxops._kernels.core.dtypes import widened
from jaxops._kernels.core.monoids import Op, added
from jaxops._kernels.core.settings import is_portable
from jaxops._kernels.core.thresholds import MAX_COMPARED
from jaxops._kernels.groups.extremes import AtWinners
from jaxops._kernels.groups.grouping import Grouping
from jaxops._kernels.groups.kinds import grouping_of
from jaxops._kernels.groups.partitions import Partition
from jaxops._kernels.methods import choice
from jaxops._kernels.methods.axes import Axes
from jaxops._kernels.methods.base import GroupPlan, Reducer
from jaxops._kernels.methods.windows.plain import NO_WINNER, Windows
from jaxops._kernels.routines.barriers import materialize
from jaxops._kernels.routines.primitive import Routine, Spec
from jaxops._plan.windows import WindowPlan


def mode(groups: Grouping, x: Array) -> Array:
    # XLA might compute two equal elements in different ways, and round them apart.
    x = materialize(x)
    if _is_one_stage(groups.plan):
        tap = _Tap()(groups.plan, lax.stop_gradient(x), groups.mask)
        return AtWinners()(groups.plan, x, (tap,), None)
    return groups.as_partition(_of_partition, x)


def _is_one_stage(plan: GroupPlan) -> bool:
    """Such small windows need not be copied out. Their mode is a winner, like their max."""
    if not isinstance(plan, WindowPlan) or is_portable() or plan.taps > MAX_COMPARED:
        return False
    return len(choice.plain_method(plan).winner_types()) == 1


@dataclass(frozen=True)
class _Tap(Routine[WindowPlan, Windows]):
    """`(x, mask)` gives the number of the first tap that is each window's mode."""

    def results(self, plan: WindowPlan, *_: Any) -> Spec:
        return Spec(plan.pooled_shape, np.uint8)

    def body(self, method: Windows, x: Array, mask: Array | None) -> Array:
        tap = _by_pairs(method.one_by_one(x, mask))
        tap = jnp.where(tap < 0, NO_WINNER, tap).astype(np.uint8)
        return jnp.broadcast_to(tap, method.plan.pooled_shape)


def _of_partition(groups: Partition, x: Array) -> Array:
    return groups.at(_Position()(groups.plan, lax.stop_gradient(x), groups.mask), x)


@dataclass(frozen=True)
class _Position(Routine[GroupPlan, Reducer[Any]]):
    """`(x, mask)` gives the position of the first element that is each group's mode."""

    def results(self, plan: GroupPlan, *_: Any) -> Spec:
        return Spec(plan.pooled_shape, np.int32)

    def body(self, method: Reducer[Any], x: Array, mask: Array | None) -> Array:
        groups = cast(Partition, grouping_of(method.plan, mask))
        if isinstance(method, Axes) and method.holds_at_most(MAX_COMPARED):
            return _by_pairs(method.one_by_one(x, mask))
        found = method.compiled_mode(x, mask)
        if found is not None:
            return found
        (value,) = method.spread(Op.SUM, (_by_sorting(groups, x),))
        is_mode = Op.SUM.masked((x == value) | (x != x), mask)
        positions = jnp.broadcast_to(groups.positions(), x.shape)
        return method.reduce(Op.MIN, Op.MIN.masked, positions, is_mode)


def _by_pairs(members: list[tuple[Array, Array | None]]) -> Array:
    """Each element counts the equal ones from itself on."""

    def entry(number: int) -> tuple[Array, Array, Array]:
        x, keep = keys[number], members[number][1]
        later = zip(keys[number + 1 :], members[number + 1 :], strict=True)
        equal = [Op.SUM.masked(x == other, kept).astype(np.int32) for other, (_, kept) in later]
        count = jnp.where(x != x, len(members), added([jnp.zeros_like(x, np.int32), *equal]))
        return Op.MAX.masked(count, keep), x, jnp.full_like(count, number)

    def better(held: Any, new: Any) -> Any:
        wins = (new[0] > held[0]) | ((new[0] == held[0]) & (new[1] < held[1]))
        return jax.tree.map(functools.partial(jnp.where, wins), new, held)

    keys = [x.astype(np.int32) if x.dtype == bool else widened(x) for x, _ in members]
    count, _, position = functools.reduce(better, map(entry, range(len(members))))
    return jnp.where(count < 0, -1, position)


def _by_sorting(groups: Partition, x: Array) -> Array:
    """The value of each mode."""
    rows, values, _ = groups.in_order(x)
    (axis,), at = rows.plan.axes, rows.positions()
    is_new = (at == rows.expand(rows.min(at))) | (values != jnp.roll(values, 1, axis))
    starts = lax.cummax(jnp.where(is_new, at, 0), axis)  # of each run
    # The first of the longest runs wins, unless there is a NaN. Each of those is a run of its own.
    lengths = jnp.where(values != values, np.iinfo(np.int32).max, at - starts)
    return rows.at_extreme(Op.MAX, lengths, values)[0].reshape(groups.plan.pooled_shape)
