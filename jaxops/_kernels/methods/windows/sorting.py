"""Quantiles by sorting the windows, a bounded number of them at a time.

Each axis is cut into *blocks* of about as many windows as cover one element. A turn of the loop
takes a few windows from every block. So it reads each element a few times, and never slices across
blocks, which lets the axis be sharded.
"""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxops._kernels.core.dtypes import widened
from jaxops._kernels.core.indexing import full_along, unravelled
from jaxops._kernels.core.monoids import Parts
from jaxops._kernels.core.settings import shards
from jaxops._kernels.core.thresholds import SORTED_COPIES
from jaxops._kernels.methods.axes import XlaAxes
from jaxops._kernels.methods.base import Term
from jaxops._kernels.methods.patches import Patches
from jaxops._kernels.methods.selection import Selection, Sorting, place_dtype
from jaxops._kernels.methods.windows.plain import Windows
from jaxops._kernels.methods.windows.schedule import trimmed
from jaxops._plan.patches import PatchPlan
from jaxops._plan.reductions import ReducePlan
from jaxops._plan.sizes import Shape, ceil_div, interleaved, known, resized, tap_axes
from jaxops._plan.windows import Window, WindowPlan


class SortingWindows(Selection):
    def __init__(self, method: Windows, q: float, patches: type[Patches]) -> None:
        super().__init__(method, q)
        self.patches = patches
        self.plan = method.plan._replace(windows=tuple(map(trimmed, method.plan.windows)))
        self.turns, self.per_turn = _turns(self.plan)

    def neighbours(self, x: Array, mask: Array | None, count: Array) -> Parts:
        return self._folded(Sorting.neighbours, (x, self._real(mask)), count)

    def located(self, x: Array, mask: Array | None, count: Array) -> tuple[Parts, Parts]:
        values, places = self._folded(Sorting.located, (x, self._real(mask)), count)
        return values, tuple(place.astype(place_dtype(self.method.plan)) for place in places)

    def follow(self, dx: Array, parts: Parts, term: Term) -> Array:
        return self._folded(functools.partial(Sorting.follow, term=term), (dx,), parts)

    def route(self, parts: Parts, term: Term) -> Array:
        def routed(plan: WindowPlan, parts: Parts) -> Array:
            sorting = self._sorting(plan)
            sent = sorting.route(_with_tap_axes(plan, parts), term)
            return self._cutter(plan).overlap(jnp.broadcast_to(sent, sorting.method.plan.shape))

        if math.prod(self.turns) == 1:
            return routed(self.plan, parts)
        blocks, of_outputs, inner = self._plans()
        parts = self._cut(of_outputs, parts)

        def add(turn: Array, total: Array) -> Array:
            sent = routed(inner, self._outputs_at(inner, turn, parts))
            at = self._starts(inner, turn, [w.stride for w in inner.windows])
            sent += lax.dynamic_slice(total, at, sent.shape)
            return lax.dynamic_update_slice(total, sent, at)

        cutter = self._cutter(blocks)
        total = lax.full_like(widened(parts[0]), 0, shape=cutter.plan.pooled_shape)
        return cutter.overlap(self._loop(add, total))

    def _folded(self, function: Callable[..., Any], elements: Any, per_output: Any) -> Any:
        """`function(sorting, *elements, per_output)`, as if every window were copied out."""

        def at_once(plan: WindowPlan, elements: Any, per_output: Any) -> Any:
            arrays = *self._cut(plan, elements), _with_tap_axes(plan, per_output)
            results = function(self._sorting(plan), *arrays)
            return jax.tree.map(lambda y: y.squeeze(tap_axes(plan.axes)), results)

        if math.prod(self.turns) == 1:
            return at_once(self.plan, elements, per_output)
        blocks, of_outputs, inner = self._plans()
        elements, per_output = self._cut(blocks, elements), self._cut(of_outputs, per_output)

        def some(turn: Array) -> Any:
            at = self._starts(inner, turn, [w.stride for w in inner.windows])
            pieces = _sliced(elements, at, {w.axis: w.length for w in inner.windows})
            return at_once(inner, pieces, self._outputs_at(inner, turn, per_output))

        def fill(turn: Array, results: Any) -> Any:
            at = self._starts(inner, turn, [1] * len(self.turns))
            return jax.tree.map(
                lambda a, b: lax.dynamic_update_slice(a, b, at), results, some(turn)
            )

        cutter = self._cutter(of_outputs)
        blanks = jax.tree.map(
            lambda y: lax.full_like(elements[0], 0, y.dtype, cutter.plan.pooled_shape),
            jax.eval_shape(some, np.int32(0)),
        )
        return jax.tree.map(cutter.overlap, self._loop(fill, blanks))

    def _plans(self) -> tuple[WindowPlan, WindowPlan, WindowPlan]:
        """The blocks of elements, the blocks of outputs, and the windows of one turn in each."""
        blocks, of_outputs, inner = [], [], []
        counts = zip(
            self.plan.windows, tap_axes(self.plan.axes), self.turns, self.per_turn, strict=True
        )
        for w, axis, turns, few in counts:
            each, whole = turns * few, ceil_div(w.outputs, turns * few)
            if known(whole) and whole > 4 * shards.value:  # so that devices share them evenly
                whole += -whole % shards.value
            width, length = (w._replace(outputs=n).span for n in (each, few))
            blocks.append(w._replace(size=width, stride=each * w.stride, dilation=1, outputs=whole))
            of_outputs.append(Window(w.axis, w.outputs, each, each, 1, 0, 0, whole))
            inner.append(w._replace(axis=axis, length=length, lo=0, hi=0, outputs=few))
        splits = {b.axis: (b.outputs, w.length) for b, w in zip(blocks, inner, strict=True)}
        return (
            WindowPlan(self.plan.shape, tuple(blocks)),
            WindowPlan(self.plan.output_shape, tuple(of_outputs)),
            WindowPlan(interleaved(self.plan.shape, splits), tuple(inner)),
        )

    def _loop(self, step: Callable[[Array, Any], Any], carry: Any) -> Any:
        return lax.fori_loop(np.int32(0), np.int32(math.prod(self.turns)), step, carry)

    def _starts(self, inner: WindowPlan, turn: Array, steps: Sequence[int]) -> Shape:
        found = zip(inner.windows, unravelled(turn, self.turns), steps, strict=True)
        starts = {w.axis: number * w.outputs * step for w, number, step in found}
        return resized((np.int32(0),) * len(inner.shape), starts)

    def _outputs_at(self, inner: WindowPlan, turn: Array, arrays: Any) -> Any:
        at = self._starts(inner, turn, [1] * len(self.turns))
        return _sliced(arrays, at, {w.axis: w.outputs for w in inner.windows})

    def _real(self, mask: Array | None) -> Array | None:
        if mask is None and not self.plan.stays_inside:
            return jnp.ones((1,) * len(self.plan.shape), bool)
        return mask

    def _cutter(self, plan: WindowPlan) -> Patches:
        return self.patches(PatchPlan(plan, ()), self.barrier)

    def _cut(self, plan: WindowPlan, arrays: Any) -> Any:
        cut = self._cutter(plan).cut
        return jax.tree.map(lambda a: cut(full_along(a, plan.shape, plan.axes)), arrays)

    def _sorting(self, plan: WindowPlan) -> Sorting:
        rows = ReducePlan(self._cutter(plan).plan.pooled_shape, tap_axes(plan.axes))
        return Sorting(XlaAxes(rows, self.barrier), self.q)


