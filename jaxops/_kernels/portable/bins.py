"""Adaptive pooling with uneven bins, one axis at a time.

Bin i of m covers [floor(i n / m), ceil((i + 1) n / m)). The bins that hold element j follow the
same formula with n and m exchanged, so spreading is an adaptive pool too.
"""

import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxops._kernels.algebra import FirstExtreme, Monoid, Op, Parts, blanked, widened
from jaxops._kernels.indexing import along, flat_positions, positions, split_axis, take
from jaxops._kernels.portable.axes import Axes
from jaxops._kernels.portable.base import Method, Term, Winners
from jaxops._plan.reductions import ReducePlan
from jaxops._plan.resizing import ResizePlan
from jaxops._plan.sizes import MAX_SIZE, ceil_div, resized

# The most taps that one fused pass reads.
MAX_TAPS = 16


def bin_edges(length: int, count: int) -> tuple[Array, Array]:
    """Where each bin starts and stops."""
    i, (whole, fraction) = positions(count), divmod(length, count)
    if count * fraction <= MAX_SIZE:
        starts, rest = (
            lax.div(i * fraction, np.int32(count)),
            lax.rem(i * fraction, np.int32(count)),
        )
    else:  # long multiplication, which keeps every step within 32 bits
        starts, rest = jnp.zeros_like(i), jnp.zeros_like(i)
        for bit in f"{fraction:b}":
            starts *= 2
            for addend in (rest, i)[: 1 + int(bit)]:
                carry = rest >= count - addend
                starts += carry.astype(np.int32)
                rest = jnp.where(carry, rest - (count - addend), rest + addend)
    starts += i * whole
    overhang = (rest > -fraction).astype(np.int32) + (rest > count - fraction).astype(np.int32)
    return starts, starts + whole + overhang


def widest_bin(length: int, count: int) -> int:
    return ceil_div(length + count - math.gcd(length, count), count)


def own_parts(_: Array, *parts: Array) -> Parts:
    return parts


class Bins(Method):
    """The record of a max pool has the winners' flat positions after each axis."""

    plan: ResizePlan
    reduction: type[Axes] = Axes

    def resized_axes(self) -> list[int]:
        """Those that shrink most come first, so that no step is larger than it must be."""
        old, new = self.plan.shape, self.plan.output_shape
        axes = [axis for axis in self.plan.axes if old[axis] != new[axis]]
        return sorted(axes, key=lambda axis: new[axis] / old[axis])

    def fold_axis(
        self,
        monoid: Monoid,
        axis: int,
        count: int,
        inputs: Parts,
        term: Callable[..., Parts] = own_parts,
    ) -> Parts:
        """Merge `term(bin number, *inputs)` over each of `count` bins."""
        rank, length = inputs[0].ndim, inputs[0].shape[axis]
        width = widest_bin(length, count)
        # A wide bin is dealt out to lanes, each of few taps, which a reduction then joins.
        lanes = ceil_div(width, MAX_TAPS)
        starts, stops, own = (
            jnp.repeat(v, lanes) for v in (*bin_edges(length, count), positions(count))
        )
        starts += jnp.tile(positions(lanes), count)
        taps = []
        for at in (starts + tap for tap in range(0, width, lanes)):
            parts = term(along(own, axis, rank), *(take(x, at, axis) for x in inputs))
            taps.append(blanked(monoid, parts, along(at < stops, axis, rank)))
        parts = monoid.merge(taps)
        if lanes == 1:
            return parts
        parts = tuple(split_axis(self.store(part), axis, count, lanes) for part in parts)
        joining = self.reduction(ReducePlan(parts[0].shape, (axis + 1,)), self.store)
        return tuple(y.squeeze(axis + 1) for y in joining.fold(monoid, lambda *p: p, *parts))

    def _resize(self, monoid: Monoid, parts: Parts, axes: list[int], shape: Any) -> Parts:
        for axis in axes:
            parts = parts if axis == axes[0] else tuple(map(self.store, parts))
            parts = self.fold_axis(monoid, axis, shape[axis], parts)
        return parts

    def fold(self, monoid: Monoid, term: Term, *arrays: Any) -> Parts:
        return self._resize(monoid, term(*arrays), self.resized_axes(), self.plan.output_shape)

    def spread(self, monoid: Monoid, parts: Parts) -> Parts:
        return self._resize(monoid, parts, self.resized_axes()[::-1], self.plan.shape)

    def record(self) -> tuple[jax.ShapeDtypeStruct, ...]:
        shapes = [self.plan.shape]
        for axis in self.resized_axes():
            shapes.append(resized(shapes[-1], {axis: self.plan.output_shape[axis]}))
        return tuple(jax.ShapeDtypeStruct(shape, np.int32) for shape in shapes[1:])

    def contest(self, op: Op, x: Array, mask: Array | None) -> tuple[Array, Winners]:
        y, first, winners = widened(x), flat_positions(x.shape, self.plan.axes), []
        for axis in self.resized_axes():
            count = self.plan.output_shape[axis]
            y, first = map(self.store, self.fold_axis(FirstExtreme(op), axis, count, (y, first)))
            first = jnp.broadcast_to(first, y.shape)
            winners.append(first)
        return y.astype(x.dtype), tuple(winners)

    def _along(self, axis: int, flat: Array) -> Array:
        """The position on one axis of a flat index."""
        later = math.prod(self.plan.shape[other] for other in self.plan.axes if other > axis)
        return flat // jnp.asarray(later, np.int32) % self.plan.shape[axis]

    def follow(self, winners: Winners, x: Array) -> Array:
        for axis, flat in zip(self.resized_axes(), winners, strict=True):
            x = jnp.take_along_axis(x, self._along(axis, flat), axis, mode="clip")
        return x

    def route(self, op: Op, winners: Winners, g: Array, x: Array | None) -> Array:
        def if_won(here: Array, g: Array, winner: Array) -> Parts:
            return (Op.SUM.masked(widened(g), winner == here),)

        for axis, flat in reversed(list(zip(self.resized_axes(), winners, strict=True))):
            parts = (
                g if flat is winners[-1] else self.store(g),
                self.store(self._along(axis, flat)),
            )
            (g,) = self.fold_axis(Op.SUM, axis, self.plan.shape[axis], parts, if_won)
        return g
