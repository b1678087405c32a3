"""Prefixes on GPU, where each turn of a loop would be several launches.

One pass finds the total of each short block. The totals, which are far fewer than the elements, are
scanned. A second pass, which is unrolled, then walks along each block from the merge of all before
it. So the elements are read twice, and only what is wanted of each prefix is stored.
"""

import functools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxops._kernels.core import thresholds
from jaxops._kernels.core.decays import Decay
from jaxops._kernels.core.indexing import pad_axis, split_axis, varying_alike
from jaxops._kernels.core.monoids import FirstExtreme, Monoid, Op, Parts, Term
from jaxops._kernels.methods.base import Finish, GpuMethod, everywhere
from jaxops._kernels.methods.prefixes.plain import Run, XlaPrefixes, joined
from jaxops._plan.prefixes import PrefixPlan
from jaxops._plan.sizes import ceil_div, known, resized


class Ages(NamedTuple):
    """The logarithms of the decays over a run, in which some elements are gaps."""

    acts: Any  # whether it has an element that is no gap. If not, both ends are the whole run.
    leading: Any  # up to and with the first such element
    inner: Any  # from there to the last
    trailing: Any  # after the last


@dataclass(frozen=True)
class AcrossGaps(Monoid):
    """`Ages`, and then the parts of a monoid, which they age. It merges in order.

    It gives the results of `Prefixes.across_gaps`, without a scan of its own for the gaps.
    """

    monoid: Monoid
    least: float

    def blank(self, parts: Parts) -> tuple[Any, ...]:
        return *super().blank(parts[:4]), *self.monoid.blank(parts[4:])

    def merge(self, groups: Sequence[Parts]) -> Parts:
        (earlier, parts), (later, others) = ((Ages(*group[:4]), group[4:]) for group in groups)
        gap, tiny = earlier.trailing + later.leading, jnp.finfo(later.inner.dtype).tiny
        floored = jnp.maximum(gap, math.log(self.least)) if self.least else gap
        age = jnp.where(gap == -math.inf, gap, floored) + later.inner
        age = jnp.where(earlier.acts & later.acts, age, 0)
        factor = jnp.where(age == -math.inf, 0, jnp.maximum(jnp.exp(age), tiny))
        ages = Ages(
            earlier.acts | later.acts,
            jnp.where(earlier.acts, earlier.leading, gap),
            jnp.where(earlier.acts, earlier.inner + age, later.inner),
            jnp.where(later.acts, later.trailing, gap),
        )
        return *ages, *self.monoid.merge([self.monoid.aged(parts, factor), others])


class GpuPrefixes(GpuMethod[PrefixPlan], XlaPrefixes):
    gaps: tuple[Decay, Array, float] | None = None

    def across_gaps(self, decay: Decay, has_weight: Array, least: float) -> tuple[Self, Array]:
        method, put_off = super().across_gaps(decay, has_weight, least)
        method.gaps = self._acting(decay), has_weight, least
        return method, put_off

    def _unrolls(self, monoid: Monoid) -> bool:
        length = self.plan.shape[self.plan.axis]
        return known(length) and length > 0 and not monoid.holds_arrays

    def fold(self, monoid: Monoid, term: Term, *arrays: Any) -> Parts:
        return self.fold_for_one_result(monoid, lambda parts, _: parts, term, *arrays)

    def fold_for_one_result(self, monoid: Monoid, finish: Finish, term: Term, *arrays: Any) -> Any:
        if not self._unrolls(monoid):
            return finish(super().fold(monoid, term, *arrays), everywhere)
        resets, scan = self.plan.resets, functools.partial(self._in_blocks, self.plan.reverse)
        if self.gaps is None:
            given = arrays, self._acting(self.decay), resets
            return scan(monoid, finish, lambda own, *links: Run(term(*own), *links), given)
        decay, has_weight, least = self.gaps

        def lift(own: Any, age: Array, has_weight: Array, resets: Any) -> Run:
            acts = ~self._waits(~has_weight, jnp.exp(age))
            ages = Ages(acts, age, jnp.zeros_like(age), jnp.where(acts, 0, age))
            return Run((*ages, *term(*own)), None, resets)

        aged = arrays, decay.logarithm(), has_weight, resets
        return scan(AcrossGaps(monoid, least), lambda p, here: finish(p[4:], here), lift, aged)

    def scan(self, monoid: Monoid, run: Run, *, reverse: bool) -> Parts:
        if not self._unrolls(monoid):
            return super().scan(monoid, run, reverse=reverse)
        return self._in_blocks(reverse, monoid, lambda parts, _: parts, Run, run)

    def _in_blocks(
        self, reverse: bool, monoid: Monoid, finish: Finish, lift: Callable[..., Run], arrays: Any
    ) -> Any:
        """`finish` of each prefix. The elementwise `lift(*arrays)` gives a run for each element."""
        blocks = Blocks(self.plan.axis, self.plan.shape[self.plan.axis], reverse)
        so_far, found = None, {}
        if blocks.count > 1:
            so_far = blocks.before_each(monoid, lift(*jax.tree.map(blocks.cut, arrays)))
        for number in range(blocks.width)[:: -1 if reverse else 1]:
            here = functools.partial(blocks.row, number)
            element = lift(*jax.tree.map(here, arrays))
            so_far = element if so_far is None else joined(monoid, so_far, element)
            found[number] = finish(so_far.parts, here)
        # Left alone, XLA takes the stack of the rows to repeat the walk for each. Where that is
        # costly, it stores the state after each step instead.
        if not isinstance(monoid, (Op, FirstExtreme)):
            found = jax.tree.map(self.barrier, found)
        return jax.tree.map(blocks.stacked, *(found[number] for number in range(blocks.width)))


