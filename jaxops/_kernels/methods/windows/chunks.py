"""Windows copied out a bounded number at a time, so that anything can be done with them.

Each axis is cut into *blocks* of about as many windows as cover one element. A *chunk* has a few
windows from every block, and a loop takes one chunk in each turn. So it reads each element a few
times, and never slices across blocks, which lets the axis be sharded.
"""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any, Protocol

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxops._kernels.core.dtypes import widened
from jaxops._kernels.core.indexing import full_along, unravelled
from jaxops._kernels.core.monoids import Parts, Term
from jaxops._kernels.core.ranks import Quantile
from jaxops._kernels.core.targets import Target
from jaxops._kernels.core.thresholds import CHUNK_COPIES
from jaxops._kernels.methods.axes import XlaAxes
from jaxops._kernels.methods.base import Selection
from jaxops._kernels.methods.patches import Patches
from jaxops._kernels.methods.selection import Sorting
from jaxops._kernels.methods.windows.plain import Windows
from jaxops._kernels.methods.windows.schedule import trimmed
from jaxops._plan.layout.patches import PatchPlan
from jaxops._plan.reductions import ReducePlan
from jaxops._plan.sizes import Shape, ceil_div, interleaved, known, resized, tap_axes
from jaxops._plan.windows import Window, WindowPlan


class Cutter(Protocol):
    """What `Patches` does."""

    def cut(self, x: Array) -> Array: ...
    def overlap(self, windows: Array) -> Array: ...


class Chunks:
    """A function of a chunk is given its plan first, in which each window is some whole axes."""

    def __init__(
        self, plan: WindowPlan, cutter: Callable[[PatchPlan], Cutter], copies: int, target: Target
    ) -> None:
        """A chunk holds about so many `copies` of the input, and at least one."""
        self.plan, self._cutter = plan, lambda plan: cutter(PatchPlan(plan, ()))
        self.target = target
        self.turns, self.per_turn = _turns(plan, copies, target)

    @property
    def has_surplus(self) -> bool:
        """Whether the last blocks have windows beyond the plan's, whose results are dropped."""
        return math.prod(self.turns) > 1 and any(
            w.span != w.length for w in self._plans()[1].windows
        )

    def real(self, mask: Array | None) -> Array | None:
        """A mask that, once it is cut out, also leaves out the padding."""
        needs_one = mask is None and not self.plan.stays_inside
        return jnp.ones((1,) * len(self.plan.shape), bool) if needs_one else mask

    def map(self, function: Callable[..., Any], elements: Any, results: Any = ()) -> Any:
        """`function(plan, elements, results)`, with 0 for padding, gives each window's results."""

        def at_once(plan: WindowPlan, elements: Any, results: Any) -> Any:
            rows = _rows(plan)
            found = function(rows, self._cut(plan, elements), _with_tap_axes(plan, results))
            found = jax.tree.map(lambda y: jnp.broadcast_to(y, rows.pooled_shape), found)
            return jax.tree.map(lambda y: y.squeeze(rows.axes), found)

        if math.prod(self.turns) == 1:
            return at_once(self.plan, elements, results)
        blocks, of_outputs, inner = self._plans()
        elements, results = self._cut(blocks, elements), self._cut(of_outputs, results)

        def chunk(turn: Array) -> Any:
            at = self._starts(inner, turn, [w.stride for w in inner.windows])
            pieces = _sliced(elements, at, {w.axis: w.length for w in inner.windows})
            return at_once(inner, pieces, self._results_at(inner, turn, results))

        # With the checkpoint, a backward pass cuts each chunk out again, and so need not keep them
        # all. The `jit` is there because `checkify` fails on a gather that is directly inside a
        # checkpoint.
        chunk = jax.checkpoint(jax.jit(chunk), prevent_cse=False)

        def fill(found: Any, turn: Array) -> Any:
            at = self._starts(inner, turn, [1] * len(self.turns))
            return jax.tree.map(lambda a, b: lax.dynamic_update_slice(a, b, at), found, chunk(turn))

        # Not `lax.map`, which JAX 0.10 cannot lower in a `shard_map` over part of a mesh.
        example, shape = chunk(jnp.int32(0)), _rows(of_outputs).shape  # for its types alone
        blanks = jax.tree.map(
            lambda y: jnp.broadcast_to(jnp.zeros_like(y).ravel()[:1].sum().astype(y.dtype), shape),
            example,
        )
        found = self.target.repeat(fill, blanks, math.prod(self.turns))
        return jax.tree.map(lambda y: self._cutter(of_outputs).overlap(y).astype(y.dtype), found)

    def spread(self, function: Callable[..., Array], parts: Parts) -> Array:
        """For each element, the sum of what `function(plan, parts)` gives it in each window."""

        def at_once(plan: WindowPlan, parts: Parts) -> Array:
            sent = function(_rows(plan), _with_tap_axes(plan, parts))
            return self._cutter(plan).overlap(jnp.broadcast_to(sent, _rows(plan).shape))

        if math.prod(self.turns) == 1:
            return at_once(self.plan, parts)
        blocks, of_outputs, inner = self._plans()
        parts = self._cut(of_outputs, parts)

        def add(total: Array, turn: Array) -> Array:
            sent = at_once(inner, self._results_at(inner, turn, parts))
            at = self._starts(inner, turn, [w.stride for w in inner.windows])
            sent += lax.dynamic_slice(total, at, sent.shape)
            return lax.dynamic_update_slice(total, sent, at)

        total = lax.full_like(widened(parts[0]), 0, shape=_rows(blocks).shape)
        return self._cutter(blocks).overlap(self.target.repeat(add, total, math.prod(self.turns)))

    def _plans(self) -> tuple[WindowPlan, WindowPlan, WindowPlan]:
        """The blocks of elements, the blocks of outputs, and the windows of a chunk in each."""
        blocks, of_outputs, inner = [], [], []
        counts = zip(
            self.plan.windows, tap_axes(self.plan.axes), self.turns, self.per_turn, strict=True
        )
        for w, axis, turns, few in counts:
            each, whole = turns * few, ceil_div(w.outputs, turns * few)
            if not known(whole):
                whole = jax.core.max_dim(whole, 1)
            elif whole > 4 * self.target.shards:  # so that devices share them evenly
                whole += -whole % self.target.shards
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

    def _starts(self, inner: WindowPlan, turn: Array, steps: Sequence[int]) -> Shape:
        found = zip(inner.windows, unravelled(turn, self.turns), steps, strict=True)
        starts = {w.axis: number * w.outputs * step for w, number, step in found}
        return resized((np.int32(0),) * len(inner.shape), starts)

    def _results_at(self, inner: WindowPlan, turn: Array, arrays: Any) -> Any:
        at = self._starts(inner, turn, [1] * len(self.turns))
        return _sliced(arrays, at, {w.axis: w.outputs for w in inner.windows})

    def _cut(self, plan: WindowPlan, arrays: Any) -> Any:
        def cut(a: Array) -> Array:
            a = full_along(a, plan.shape, plan.axes)
            return self._cutter(plan._replace(shape=a.shape)).cut(a)

        return jax.tree.map(cut, arrays)


