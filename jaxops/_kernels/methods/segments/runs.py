"""Segments as runs of equal ids, for the monoids that a scatter cannot apply.

The elements, in the order of their ids, are cut into blocks. A run is then its part of its last
block, merged with what it had come to at the end of the block before. The order is fixed.
"""

from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxops._kernels.core.indexing import as_index, positions, scatter, take, with_rank
from jaxops._kernels.core.monoids import Monoid, Op, Parts, blanked
from jaxops._kernels.core.thresholds import RUN_BLOCK
from jaxops._plan.sizes import MAX_SIZE, ceil_div, known


def merged_runs(method: Any, monoid: Monoid, ids: Array, parts: Parts) -> Parts:
    """For each segment, the merge of its elements. A *place* is a position in the sorted order."""
    (length,), count, width = ids.shape, method.plan.count, RUN_BLOCK
    places, blocks = positions(length), ceil_div(length, width)
    ids, order = method.sorted_ids(
        jnp.where((ids < 0) | (ids > as_index(count)), as_index(count), ids)
    )
    # Only the last of each run is scattered, because ONNX Runtime's threads race on a repeated id.
    is_last = (places == as_index(length - 1)) | (ids != take(ids, places + 1, 0))
    run_ends = scatter(Op.MAX, places, jnp.where(is_last, ids, as_index(count)), count)
    run_ends = jnp.maximum(run_ends, -1)
    block_ends = jnp.minimum(positions(blocks) * width + (width - 1), as_index(length - 1))

    def merged(parts: Parts, rows: Array, at: Array, ends: Array, *others: Parts) -> Parts:
        """For each of `ends`, merge the `rows` of `parts` whose places `at` are in its run."""
        in_run = (at >= 0) & (at <= ends[None]) & (take(ids, at, 0) == take(ids, ends[None], 0))
        rows = method.barrier(jnp.where(in_run, rows, np.int32(-1)))

        def tap(parts: Parts, row: Array) -> Parts:
            found = tuple(take(part, row, 0) for part in parts)
            return blanked(monoid, found, with_rank(row >= 0, parts[0].ndim))

        def merge(parts: Parts) -> Parts:
            return monoid.merge([*(tap(parts, row) for row in rows), *others])

        return method.each_part(merge, parts)

    def extended(own: Parts, ends: Array, runs: Parts, steps: Array) -> Parts:
        """`own`, merged with the `runs` at the ends of the blocks that are `steps` earlier."""
        block = (ends // width)[None] - steps[:, None]
        return merged(runs, block, block * width + (width - 1), ends, own)

    def quadruple_reach(carry: tuple[Parts, Array], _: Array) -> tuple[Parts, Array]:
        runs, reach = carry
        return extended(runs, block_ends, runs, (positions(3) + 1) * reach), 4 * reach

    ends = jnp.concatenate([block_ends, run_ends])
    at = (ends - ends % width)[None] + positions(width)[:, None]
    within = tuple(map(method.barrier, merged(parts, take(order, at, 0), at, ends)))
    cut = ends.shape[0] - count
    runs, tails = (tuple(part[rows] for part in within) for rows in (slice(cut), slice(cut, None)))
    turns = ceil_div((blocks if known(blocks) else MAX_SIZE // width).bit_length(), 2)
    runs, _ = method.target.repeat(quadruple_reach, (runs, jnp.int32(1)), turns)
    return extended(tails, run_ends, runs, positions(1) + 1)
