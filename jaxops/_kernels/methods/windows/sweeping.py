"""Two ways to find the neighbours of a quantile without sorting or storing the windows."""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxops._kernels.core.dtypes import widened
from jaxops._kernels.core.indexing import full_along, unravelled
from jaxops._kernels.core.monoids import Op, Parts
from jaxops._kernels.core.thresholds import TAPS_PER_TURN
from jaxops._kernels.methods.base import Term
from jaxops._kernels.methods.selection import Selection, place_dtype, rank_of
from jaxops._kernels.methods.windows.plain import Windows
from jaxops._kernels.methods.windows.schedule import one_stage, trimmed
from jaxops._kernels.methods.windows.taps import spanned, unspanned
from jaxops._plan.sizes import ceil_div, resized


class Sweeping(Selection):
    """A place is a tap's row-major number. `sweep` visits each, for all windows at once."""

    def __init__(self, method: Windows, q: float) -> None:
        super().__init__(method, q)
        self.plan = method.plan._replace(windows=tuple(map(trimmed, method.plan.windows)))

    def is_ragged(self, mask: Array | None) -> bool:
        """Whether some tap may take no part."""
        return mask is not None or not self.plan.stays_inside

    def prepared(self, x: Array, fill: Any) -> Array:
        """`x` as `sweep` takes it."""
        wide = spanned(full_along(x, self.plan.shape, self.plan.axes), self.plan.windows, fill)
        return self.barrier(wide) if self.is_ragged(None) else wide

    def tap(self, x: Array, taps: Sequence[int]) -> Array:
        for w, tap in zip(self.plan.windows, taps, strict=True):
            start = tap * w.dilation
            x = lax.slice_in_dim(x, start, start + (w.outputs - 1) * w.stride + 1, w.stride, w.axis)
        return x

    def sweep(self, visit: Callable[..., Any], carry: Any, *arrays: Array) -> Any:
        """`carry = visit(carry, tap number, *elements at that tap)`."""
        raise NotImplementedError

    def needs_upper(self, mask: Array | None) -> bool:
        return self.is_ragged(mask) or rank_of(self.q, np.int32(self.plan.taps)).share > 0

    def located(self, x: Array, mask: Array | None, count: Array) -> tuple[Parts, Parts]:
        lower, upper = map(self.barrier, self.neighbours(x, mask, count))
        real = self.prepared(jnp.ones((1,) * x.ndim, bool) if mask is None else mask, False)
        x = self.prepared(Op.MIN.masked(widened(x), mask), math.inf)
        none, rank = lax.full_like(lower, 0, np.int32), rank_of(self.q, count)

        def locate(value: Array, rank: Array) -> Array:
            def count_below(n: Parts, _: Array, x: Array) -> Parts:
                return (n[0] + (x < value).astype(np.int32),)

            def count_down(state: Parts, number: Array, x: Array, real: Array) -> Parts:
                ties = real & ((x == value) | jnp.isnan(x))
                found = jnp.where(ties & (state[0] == 0), number, state[1])
                return state[0] - ties.astype(np.int32), found

            (below,) = self.sweep(count_below, (none,), x)
            ties_before = self.barrier(jnp.where(jnp.isnan(value), 0, rank - below))
            tap = self.sweep(count_down, (ties_before, none - 1), x, real)[1]
            return self.barrier(tap.astype(place_dtype(self.method.plan)))

        first = locate(lower, rank.lower)
        second = locate(upper, rank.upper) if self.needs_upper(mask) else first
        return (lower, upper), (first, second)

    def follow(self, dx: Array, parts: Parts, term: Term) -> Array:
        def add(total: Parts, number: Array, dx: Array) -> Parts:
            return (total[0] + term(number, dx, *parts)[0],)

        zero = lax.full_like(widened(dx), 0, shape=self.plan.output_shape)
        return self.sweep(add, (zero,), self.prepared(dx, 0))[0]


