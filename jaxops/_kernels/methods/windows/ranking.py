"""Two ways to find the neighbours of a quantile without sorting or storing the windows."""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxops._kernels.core.dtypes import widened
from jaxops._kernels.core.indexing import unravelled
from jaxops._kernels.core.monoids import Op, Parts, Term
from jaxops._kernels.core.ranks import Quantile
from jaxops._kernels.methods.base import Selection
from jaxops._kernels.methods.selection import Tally, counted_neighbours
from jaxops._kernels.methods.windows.filters import Filters
from jaxops._kernels.methods.windows.plain import Windows
from jaxops._kernels.methods.windows.schedule import one_stage, trimmed
from jaxops._kernels.methods.windows.sweeps import Sweep
from jaxops._kernels.methods.windows.taps import unspanned
from jaxops._plan.filters import FilterPlan
from jaxops._plan.sizes import resized
from jaxops._plan.windows import WindowPlan


class Sweeping(Selection):
    """A place is the number of a tap."""

    def __init__(
        self, method: Windows | Filters, quantiles: Sequence[Quantile], unrolled: float
    ) -> None:
        plan = method.plan
        if isinstance(plan, WindowPlan):
            plan = FilterPlan(plan._replace(windows=tuple(map(trimmed, plan.windows))))
        self.method, self.barrier, self.plan = method, method.barrier, plan.pool
        self.sweep = Sweep(plan, method.target, unrolled)
        super().__init__([quantile._replace(most=plan.taps) for quantile in quantiles])

    def needs_upper(self, quantile: Quantile, mask: Array | None) -> bool:
        return quantile.may_blend(is_full=not self.sweep.is_ragged(mask))

    def located(self, x: Array, mask: Array | None, count: Array) -> tuple[Parts, Parts]:
        values = tuple(map(self.barrier, self.neighbours(x, mask, count)))
        real = self.sweep.real(mask)
        x = self.sweep.prepared(Op.MIN.masked(widened(x), mask), math.inf)
        none = lax.full_like(values[0], 0, np.int32)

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
            return self.barrier(tap.astype(self.method.place_dtype()))

        places = []
        for quantile, lower, upper in zip(self.quantiles, values[::2], values[1::2], strict=True):
            ranks = quantile.ranks(count)
            first = locate(lower, ranks.lower)
            places += [
                first,
                locate(upper, ranks.upper) if self.needs_upper(quantile, mask) else first,
            ]
        return values, tuple(places)

    def gather(self, dx: Array, parts: Parts, term: Term) -> Array:
        def add(total: Parts, number: Array, dx: Array) -> Parts:
            return (total[0] + term(number, dx, *parts)[0],)

        zero = lax.full_like(widened(dx), 0, shape=self.plan.output_shape)
        return self.sweep(add, (zero,), self.sweep.prepared(dx, 0))[0]


class Network(Sweeping):
    """A fixed sequence of min and max, which fuses into one loop."""

    def neighbours(self, x: Array, mask: Array | None, count: Array) -> Parts:
        def each(x: Array) -> list[Array]:
            return self.sweep(lambda found, _, tap: [*found, tap], [], x)

        def of(quantile: Quantile) -> Parts:
            wires, (place, _) = list(taps), quantile.of_full_group()
            upper_place = min(place + self.needs_upper(quantile, mask), len(wires) - 1)
            if not self.sweep.is_ragged(mask):
                return _ranked(wires, place, upper_place)
            # The network finds one fixed place. So just enough of the missing elements count as
            # -inf to bring the lower neighbour to that place, and the others count as inf.
            ranks, low = quantile.ranks(count), Op.MAX.identity(wires[0].dtype)
            room = place - ranks.lower
            reals = each(self.sweep.real(mask))
            for number, real in enumerate(reals):
                wires[number] = jnp.where(real, wires[number], jnp.where(room > 0, low, high))
                room -= (~real).astype(np.int32)
            lower, upper = _ranked(wires, place, upper_place)
            return lower, jnp.where(ranks.lower < ranks.upper, upper, lower)

        # This fill is never read. It is the one that `located` pads with, because before JAX 0.12.1
        # two pads of one sharded array both get the fill of the first.
        high = Op.MIN.identity(widened(x).dtype)
        taps = each(self.sweep.prepared(widened(x), high))
        return tuple(value for quantile in self.quantiles for value in of(quantile))

    def scatter(self, parts: Parts, term: Term) -> Array:
        if isinstance(self.method, Filters):
            return self.method.add_back(term, *parts)
        return self.method.spread_stage(Op.SUM, one_stage(self.plan), parts, term)[0]


def _ranked(wires: list[Array], *ranks: int) -> Parts:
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
    return tuple(wires[rank] for rank in ranks)


class Bisection(Sweeping):
    """Counts the elements below a guess, in a loop over the taps."""

    def _tally(self, keys: Array) -> Tally:
        most = Op.MIN.identity(keys.dtype)
        keys = self.barrier(self.sweep.prepared(keys, most))

        def tally(op: Op, term: Callable[[Array, Array], Array], value: Array) -> Array:
            dtype = jax.eval_shape(term, value, value).dtype
            start = lax.full_like(value, op.identity(dtype), dtype)
            return self.sweep(
                lambda y, _, key: (op.combine(y[0], term(key, value)),), (start,), keys
            )[0]

        return tally

    def neighbours(self, x: Array, mask: Array | None, count: Array) -> Parts:
        return counted_neighbours(self.method, self.quantiles, self._tally, x, mask, count)

    def scatter(self, parts: Parts, term: Term) -> Array:
        """A loop that adds one tap of every window in each turn.

        With each axis reshaped into rows as long as its stride, that tap is one column of the
        total.
        """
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


class TransposedBisection(Selection):
    """Bisection makes hundreds of passes, which repay a transpose that lets them vectorise."""

    def __init__(self, method: Windows, quantiles: Sequence[Quantile]) -> None:
        plan = method.plan
        self.order = sorted(range(len(plan.shape)), key=lambda axis: axis in plan.axes)
        windows = tuple(w._replace(axis=self.order.index(w.axis)) for w in plan.windows)
        moved = WindowPlan(tuple(plan.shape[axis] for axis in self.order), windows)
        self.inner = Bisection(type(method)(moved, method.target), quantiles, 0)

    def _moved(self, function: Callable[..., Any], *arrays: Any) -> Any:
        barrier = self.inner.barrier
        results = function(*jax.tree.map(lambda a: barrier(a.transpose(self.order)), arrays))
        return jax.tree.map(lambda y: y.transpose(np.argsort(self.order)), results)

    def neighbours(self, x: Array, mask: Array | None, count: Array) -> Parts:
        return self._moved(self.inner.neighbours, x, mask, count)

    def located(self, x: Array, mask: Array | None, count: Array) -> tuple[Parts, Parts]:
        return self._moved(self.inner.located, x, mask, count)

    def gather(self, dx: Array, parts: Parts, term: Term) -> Array:
        return self._moved(functools.partial(self.inner.gather, term=term), dx, parts)

    def scatter(self, parts: Parts, term: Term) -> Array:
        return self._moved(functools.partial(self.inner.scatter, term=term), parts)
