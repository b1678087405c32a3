"""The uneven bins of an adaptive pool as a kind of group."""

import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import DTypeLike

from jaxops._kernels.core.indexing import along, full_along, positions, split_axis, take
from jaxops._kernels.core.monoids import Op
from jaxops._kernels.groups.grouping import Grouping
from jaxops._kernels.groups.partitions import AxisGroups
from jaxops._kernels.methods.bins import bin_edges, bin_positions
from jaxops._plan.reductions import ReducePlan
from jaxops._plan.sizes import known, resized, tap_axes


class BinGroups(Grouping):
    merges = selects = False

    def count(self, dtype: DTypeLike = np.float32) -> Array:
        if self.mask is not None:
            return super().count(dtype)
        old, new = self.plan.shape, self.plan.output_shape
        edges = {a: bin_edges(old[a], new[a]) for a in self.plan.axes if old[a] != new[a]}
        widths = [
            (b - a).astype(dtype).reshape(resized((1,) * len(old), {axis: -1}))
            for axis, (a, b) in edges.items()
        ]
        return jnp.asarray(math.prod(widths))

    def as_partition(self, function: Callable[[Any, Any], Any], x: Any) -> Any:
        """Bins share so few elements that all can be copied at once."""
        plan = self.plan
        mask = jnp.ones((1,) * len(plan.shape), bool) if self.mask is None else self.mask
        x, weights, mask = jax.tree.map(self._in_bins, (x, self.weights, mask))
        shape = jnp.broadcast_shapes(*(a.shape for a in jax.tree.leaves((x, weights))))
        rows = ReducePlan(shape, tap_axes(plan.axes))

        def per_output(y: Array) -> Array:
            y = jnp.broadcast_to(y, rows.pooled_shape).squeeze(rows.axes)
            for axis in filter(self._repeats, plan.axes):
                starts, stops = bin_edges(plan.shape[axis], plan.output_shape[axis])
                y = take(y, starts + stops - 1, axis)
            return y

        groups = AxisGroups(rows, mask, weights, self.empty, self.min_count)
        return jax.tree.map(per_output, function(groups, x))

    def _in_bins(self, x: Array) -> Array:
        """Each pooled axis as an axis of bins and one of their elements, with 0 to fill a bin."""
        x = full_along(x, self.plan.shape, self.plan.axes)
        for axis in reversed(self.plan.axes):
            length, count = self.plan.shape[axis], self.plan.output_shape[axis]
            if length == count or length % count == 0:
                x = split_axis(x, axis, count, 1 if length == count else length // count)
                continue
            repeats = self._repeats(axis)
            at, inside = _distinct_bins(length) if repeats else bin_positions(length, count)
            x = Op.SUM.masked(take(x, at.ravel(), axis), along(inside.ravel(), axis, x.ndim))
            x = split_axis(x, axis, *at.shape)
        return x

    def _repeats(self, axis: int) -> bool:
        """Whether there are so many bins that only the distinct ones are copied out."""
        length = self.plan.shape[axis]
        return known(length) and self.plan.output_shape[axis] >= 2 * length > 0


def _distinct_bins(length: int) -> tuple[Array, Array]:
    """However many bins a short axis has, each is one element or two neighbours."""
    number, tap = positions(2 * length - 1)[:, None], positions(2)[None]
    return jnp.minimum(number // 2 + tap, length - 1), tap <= number % 2