class Network(Sweeping):
    """A fixed sequence of min and max, which fuses into one loop."""

    def sweep(self, visit: Callable[..., Any], carry: Any, *arrays: Array) -> Any:
        for number, taps in enumerate(np.ndindex(*(w.size for w in self.plan.windows))):
            carry = visit(carry, np.int32(number), *(self.tap(x, taps) for x in arrays))
        return carry

    def neighbours(self, x: Array, mask: Array | None, count: Array) -> tuple[Array, Array]:
        def each(x: Array, fill: Any) -> list[Array]:
            return self.sweep(lambda found, _, tap: [*found, tap], [], self.prepared(x, fill))

        # Training pads `x` with inf too. On JAX 0.10.2, two pads of a sharded axis get one fill.
        wires, taps = each(widened(x), math.inf), self.plan.taps
        place = int(rank_of(self.q, np.int32(taps)).lower)
        if self.is_ragged(mask):
            # Missing elements go to either end, so that the lower neighbour keeps its place.
            rank, low = rank_of(self.q, count), jnp.array(-math.inf, wires[0].dtype)
            room = place - rank.lower
            reals = each(jnp.ones((1,) * x.ndim, bool) if mask is None else mask, False)
            for number, real in enumerate(reals):
                wires[number] = jnp.where(real, wires[number], jnp.where(room > 0, low, -low))
                room -= (~real).astype(np.int32)
        lower, upper = _ranked(wires, place, min(place + int(self.needs_upper(mask)), taps - 1))
        return lower, jnp.where(rank.share > 0, upper, lower) if self.is_ragged(mask) else upper

    def route(self, parts: Parts, term: Term) -> Array:
        return self.method.spread_stage(Op.SUM, one_stage(self.plan), parts, term)[0]


