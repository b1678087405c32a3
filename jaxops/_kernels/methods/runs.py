"""Merging runs of equal ids, for the monoids that a scatter cannot apply."""

import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxops._kernels.core.indexing import as_index, positions, take, with_rank
from jaxops._kernels.core.monoids import Monoid, Parts, blanked
from jaxops._kernels.core.settings import is_portable
from jaxops._kernels.core.thresholds import SCAN_BLOCK
from jaxops._plan.sizes import ceil_div, known


class Run(NamedTuple):
    """For each of many positions, its id and the merge of some elements up to it with that id."""

    ids: Array
    parts: Parts

    def at(self, indices: Array) -> "Run":
        return jax.tree.map(lambda a: take(a, indices, 0), self)

    def parted(self, where: Any = True) -> "Run":
        """With the id of no segment, so that nothing extends it."""
        return self._replace(ids=jnp.where(where, np.int32(-1), self.ids))


def runs_up_to(monoid: Monoid, elements: Run, last: Array) -> Parts:
    """The merge of each run of equal ids that ends at a position in `last`."""
    if is_portable() and known(elements.ids.shape[0]):  # it has no loop, but compiles slowly
        return lax.associative_scan(functools.partial(_extended, monoid), elements).at(last).parts
    # One loop scans within blocks, and another across them.
    starts = positions(ceil_div(elements.ids.shape[0], SCAN_BLOCK)) * SCAN_BLOCK

    def step(run: Run, offset: Array) -> tuple[Run, Run]:
        run = _extended(monoid, run, elements.at(starts + offset))
        return run, run

    blocks, within = lax.scan(step, elements.at(starts).parted(), positions(SCAN_BLOCK))
    block, within = last // SCAN_BLOCK, jax.tree.map(lambda a: lax.collapse(a, 0, 2), within)
    before = _by_doubling(monoid, blocks).at(block - 1).parted(block == 0)
    own = within.at(last % SCAN_BLOCK * as_index(starts.shape[0]) + block)
    return _extended(monoid, before, own).parts


def _extended(monoid: Monoid, before: Run, run: Run) -> Run:
    same = with_rank(before.ids == run.ids, run.parts[0].ndim)
    return Run(run.ids, monoid.merge([blanked(monoid, before.parts, same), run.parts]))


def _by_doubling(monoid: Monoid, runs: Run) -> Run:
    length = runs.ids.shape[0]

    def double(power: Array, runs: Run) -> Run:
        at = positions(length) - (1 << power)
        return _extended(monoid, runs.at(at).parted(at < 0), runs)

    turns = np.int32(length.bit_length()) if known(length) else 32 - lax.clz(as_index(length))
    return lax.fori_loop(np.int32(0), turns, double, runs)