def _turns(plan: WindowPlan) -> tuple[list[int], list[int]]:
    """For each axis, the number of turns, and how many windows of a block each takes."""
    sized = [w for w in plan.windows if known(w.length)]
    is_sparse = math.prod(w.outputs * w.size / w.span for w in sized) < 1
    turns, per_turn, room = [], [], SORTED_COPIES
    for w in reversed(plan.windows):
        covers = 1 if is_sparse else ceil_div(w.extent, w.stride)
        covers = min(covers, w.outputs) if known(w.outputs) else covers
        if shards.value > 1:  # powers of two make blocks that line up with most shards
            covers, room = (1 << n.bit_length() - 1 for n in (covers, room))
        turns.append(ceil_div(covers, room))
        per_turn.append(ceil_div(covers, turns[-1]))
        room //= per_turn[-1]
    return turns[::-1], per_turn[::-1]


def _with_tap_axes(plan: WindowPlan, arrays: Any) -> Any:
    return jax.tree.map(lambda y: lax.expand_dims(y, tap_axes(plan.axes)), arrays)


def _sliced(arrays: Any, at: Shape, lengths: dict[int, int]) -> Any:
    return jax.tree.map(lambda a: lax.dynamic_slice(a, at, resized(a.shape, lengths)), arrays)
