"""Adaptive pooling with uneven bins, one axis at a time.

Bin i of m covers [floor(i n / m), ceil((i + 1) n / m)). The bins that hold element j follow the
same formula with n and m exchanged, so spreading is an adaptive pool too.
"""

import itertools
import math
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxops._kernels.core.dtypes import widened
from jaxops._kernels.core.indexing import (
    along,
    flat_positions,
    multiply_divide,
    positions,
    split_axis,
    take,
    take_along,
)
from jaxops._kernels.core.monoids import NOWHERE, FirstExtreme, Monoid, Op, Parts, Term, blanked
from jaxops._kernels.core.targets import Target
from jaxops._kernels.core.thresholds import MAX_BIN_SLICES, MAX_BIN_TAPS, MAX_LISTED_POSITIONS
from jaxops._kernels.methods.axes import Axes, CpuAxes, XlaAxes
from jaxops._kernels.methods.base import CpuMethod, Operand, Reducer, Winners
from jaxops._plan.bins import BinPlan
from jaxops._plan.reductions import ReducePlan
from jaxops._plan.sizes import ceil_div, resized, tap_axes


def bin_edges(length: int, count: int) -> tuple[Any, Any]:
    """Where each bin starts and stops. A few are constants, for which a GPU needs no launch."""
    i, (whole, fraction) = _numbers(count), divmod(length, count)
    starts, rest = multiply_divide(i, fraction, count, count)
    starts += i * whole
    overhang = (rest > -fraction).astype(np.int32) + (rest > count - fraction).astype(np.int32)
    return starts, starts + whole + overhang


def _numbers(count: int) -> Any:
    return np.arange(count, dtype=np.int32) if count <= MAX_LISTED_POSITIONS else positions(count)


def widest_bin(length: int, count: int) -> int:
    return ceil_div(length + count - math.gcd(length, count), count)


def bin_positions(length: int, count: int) -> tuple[Array, Array]:
    """A row of positions for each bin, as long as the widest, and which of them it holds."""
    starts, stops = bin_edges(length, count)
    width = widest_bin(length, count)
    taps = _numbers(width) if count * width <= MAX_LISTED_POSITIONS else positions(width)
    at = starts[:, None] + taps[None]
    return jnp.asarray(at.clip(max=length - 1)), jnp.asarray(at < stops[:, None])


def own_parts(_: Array, *parts: Array) -> Parts:
    return parts


class Bins(Reducer[BinPlan]):
    """The winners of a max pool are flat positions, one array after each axis."""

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
        # One loop reads only a few taps. So a wide bin is split into *lanes*, which take its
        # elements in turn, and a reduction then joins the lanes.
        lanes = ceil_div(width, MAX_BIN_TAPS)
        per_bin = *bin_edges(length, count), positions(count)
        starts, stops, own = (jnp.repeat(v, lanes) for v in per_bin)
        starts += jnp.tile(positions(lanes), count)
        taps = []
        for at in (starts + tap for tap in range(0, width, lanes)):
            parts = term(along(own, axis, rank), *(self.read(x, at, axis) for x in inputs))
            taps.append(blanked(monoid, parts, along(at < stops, axis, rank)))
        parts = monoid.merge(taps)
        if lanes == 1:
            return parts
        parts = tuple(split_axis(self.barrier(part), axis, count, lanes) for part in parts)
        joining = self.reduction(ReducePlan(parts[0].shape, (axis + 1,)), self.target)
        return tuple(y.squeeze(axis + 1) for y in joining.fold(monoid, lambda *p: p, *parts))

    def _resize(self, monoid: Monoid, parts: Parts, axes: list[int], shape: Any) -> Parts:
        for axis in axes:
            parts = parts if axis == axes[0] else tuple(map(self.barrier, parts))
            parts = self.fold_axis(monoid, axis, shape[axis], parts)
        return parts

    def fold(self, monoid: Monoid, term: Term, *arrays: Any) -> Parts:
        return self._resize(monoid, term(*arrays), self.resized_axes(), self.plan.output_shape)

    def spread(self, monoid: Monoid, parts: Parts) -> Parts:
        return self._resize(monoid, parts, self.resized_axes()[::-1], self.plan.shape)

    def winner_types(self) -> tuple[jax.ShapeDtypeStruct, ...]:
        shapes = [self.plan.shape]
        for axis in self.resized_axes():
            shapes.append(resized(shapes[-1], {axis: self.plan.output_shape[axis]}))
        return tuple(jax.ShapeDtypeStruct(shape, np.int32) for shape in shapes[1:])

    def arg_extremes(self, op: Op, x: Array, mask: Array | None) -> tuple[Array, Winners]:
        parts, winners = (widened(x), flat_positions(x.shape, self.plan.axes)), []
        y, first = blanked(FirstExtreme(op), parts, mask)
        for axis in self.resized_axes():
            count = self.plan.output_shape[axis]
            y, first = map(self.barrier, self.fold_axis(FirstExtreme(op), axis, count, (y, first)))
            first = jnp.broadcast_to(first, y.shape)
            winners.append(first)
        return y.astype(x.dtype), tuple(winners)

    def indices(self, winners: Winners) -> Array:
        return jnp.where(winners[-1] == NOWHERE, np.int32(-1), winners[-1])

    def _along(self, axis: int, flat: Array) -> Array:
        """The position on one axis of a flat index."""
        later = math.prod(self.plan.shape[other] for other in self.plan.axes if other > axis)
        return flat // jnp.asarray(later, np.int32) % self.plan.shape[axis]

    def gather_winners(self, winners: Winners, x: Array) -> Array:
        for axis, flat in zip(self.resized_axes(), winners, strict=True):
            x = take_along(x, self._along(axis, flat), axis)
        return Op.SUM.masked(x, winners[-1] != NOWHERE)

    def scatter_winners(self, op: Op, winners: Winners, g: Array, operand: Operand | None) -> Array:
        def if_won(here: Array, g: Array, winner: Array) -> Parts:
            return (Op.SUM.masked(widened(g), winner == here),)

        g = Op.SUM.masked(g, winners[-1] != NOWHERE)
        for axis, flat in reversed(list(zip(self.resized_axes(), winners, strict=True))):
            g = g if flat is winners[-1] else self.barrier(g)
            parts = g, self.barrier(self._along(axis, flat))
            (g,) = self.fold_axis(Op.SUM, axis, self.plan.shape[axis], parts, if_won)
        return g