@dataclass(frozen=True)
class Blocks:
    """An axis that is cut into blocks. A *row* is the element at one place in each of them.

    Zeros fill the block that the scan comes to last. They follow all the elements, so they reach no
    result. An array that has length 1 on the axis keeps that.
    """

    axis: int
    length: int
    reverse: bool

    @property
    def width(self) -> int:
        return min(self.length, thresholds.GPU_PREFIX_BLOCK)

    @property
    def count(self) -> int:
        return ceil_div(self.length, self.width)

    @property
    def _lo(self) -> int:
        return self.reverse * (-self.length % self.width)

    def cut(self, a: Array) -> Array:
        if a.shape[self.axis] == 1:
            return jnp.expand_dims(a, self.axis)
        a = pad_axis(a, 0, self._lo, -self.length % self.width - self._lo, self.axis)
        return split_axis(a, self.axis, self.count, self.width)

    def in_line(self, a: Array) -> Array:
        """The way back from `cut`."""
        line = lax.collapse(a, self.axis, self.axis + 2)
        return lax.slice_in_dim(line, self._lo, self._lo + self.length, axis=self.axis)

    def row(self, number: int, a: Array) -> Array:
        if a.ndim == 0 or a.shape[self.axis] == 1:
            return a
        return lax.index_in_dim(self.cut(a), number, self.axis + 1, keepdims=False)

    def stacked(self, *rows: Array) -> Array:
        first = jnp.broadcast_to(rows[0], resized(rows[0].shape, {self.axis: self.count}))
        return self.in_line(jnp.stack(jnp.broadcast_arrays(first, *rows[1:]), self.axis + 1))

    def before_each(self, monoid: Monoid, blocks: Run) -> Run:
        """For each block of some runs that have been cut, the merge of all the blocks before it.

        The totals of the blocks are cut in turn. Each then merges the earlier ones of its own block
        again. That repeats work, but takes only one launch, and one merge in the program.
        """
        inner, upper = self.axis + 1, Blocks(self.axis, self.count, self.reverse)
        totals = self._windows(monoid, blocks, stride=self.width)
        totals = jax.tree.map(lambda a: upper.cut(a.squeeze(inner)), totals)
        if upper.count > 1:
            starts = upper.before_each(monoid, totals)
        else:
            starts = jax.tree.map(
                lambda a, blank: lax.full_like(lax.index_in_dim(a, 0, inner, False), blank),
                totals,
                totals.blank(monoid),
            )

        def shifted(start: Array, a: Array) -> Array:
            start = jnp.expand_dims(start, inner)
            if self.reverse:
                return lax.concatenate([lax.slice_in_dim(a, 1, None, axis=inner), start], inner)
            return lax.concatenate([start, lax.slice_in_dim(a, 0, -1, axis=inner)], inner)

        earlier = jax.tree.map(shifted, starts, totals)
        return jax.tree.map(upper.in_line, upper._windows(monoid, earlier, padding=upper.width - 1))

    def _windows(self, monoid: Monoid, runs: Run, *, stride: int = 1, padding: int = 0) -> Run:
        """The merge of each window as wide as a block, along blocks that follow some padding.

        StableHLO specifies that a window is merged in order. XLA's `reduce` does not keep to that,
        but it takes the place of no window that has a stride or padding.
        """
        leaves, structure = jax.tree.flatten(runs)
        lengths = {self.axis: self.count, self.axis + 1: self.width}
        first = jnp.broadcast_to(leaves[0], resized(leaves[0].shape, lengths))
        leaves = varying_alike(jnp.broadcast_arrays(first, *leaves[1:]))
        blanks = zip(jax.tree.leaves(runs.blank(monoid)), leaves, strict=True)

        def per_axis(own: Any, otherwise: Any) -> tuple[Any, ...]:
            return resized((otherwise,) * first.ndim, {self.axis + 1: own})

        return lax.reduce_window(
            jax.tree.unflatten(structure, leaves),
            jax.tree.unflatten(structure, [np.array(blank, a.dtype) for blank, a in blanks]),
            lambda a, b: joined(monoid, b, a) if self.reverse else joined(monoid, a, b),
            per_axis(self.width, 1),
            per_axis(stride, 1),
            per_axis((0, padding) if self.reverse else (padding, 0), (0, 0)),
        )
