"""Windows and bins, copied out so that each element is in one group.

Each pooled axis becomes an axis of groups, with an axis of their elements behind it.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from jaxops._kernels.core.dtypes import widened
from jaxops._kernels.core.indexing import along, full_along, positions, split_axis, take
from jaxops._kernels.core.monoids import Op
from jaxops._kernels.core.thresholds import FORM_CHUNK_COPIES
from jaxops._kernels.methods.bins import bin_edges, bin_positions
from jaxops._kernels.methods.borders import Borders
from jaxops._kernels.methods.patches import Patches
from jaxops._kernels.methods.windows.chunks import Chunks
from jaxops._kernels.routines.derivatives import Linear
from jaxops._plan.bins import BinPlan
from jaxops._plan.padding import PadPlan
from jaxops._plan.patches import PatchPlan
from jaxops._plan.reductions import ReducePlan
from jaxops._plan.sizes import known, tap_axes
from jaxops._plan.windows import WindowPlan

OfCopies = Callable[[ReducePlan, Any, Array | None], Any]
"""`(plan, arrays, mask)`, all of the copies, gives results for each group."""


class Cut(Linear[PatchPlan, Patches]):
    """Every window of a `PatchPlan`, with zeros for the taps outside the input."""

    def forward(self, method: Patches, x: Array) -> Array:
        return method.cut(x)

    def backward(self, method: Patches, windows: Array) -> Array:
        return method.overlap(windows).astype(windows.dtype)


class Extend(Linear[PadPlan, Borders]):
    def forward(self, method: Borders, x: Array) -> Array:
        return method.extend(x)

    def backward(self, method: Borders, g: Array) -> Array:
        return method.gather_in(widened(g)).astype(g.dtype)


class _DifferentiableCutter(NamedTuple):
    plan: PatchPlan

    def cut(self, x: Array) -> Array:
        return Cut()(self.plan, x)

    def overlap(self, windows: Array) -> Array:
        return Cut().transposed(self.plan, windows)


def over_windows(plan: WindowPlan, function: OfCopies, arrays: Any, mask: Array | None) -> Any:
    chunks = Chunks(plan, _DifferentiableCutter, FORM_CHUNK_COPIES)

    def of_chunk(rows: ReducePlan, copies: Any, exists: Array | None) -> Any:
        arrays, mask = copies
        if exists is not None:  # a derivative would multiply what the other windows read by 0
            arrays = jax.tree.map(lambda a: Op.SUM.masked(a, exists), arrays)
            mask = exists if mask is None else mask & exists
        return function(rows, arrays, mask)

    exists = jnp.ones((1,) * len(plan.shape), bool) if chunks.has_surplus else None
    return chunks.map(of_chunk, (arrays, chunks.real(mask)), exists)


def over_bins(plan: BinPlan, function: OfCopies, arrays: Any, mask: Array | None) -> Any:
    """Bins share so few elements that all can be copied at once."""
    mask = jnp.ones((1,) * len(plan.shape), bool) if mask is None else mask
    arrays, mask = jax.tree.map(lambda x: _in_bins(plan, x), (arrays, mask))
    shape = jnp.broadcast_shapes(*(x.shape for x in jax.tree.leaves(arrays)))
    rows = ReducePlan(shape, tap_axes(plan.axes))

    def per_output(y: Array) -> Array:
        y = jnp.broadcast_to(y, rows.pooled_shape).squeeze(rows.axes)
        for axis in plan.axes:
            if _repeats(plan, axis):
                starts, stops = bin_edges(plan.shape[axis], plan.output_shape[axis])
                y = take(y, starts + stops - 1, axis)
        return y

    return jax.tree.map(per_output, function(rows, arrays, mask))


def _in_bins(plan: BinPlan, x: Array) -> Array:
    """`x`, which broadcasts to the plan's shape. Where a bin has no more elements it is 0."""
    x = full_along(x, plan.shape, plan.axes)
    for axis in reversed(plan.axes):
        length, count = plan.shape[axis], plan.output_shape[axis]
        if length == count or length % count == 0:
            x = split_axis(x, axis, count, 1 if length == count else length // count)
            continue
        repeats = _repeats(plan, axis)
        at, inside = _distinct_bins(length) if repeats else bin_positions(length, count)
        x = Op.SUM.masked(take(x, at.ravel(), axis), along(inside.ravel(), axis, x.ndim))
        x = split_axis(x, axis, *at.shape)
    return x


def _repeats(plan: BinPlan, axis: int) -> bool:
    return known(plan.shape[axis]) and plan.output_shape[axis] >= 2 * plan.shape[axis] > 0


def _distinct_bins(length: int) -> tuple[Array, Array]:
    """However many bins a short axis has, each is one element or two neighbours."""
    number, tap = positions(2 * length - 1)[:, None], positions(2)[None]
    return jnp.minimum(number // 2 + tap, length - 1), tap <= number % 2
