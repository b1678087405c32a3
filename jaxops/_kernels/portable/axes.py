"""Reductions over whole axes."""

from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxops._kernels.algebra import NOWHERE, FirstExtreme, Monoid, Op, Parts, blanked, widened
from jaxops._kernels.indexing import flat_positions, full_along
from jaxops._kernels.portable.base import Method, Term, Winners
from jaxops._kernels.portable.windows import Windows
from jaxops._plan.reductions import ReducePlan
from jaxops._plan.sizes import known, resized
from jaxops._plan.windows import Window, WindowPlan


class Partition(Method):
    """What follows when no element is in two groups. The record is each winner's position."""

    def contest(self, op: Op, x: Array, mask: Array | None) -> tuple[Array, Winners]:
        monoid = FirstExtreme(op)

        def term(x: Array, index: Array, mask: Array | None) -> Parts:
            return blanked(monoid, (widened(x), jnp.broadcast_to(index, x.shape)), mask)

        y, first = self.fold(monoid, term, x, self._positions(), mask)
        return y.astype(x.dtype), (self.store(jnp.where(first == NOWHERE, np.int32(-1), first)),)

    def _positions(self) -> Array:
        return flat_positions(self.plan.shape, self.plan.axes)

    def _if_won(self, winners: Winners, values: Array) -> Array:
        (winner,) = self.spread(Op.MIN, winners)
        return Op.SUM.masked(values, winner == self._positions())

    def follow(self, winners: Winners, x: Array) -> Array:
        return self.reduce(Op.SUM, lambda x: x, self._if_won(winners, x))

    def route(self, op: Op, winners: Winners, g: Array, x: Array | None) -> Array:
        return self._if_won(winners, *self.spread(Op.SUM, (g,)))


class Axes(Partition):
    plan: ReducePlan

    def fold(self, monoid: Monoid, term: Term, *arrays: Any) -> Parts:
        shape, axes = self.plan.shape, self.plan.axes
        if monoid is Op.SUM or not all(known(shape[axis]) and shape[axis] for axis in axes):
            return self.xla_reduce(monoid, term, *arrays)
        # As one window, it needs no custom reducer, and a tie's gradient is not shared.
        windows = tuple(Window(a, shape[a], shape[a], shape[a], 1, 0, 0, 1) for a in axes)
        return Windows(WindowPlan(shape, windows), self.store).fold(monoid, term, *arrays)

    def xla_reduce(self, monoid: Monoid, term: Term, *arrays: Any) -> Parts:
        axes = self.plan.axes
        parts = jnp.broadcast_arrays(*(full_along(p, arrays[0].shape, axes) for p in term(*arrays)))
        blank = monoid.blank(tuple(parts))
        if isinstance(monoid, Op):
            reduced = [
                lax.reduce(p, b, monoid.combine, axes) for p, b in zip(parts, blank, strict=True)
            ]
        else:
            reduced = lax.reduce(tuple(parts), blank, lambda *pair: monoid.merge(pair), axes)
        return tuple(y.reshape(resized(parts[0].shape, dict.fromkeys(axes, 1))) for y in reduced)

    def spread(self, monoid: Monoid, parts: Parts) -> Parts:
        return parts