class SortedChunks(Selection):
    def __init__(
        self, method: Windows, quantiles: Sequence[Quantile], patches: type[Patches]
    ) -> None:
        self.dtype, target = method.place_dtype(), method.target
        plan = method.plan._replace(windows=tuple(map(trimmed, method.plan.windows)))
        self.chunks = Chunks(plan, lambda plan: patches(plan, target), CHUNK_COPIES, target)
        self.sorting = lambda rows: Sorting(XlaAxes(rows, target), quantiles)

    def _map(self, operation: Callable[..., Any], elements: Any, results: Any) -> Any:
        def of_chunk(rows: ReducePlan, elements: Any, results: Any) -> Any:
            return operation(self.sorting(rows), *elements, results)

        return self.chunks.map(of_chunk, elements, results)

    def neighbours(self, x: Array, mask: Array | None, count: Array) -> Parts:
        return self._map(Sorting.neighbours, (x, self.chunks.real(mask)), count)

    def located(self, x: Array, mask: Array | None, count: Array) -> tuple[Parts, Parts]:
        values, places = self._map(Sorting.located, (x, self.chunks.real(mask)), count)
        return values, tuple(place.astype(self.dtype) for place in places)

    def gather(self, dx: Array, parts: Parts, term: Term) -> Array:
        return self._map(functools.partial(Sorting.gather, term=term), (dx,), parts)

    def scatter(self, parts: Parts, term: Term) -> Array:
        return self.chunks.spread(lambda rows, own: self.sorting(rows).scatter(own, term), parts)


def _turns(plan: WindowPlan, room: int, target: Target) -> tuple[list[int], list[int]]:
    """For each axis, the number of turns, and how many windows of a block each takes."""
    sized = [w for w in plan.windows if known(w.length)]
    is_whole = target.portable or math.prod(w.outputs * w.size / w.span for w in sized) < 1
    turns, per_turn = [], []
    for w in reversed(plan.windows):
        covers = 1 if is_whole else ceil_div(w.extent, w.stride)
        covers = min(covers, w.outputs) if known(w.outputs) else covers
        if target.shards > 1:  # powers of two make blocks that line up with most shards
            covers, room = (1 << n.bit_length() - 1 for n in (covers, room))
        turns.append(ceil_div(covers, room))
        per_turn.append(ceil_div(covers, turns[-1]))
        room //= per_turn[-1]
    return turns[::-1], per_turn[::-1]


def _rows(plan: WindowPlan) -> ReducePlan:
    return ReducePlan(PatchPlan(plan, ()).pooled_shape, tap_axes(plan.axes))


def _with_tap_axes(plan: WindowPlan, arrays: Any) -> Any:
    return jax.tree.map(lambda y: lax.expand_dims(y, tap_axes(plan.axes)), arrays)


def _sliced(arrays: Any, at: Shape, lengths: dict[int, int]) -> Any:
    return jax.tree.map(lambda a: lax.dynamic_slice(a, at, resized(a.shape, lengths)), arrays)
