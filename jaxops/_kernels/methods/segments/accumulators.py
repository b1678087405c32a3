"""Giving a long segment several accumulators, in plain primitives and without a branch.

A scatter adds the elements of a segment one by one, and in float32 a million equal numbers then
come out 1 % off. So one element in every `ACCUMULATED` is drawn, and gives its own segment another
accumulator. A segment thus gets accumulators in proportion to its length, without being counted.
Its elements are dealt out among them by a hash of their positions.

All of this happens in one table. Row 0 takes the elements that are in no segment, the next rows
are the segments, and the accumulators follow.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxops._kernels.core.indexing import as_index, pad_axis, positions, scatter, take
from jaxops._kernels.core.monoids import Op
from jaxops._kernels.core.thresholds import (
    ACCUMULATED,
    MAX_ADDED_IN_TURN,
    SAMPLES_OF_A_LONG_SEGMENT,
)
from jaxops._plan.sizes import Size, ceil_div


class Accumulators(NamedTuple):
    """Three steps of indices lead from the elements to their segments. None adds very many."""

    rows: Array  # for each element, its row of the table
    leaders: Array  # for each accumulator, the first of up to `ACCUMULATED` that are added together
    owners: Array  # for each accumulator, the row of its segment
    count: Size

    @classmethod
    def of(cls, ids: Array, count: Size) -> "Accumulators":
        own = jnp.where((ids >= 0) & (ids < as_index(count)), ids + 1, 0)
        numbers = positions(jax.core.max_dim(ceil_div(ids.shape[0], ACCUMULATED), 1))
        # A draw at a fixed place in each run would miss ids that repeat with that period.
        drawn = numbers * ACCUMULATED + _hashed(numbers) % ACCUMULATED
        owners = lax.sort(take(own, drawn, 0), is_stable=False)
        firsts = take(scatter(Op.MIN, numbers, owners, count + 1), owners, 0)
        # A segment uses the largest power of two of its accumulators, which needs no division. One
        # number says where they start and how many bits pick among them, so one gather finds both.
        bits = 31 - lax.clz(numbers - firsts + 1)
        layouts = take(scatter(Op.MAX, firsts * 32 + bits, owners, count + 1), own, 0)
        chosen = (layouts >> 5) + (_hashed(positions(ids.shape[0])) & ((1 << (layouts & 31)) - 1))
        rows = jnp.where(layouts < 0, own, as_index(count + 1) + chosen)
        return cls(rows, jnp.maximum(firsts, numbers - numbers % ACCUMULATED), owners, count)

    def sums(self, x: Array) -> Array:
        extra, stop = self.owners.shape[0], self.count + 1
        table = scatter(Op.SUM, x, self.rows, stop + extra)
        blocks = scatter(Op.SUM, lax.slice_in_dim(table, stop, stop + extra), self.leaders, extra)
        table = table.at[self.owners].add(blocks, mode="promise_in_bounds")
        return lax.slice_in_dim(table, 1, stop)

    def spread(self, y: Array) -> Array:
        """Each element's entry of `y`, by way of the steps of `sums`, which is its transpose."""
        y = pad_axis(y, 0, 1, 0, 0)
        extra = take(take(y, self.owners, 0), self.leaders, 0)
        return take(lax.concatenate([y, extra], 0), self.rows, 0)


def has_long_segment(ids: Array, count: Size) -> Array:
    """Whether any segment has about `MAX_ADDED_IN_TURN` elements, judged by a sample of the ids.

    One that is twice as long is missed a few times in a million, and is still accurate enough.
    """
    spacing = ceil_div(MAX_ADDED_IN_TURN, SAMPLES_OF_A_LONG_SEGMENT)
    numbers = positions(jax.core.max_dim(ceil_div(ids.shape[-1], spacing), 1))
    drawn = take(ids, numbers * spacing + _hashed(numbers) % spacing, ids.ndim - 1)
    counts = jax.vmap(lambda row: scatter(Op.SUM, jnp.ones_like(row), row, count))
    return (counts(lax.collapse(drawn[None], 0, ids.ndim)) * spacing >= MAX_ADDED_IN_TURN).any()


def _hashed(numbers: Array) -> Array:
    """Numbers from 0 up that show no pattern. The factors are large odd numbers."""
    mixed = numbers.astype(np.uint32) * np.uint32(0x9E3779B1)
    mixed = (mixed ^ (mixed >> 15)) * np.uint32(0x85EBCA6B)
    return ((mixed ^ (mixed >> 13)) >> 1).astype(np.int32)