class CpuBins(CpuMethod[BinPlan], Bins):
    reduction = CpuAxes
    extremes = Bins._folded_extremes


class GpuBins(Bins):
    """When every axis shrinks, each direction is one launch."""

    reduction = XlaAxes
    extremes = Bins._folded_extremes

    def _shrinks(self) -> bool:
        return all(self.plan.output_shape[a] <= self.plan.shape[a] for a in self.plan.axes)

    def fold(self, monoid: Monoid, term: Term, *arrays: Any) -> Parts:
        if not self._shrinks():
            return super().fold(monoid, term, *arrays)
        parts, axes = term(*arrays), sorted(self.resized_axes())
        for axis in reversed(axes):  # each bin's elements go on a new axis behind its own
            at, inside = bin_positions(self.plan.shape[axis], self.plan.output_shape[axis])
            parts = tuple(take(x, at, axis) for x in parts)
            layout = resized((1,) * parts[0].ndim, dict(enumerate(at.shape, axis)))
            parts = blanked(monoid, parts, inside.reshape(layout))
        new_axes = tap_axes(axes)
        reduction = XlaAxes(ReducePlan(parts[0].shape, new_axes), self.target)
        return tuple(y.squeeze(new_axes) for y in reduction.fold(monoid, lambda *p: p, *parts))

    def spread(self, monoid: Monoid, parts: Parts) -> Parts:
        if not self._shrinks():
            return super().spread(monoid, parts)
        # An element is in at most two bins along each axis, so one launch can read them all.
        reads = [parts]
        for axis in self.resized_axes():
            firsts, stops = bin_edges(self.plan.output_shape[axis], self.plan.shape[axis])
            is_shared = along(firsts + 1 < stops, axis, len(self.plan.shape))
            own, later = (
                [tuple(take(y, at, axis) for y in some) for some in reads]
                for at in (firsts, stops - 1)
            )
            reads = own + [blanked(monoid, some, is_shared) for some in later]
        return monoid.merge(reads)


class TpuBins(Bins):
    """By slices where it can, since on TPU every gather is a pass over memory."""

    reduction = XlaAxes
    extremes = Bins._folded_extremes

    def fold(self, monoid: Monoid, term: Term, *arrays: Any) -> Parts:
        axes, shape = self.resized_axes(), self.plan.output_shape
        if not axes or not self._slices(monoid, arrays[0].shape[axes[0]], shape[axes[0]]):
            return super().fold(monoid, term, *arrays)
        # The term is applied to each slice. Applied once to the whole input, XLA would store it.
        parts = _by_slices(self.target, monoid, axes[0], shape[axes[0]], term, arrays)
        return self._resize(monoid, parts, axes[1:], shape)

    def _slices(self, monoid: Monoid, length: int, count: int) -> bool:
        return isinstance(monoid, Op) and min(length, count) <= MAX_BIN_SLICES

    def fold_axis(
        self,
        monoid: Monoid,
        axis: int,
        count: int,
        inputs: Parts,
        term: Callable[..., Parts] = own_parts,
    ) -> Parts:
        if term is not own_parts or not self._slices(monoid, inputs[0].shape[axis], count):
            return super().fold_axis(monoid, axis, count, inputs, term)
        return _by_slices(self.target, monoid, axis, count, lambda *parts: parts, inputs)


def _by_slices(
    target: Target, monoid: Monoid, axis: int, count: int, term: Term, arrays: Sequence[Any]
) -> Parts:
    """Each run of equal bins reduces its slice once."""
    length, firsts = arrays[0].shape[axis], set(range(min(count, MAX_BIN_SLICES)))
    if count > length:  # a run ends only beside the edge of an element
        firsts = {j * count // length + step for j in range(length) for step in (0, 1)}

    def run(first: int, stop: int) -> Parts:
        lo, hi = first * length // count, ceil_div((first + 1) * length, count)
        pieces = jax.tree.map(
            lambda x: x if x.shape[axis] == 1 else lax.slice_in_dim(x, lo, hi, axis=axis), arrays
        )
        reduction = XlaAxes(ReducePlan(pieces[0].shape, (axis,)), target)
        parts = reduction.fold(monoid, term, *pieces)
        return tuple(jnp.repeat(y, stop - first, axis) for y in parts)

    runs = itertools.starmap(run, itertools.pairwise(sorted(firsts | {count})))
    return tuple(lax.concatenate(part, axis) for part in zip(*runs, strict=True))