def _ranked(wires: list[Array], *ranks: int) -> list[Array]:
    """Batcher's odd-even merge sort, less the steps that the wanted ranks do not need."""
    size, steps = len(wires), []
    for block in (2**power for power in range((size - 1).bit_length())):
        for gap in (block >> power for power in range(block.bit_length())):
            for start in range(gap % block, size - gap, 2 * gap):
                pairs = ((i, i + gap) for i in range(start, min(start + gap, size - gap)))
                steps += [(i, j) for i, j in pairs if i // (2 * block) == j // (2 * block)]
    needed, kept = set(ranks), []
    for i, j in reversed(steps):
        if i in needed or j in needed:
            kept.append((i, j, i in needed, j in needed))
            needed |= {i, j}
    for i, j, wants_less, wants_more in reversed(kept):
        a, b = wires[i], wires[j]
        wires[i], wires[j] = lax.min(a, b) if wants_less else a, lax.max(a, b) if wants_more else b
    return [wires[rank] for rank in ranks]


class Bisection(Sweeping):
    """Settles the lower neighbour one bit at a time, by counting the elements below a guess."""

    def sweep(self, visit: Callable[..., Any], carry: Any, *arrays: Array) -> Any:
        *outer, last = self.plan.windows
        turns = ceil_div(last.size, TAPS_PER_TURN)
        width = ceil_div(last.size, turns)
        lengths = {w.axis: w._replace(size=1).span for w in outer}
        lengths[last.axis] = last._replace(size=width).span

        def turn(step: Array, carry: Any) -> Any:
            step = step.astype(np.int32)  # a loop may count in 64 bits, whatever its bounds are
            row, wanted = step // turns, step % turns * width
            first = jnp.minimum(wanted, last.size - width)  # the last turn of a row steps back
            taps = (*unravelled(row, [w.size for w in outer]), first)
            starts = {w.axis: t * w.dilation for w, t in zip(self.plan.windows, taps, strict=True)}
            at = resized((np.int32(0),) * arrays[0].ndim, starts)
            # A CPU loop over a dynamic slice does not vectorise, so the slice is copied out.
            pieces = [
                self.barrier(lax.dynamic_slice(x, at, resized(x.shape, lengths))) for x in arrays
            ]
            for offset in range(width):
                elements = (self.tap(x, [0] * len(outer) + [offset]) for x in pieces)
                visited = visit(carry, row * last.size + first + offset, *elements)
                if offset < turns * width - last.size:
                    if_new = functools.partial(jnp.where, first + offset >= wanted)
                    visited = tuple(map(if_new, visited, carry))
                carry = visited
            return carry

        rows = self.plan.taps // last.size
        return lax.fori_loop(np.int32(0), np.int32(rows * turns), turn, carry)

    def neighbours(self, x: Array, mask: Array | None, count: Array) -> tuple[Array, Array]:
        x = self.barrier(x if x.dtype.itemsize > 1 else widened(x))
        bits = 8 * x.dtype.itemsize
        signed, dtype = np.dtype(f"int{bits}"), np.dtype(f"int{max(bits, 32)}")
        least, most = (dtype.type(limit) for limit in (np.iinfo(signed).min, np.iinfo(signed).max))

        def flipped(key: Array) -> Array:  # between the bits of floats, and integers in their order
            return jnp.where(key < 0, key ^ most, key)

        keys = flipped(lax.bitcast_convert_type(x, signed).astype(dtype))
        keys = keys if mask is None else jnp.where(mask, keys, most)
        keys = self.barrier(self.prepared(keys, most))
        none = lax.full_like(x, 0, np.int32, self.plan.output_shape)
        rank = rank_of(self.q, count)

        def refine(_: Array, state: tuple[Array, Array]) -> tuple[Array, Array]:
            lower, step = state
            guess = self.barrier(lower + step + 1)
            (below,) = self.sweep(
                lambda n, _, key: (n[0] + (key < guess).astype(np.int32),), (none,), keys
            )
            return jnp.where(below <= rank.lower, guess, lower), step >> 1

        lower, _ = lax.fori_loop(0, bits, refine, (none.astype(dtype) + least, jnp.asarray(most)))

        def beyond(found: Parts, _: Array, key: Array) -> Parts:
            within = key <= lower
            least_above = jnp.minimum(found[1], jnp.where(within, most, key))
            return found[0] + within.astype(np.int32), least_above

        within, above = self.sweep(beyond, (none, none.astype(dtype) + most), keys)
        has_nan = self.method.extremes(Op.MAX, jnp.isnan(x), mask)

        def value(key: Array) -> Array:
            found = lax.bitcast_convert_type(flipped(key).astype(signed), x.dtype)
            return jnp.where(has_nan, math.nan, widened(found))

        return value(lower), value(jnp.where(within > rank.upper, lower, above))

    def route(self, parts: Parts, term: Term) -> Array:
        """Tap by tap. With each axis folded at its stride, a tap falls on one column."""
        windows, shape = self.plan.windows, self.plan.shape
        by_axis = {w.axis: w for w in windows}

        def folded(pooled: Callable[[Any], tuple[Any, Any]], others: Sequence[Any]) -> list[Any]:
            pairs = (pooled(by_axis[a]) if a in by_axis else (n,) for a, n in enumerate(others))
            return [entry for pair in pairs for entry in pair]

        def add_tap(number: Array, total: Array) -> Array:
            number = number.astype(np.int32)
            taps = dict(zip(by_axis, unravelled(number, [w.size for w in windows]), strict=True))
            at = folded(
                lambda w: divmod(taps[w.axis] * w.dilation, w.stride), [np.int32(0)] * len(shape)
            )
            sent = term(number, *parts)[0].reshape(folded(lambda w: (w.outputs, 1), shape))
            sent += lax.dynamic_slice(total, at, sent.shape)
            return lax.dynamic_update_slice(total, sent, at)

        rows = {w.axis: w.outputs + (w.extent - 1) // w.stride for w in windows}
        total = lax.full_like(
            widened(parts[0]), 0, shape=folded(lambda w: (rows[w.axis], w.stride), shape)
        )
        total = lax.fori_loop(np.int32(0), np.int32(self.plan.taps), add_tap, total)
        total = total.reshape(resized(shape, {w.axis: rows[w.axis] * w.stride for w in windows}))
        return unspanned(total, windows)
