"""Window pools as stages of strided slices."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxops._kernels.core.dtypes import widened
from jaxops._kernels.core.indexing import along, flat_positions, full_along, positions
from jaxops._kernels.core.monoids import Monoid, Op, Parts, Term, blanked, ignores_repeats, select
from jaxops._kernels.core.thresholds import MAX_STAGE_TAPS
from jaxops._kernels.methods.base import Operand, Reducer, Winners
from jaxops._kernels.methods.windows.schedule import (
    Slide,
    Stage,
    are_large_tiles,
    one_stage,
    schedule,
    stage_shape,
)
from jaxops._kernels.methods.windows.taps import each_tap, place, read, tap_dtype
from jaxops._plan.sizes import known
from jaxops._plan.windows import WindowPlan

NO_WINNER = 255


class Windows(Reducer[WindowPlan]):
    """The winners of a max pool are, for each stage, the number of its winning tap in one byte.

    For large tiles they start with the number of the winning tap in the whole window.
    """

    def may_reread_operand(self, mask: Array | None) -> bool:
        """A TPU does so if there is no mask, and a compiled kernel if one axis is pooled."""
        return mask is None or sum(w.size > 1 for w in self.plan.windows) == 1

    def shifts(self, stage: Stage, slide: Slide) -> bool:
        """Whether to read a slide's taps as shifts, not as gathers."""
        return True

    def fold_stage(
        self, monoid: Monoid, stage: Stage, parts: Parts, *, are_elements: bool = False
    ) -> Parts:
        blank, merge = monoid.blank(parts), monoid.merge_elements if are_elements else monoid.merge
        return merge(
            [read(self.target, taps, parts, blank) for taps in each_tap(stage, self.shifts)]
        )

    def spread_stage(
        self, monoid: Monoid, stage: Stage, parts: Parts, term: Callable[..., Parts]
    ) -> Parts:
        """For each input, merge `term(tap number, *parts)` of the windows that hold it."""
        sent = [(taps, term(number, *parts)) for number, taps in enumerate(each_tap(stage))]
        return monoid.merge(
            [place(self.target, taps, some, monoid.blank(some)) for taps, some in sent]
        )

    def _parts(self, monoid: Monoid, term: Term, arrays: Sequence[Any]) -> Parts:
        parts = tuple(full_along(part, self.plan.shape, self.plan.axes) for part in term(*arrays))
        return self.target.with_own_fills(monoid, parts)

    def _materialized(self, parts: Parts) -> Parts:
        return tuple(map(self.barrier, parts))

    def fold(self, monoid: Monoid, term: Term, *arrays: Any) -> Parts:
        return self.in_stages(monoid, self._parts(monoid, term, arrays), keeps_parts=True)

    def suits_each_tap(self, monoid: Monoid) -> bool:
        is_one_stage = sum(map(len, schedule(self.plan, overlap=False))) == 1
        return is_one_stage and not isinstance(monoid, Op) and self.target.shards == 1

    def fold_each_tap(self, monoid: Monoid, term: Term, arrays: Sequence[Any]) -> Parts:
        """`fold` in one stage, where each tap takes the term by itself, so that none is stored."""
        leaves, structure = jax.tree.flatten(arrays)
        ((step,),) = filter(None, schedule(self.plan, overlap=False))
        blank = monoid.blank(jax.eval_shape(term, *arrays))

        def of_tap(*elements: Array) -> Parts:
            parts = term(*jax.tree.unflatten(structure, elements))
            return tuple(full_along(part, elements[0].shape, self.plan.axes) for part in parts)

        def merged(inputs: Parts) -> Parts:
            each = each_tap(step.stage, self.shifts)
            return monoid.merge_elements(
                [read(self.target, taps, inputs, blank, of_tap) for taps in each]
            )

        return self.each_part(
            merged, tuple(full_along(a, self.plan.shape, self.plan.axes) for a in leaves)
        )

    def in_stages(self, monoid: Monoid, parts: Parts, *, keeps_parts: bool) -> Parts:
        """Unless the parts are kept, the last stage can share one loop with what combines them."""
        elements, chains = parts, schedule(self.plan, overlap=ignores_repeats(monoid))

        def merged(stage: Stage, parts: Parts, *, is_last: bool) -> Parts:
            fold = functools.partial(self.fold_stage, monoid, stage, are_elements=parts is elements)
            is_one_loop = isinstance(monoid, Op) or (is_last and not keeps_parts)
            return fold(parts) if is_one_loop else self.each_part(fold, parts)

        for chain in chains:
            for step in chain:
                parts = parts if parts is elements else self._materialized(parts)
                if step is chain[0]:
                    origin = parts
                is_last = step is chains[-1][-1]
                parts = merged(step.stage, parts, is_last=is_last)
                if step.rest:
                    parts = monoid.merge([parts, merged(step.rest, origin, is_last=is_last)])
        return parts

    def spread(self, monoid: Monoid, parts: Parts) -> Parts:
        def back(stage: Stage, parts: Parts) -> Parts:
            return self.spread_stage(monoid, stage, parts, lambda _, *parts: parts)

        parts, is_first = self.target.with_own_fills(monoid, parts), True
        for chain in reversed(schedule(self.plan, overlap=False)):
            left_over = []
            for step in reversed(chain):
                parts, is_first = parts if is_first else self._materialized(parts), False
                if step.rest:
                    left_over.append(back(step.rest, parts))
                parts = back(step.stage, parts)
            parts = monoid.merge([parts, *left_over]) if left_over else parts
        return parts

    def count(self, mask: Array, dtype: np.dtype) -> Array:
        """In several stages, narrow integers move a fraction of the memory that floats would."""
        if self.target.portable or not MAX_STAGE_TAPS < self.plan.taps < 2**16:
            return super().count(mask, dtype)
        return super().count(mask, np.min_scalar_type(self.plan.taps)).astype(dtype)

    def one_by_one(self, x: Array, mask: Array | None) -> list[tuple[Array, Array | None]]:
        """For windows that are one stage: each tap in turn, and where it takes part."""
        (stage,) = self.winner_stages()
        if mask is None and not self.plan.stays_inside:
            mask = jnp.ones((1,) * x.ndim, bool)
        arrays = (x,) if mask is None else (x, full_along(mask, self.plan.shape, self.plan.axes))
        fills = Op.SUM.blank(arrays)
        each = (read(self.target, taps, arrays, fills) for taps in each_tap(stage, self.shifts))
        return [(tap[0], None if mask is None else tap[1]) for tap in each]

    def winner_stages(self) -> list[Stage]:
        stages = [step.stage for chain in schedule(self.plan, overlap=True) for step in chain]
        return stages or [one_stage(self.plan)]  # a window of 1 still has a mask to keep

    def winner_types(self) -> tuple[jax.ShapeDtypeStruct, ...]:
        shapes = [self.plan.shape]
        for stage in Windows.winner_stages(self):
            shapes.append(stage_shape(stage, shapes[-1]))
        taps = tuple(jax.ShapeDtypeStruct(shape, np.uint8) for shape in shapes[1:])
        return super().winner_types() + taps if are_large_tiles(self.plan) else taps

    def place_dtype(self) -> np.dtype:
        return tap_dtype(self.plan)

    def stage_winners(self, op: Op, stage: Stage, x: Array, first: Array) -> tuple[Array, Array]:
        """Each window's extreme and the number of its winning tap.

        The taps play a *knockout*: in each pair, the later wins only if it beats the earlier. So
        there is always one winner, even if XLA rounds two reads of an element differently. Padding
        can win only by a tie with a real tap, and is then replaced by `first`, the window's first
        real tap.
        """
        blank, players = op.blank((x,)), []
        for number, taps in enumerate(each_tap(stage, self.shifts)):
            # XLA fuses a shifted slice into a loop only if one op reads it, and a knockout reads
            # each value several times. So the slice is read once, by a negation, and the knockout
            # looks for the opposite extreme of the negated values.
            players.append(
                (_negated(widened(read(self.target, taps, (x,), blank)[0])), np.int32(number))
            )
        best, winner = _knockout(Op.MIN if op is Op.MAX else Op.MAX, players)
        winner = jnp.broadcast_to(jnp.where(winner < first, first, winner), best.shape)
        return _negated(best).astype(x.dtype), winner.astype(np.uint8)

    def arg_extremes(self, op: Op, x: Array, mask: Array | None) -> tuple[Array, Winners]:
        x, winners = op.masked(x, mask), []
        # `_first_inside` assumes that a block's taps are real from some tap on. With dilation or an
        # unknown length, a block may hold only padding, so the real taps are tracked as for a mask.
        if mask is None and any(w.dilation > 1 or not known(w.length) for w in self.plan.windows):
            mask = jnp.ones((1,) * x.ndim, bool)
        real = None if mask is None else full_along(mask, self.plan.shape, self.plan.axes)
        for stage in self.winner_stages():
            if real is None:
                first = _first_inside(stage, x.ndim)
            else:
                first = self.barrier(self._first_real(stage, real))
                real = first != NO_WINNER
            best, winner = self.stage_winners(op, stage, x, first)
            if self.target.portable and not self.target.is_for_onnx:
                # JAX differentiates a portable program itself. It would follow the knockout, and
                # might send the gradient to padding that `first` has replaced.
                best = self._picked(stage, winner, x, op.identity(x.dtype))
            x = best
            winners.append(winner)
        # Every method must return winners of the same shapes. One that has fewer stages puts zeros
        # in the first places, which nothing reads and XLA drops.
        unused = self.winner_types()[: len(self.winner_types()) - len(winners)]
        return x, (*(lax.full_like(x, 0, s.dtype, s.shape) for s in unused), *winners)

    def _first_real(self, stage: Stage, real: Array) -> Array:
        numbers = [
            jnp.where(
                read(self.target, taps, (real,), [False])[0], np.int32(number), np.int32(NO_WINNER)
            )
            for number, taps in enumerate(each_tap(stage, self.shifts))
        ]
        return functools.reduce(lax.min, numbers)

    def _played(self, winners: Winners) -> list[tuple[Stage, Array]]:
        stages = self.winner_stages()
        return list(zip(stages, winners[len(winners) - len(stages) :], strict=True))

    def gather_winners(self, winners: Winners, x: Array) -> Array:
        return self._at_winners(winners, x, 0)

    def _at_winners(self, winners: Winners, x: Array, fill: int) -> Array:
        for stage, winner in self._played(winners):
            x = self.barrier(self._picked(stage, winner, x, fill))
        return x

    def _picked(self, stage: Stage, winner: Array, x: Array, fill: Any) -> Array:
        picked = lax.full_like(winner, fill, x.dtype)
        for number, taps in enumerate(each_tap(stage, self.shifts)):
            picked = jnp.where(
                winner == np.uint8(number), read(self.target, taps, (x,), [fill])[0], picked
            )
        return picked

    def indices(self, winners: Winners) -> Array:
        flat = self._at_winners(winners, flat_positions(self.plan.shape, self.plan.axes), -1)
        return jnp.broadcast_to(flat, self.plan.output_shape)

    def scatter_winners(self, op: Op, winners: Winners, g: Array, operand: Operand | None) -> Array:
        def if_won(number: Any, g: Array, winner: Array) -> Parts:
            won = lax.eq(winner, lax.convert_element_type(number, np.uint8))
            return blanked(Op.SUM, (widened(g),), won)

        for number, (stage, winner) in enumerate(reversed(self._played(winners))):
            parts = self.barrier(g) if number else g, winner
            (g,) = self.spread_stage(Op.SUM, stage, parts, if_won)
        return g


def _negated(x: Array) -> Array:
    """Reverse the order of the values, exactly."""
    return lax.neg(x) if jnp.issubdtype(x.dtype, jnp.floating) else lax.bitwise_not(x)


def _knockout(op: Op, players: Sequence[tuple[Array, Any]]) -> tuple[Array, Any]:
    if len(players) == 1:
        return players[0]
    half = 1 << (len(players) - 1).bit_length() - 1
    (held, number), (new, new_number) = _knockout(op, players[:half]), _knockout(op, players[half:])
    wins = op.beats(new, held)
    return select(wins, new, held), select(wins, new_number, number)


def _first_inside(stage: Stage, rank: int) -> Array:
    """The number of each window's first tap that is not before the start of the input."""
    first = jnp.zeros((1,) * rank, np.int32)
    for slide in stage:
        first *= len(slide.taps)
        for tap in slide.taps[:-1]:
            if early := slide.in_range(tap).start:
                first += along(positions(slide.outputs) < early, slide.axis, rank).astype(np.int32)
    return first
