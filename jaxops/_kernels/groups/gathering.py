"""Windows and bins, copied out so that each element is in one group.

Each pooled axis becomes an axis of groups, with an axis of their elements behind it.
"""

import jax.numpy as jnp
from jax import Array

from jaxops._kernels.core.indexing import along, full_along, positions, split_axis, take
from jaxops._kernels.core.monoids import Op
from jaxops._kernels.methods.bins import bin_edges, bin_positions
from jaxops._kernels.methods.patches import Patches
from jaxops._kernels.methods.windows.schedule import trimmed
from jaxops._kernels.routines.derivatives import Linear
from jaxops._plan.bins import BinPlan
from jaxops._plan.patches import PatchPlan
from jaxops._plan.sizes import known, tap_axes
from jaxops._plan.windows import WindowPlan


class Cut(Linear):
    """Every window of a `PatchPlan`, with zeros for the taps outside the input."""

    def forward(self, method: Patches, x: Array) -> Array:
        return method.cut(x)

    def backward(self, method: Patches, windows: Array) -> Array:
        return method.overlap(windows).astype(windows.dtype)


def gathered(plan: WindowPlan | BinPlan, x: Array) -> Array:
    """`x`, which broadcasts to the plan's shape. Where a group has no more elements it is 0."""
    x = full_along(x, plan.shape, plan.axes)
    if isinstance(plan, WindowPlan):
        return Cut()(PatchPlan(WindowPlan(x.shape, tuple(map(trimmed, plan.windows))), ()), x)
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


def per_output(plan: WindowPlan | BinPlan, y: Array) -> Array:
    """The results of the gathered groups, in the plan's own shape."""
    y = y.squeeze(tap_axes(plan.axes))
    for axis in plan.axes:
        if isinstance(plan, BinPlan) and _repeats(plan, axis):
            starts, stops = bin_edges(plan.shape[axis], plan.output_shape[axis])
            y = take(y, starts + stops - 1, axis)
    return y


def _repeats(plan: BinPlan, axis: int) -> bool:
    return known(plan.shape[axis]) and plan.output_shape[axis] >= 2 * plan.shape[axis] > 0


def _distinct_bins(length: int) -> tuple[Array, Array]:
    """However many bins a short axis has, each is one element or two neighbours."""
    number, tap = positions(2 * length - 1)[:, None], positions(2)[None]
    return jnp.minimum(number // 2 + tap, length - 1), tap <= number % 2
