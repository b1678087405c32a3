"""Sliding windows as a kind of group."""

import functools
from collections.abc import Callable
from dataclasses import replace
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import DTypeLike

from jaxops._kernels.core import thresholds
from jaxops._kernels.core.indexing import along, as_index, positions, surrounded
from jaxops._kernels.core.monoids import Op
from jaxops._kernels.core.targets import Target
from jaxops._kernels.groups.copying import Cut
from jaxops._kernels.groups.grouping import Grouping
from jaxops._kernels.groups.partitions import AxisGroups
from jaxops._kernels.groups.sums import IsRead, Sum
from jaxops._kernels.methods.windows.chunks import Chunks
from jaxops._kernels.methods.windows.schedule import are_large_tiles, is_one_series, trimmed
from jaxops._plan.layout.patches import PatchPlan
from jaxops._plan.reductions import ReducePlan
from jaxops._plan.sizes import known
from jaxops._plan.windows import Window, WindowPlan


class WindowGroups(Grouping):
    @property
    def has_large_tiles(self) -> bool:
        return are_large_tiles(self.plan)

    def prepared(self, x: Any) -> tuple[Grouping, Any, Callable[[Array, Array, bool], Array]]:
        """Windows of padding alone are empty, and would cost memory to copy out."""
        plan, margins = self.plan.without_idle_windows()
        return replace(self, plan=plan), x, functools.partial(with_idle_windows, margins)

    def may_count_at_once(self, name: str) -> bool:
        """A long window takes several passes to reduce, and with gaps as many again to count."""
        *others, longest = sorted(w.size for w in self.plan.windows)
        if any(size > 1 for size in others):
            return False
        if is_one_series(self.plan):
            return longest >= thresholds.NATIVE_READS * thresholds.ONE_SERIES_FRACTION
        has_mask = self.mask is not None
        return longest >= (thresholds.NATIVE_READS if has_mask else thresholds.NATIVE_UNMASKED_TAPS)

    def count(self, dtype: DTypeLike = np.float32) -> Array:
        return super().count(dtype) if self.mask is not None else self._taps(np.dtype(dtype))

    def _taps(self, dtype: np.dtype, *, counts_padding: bool = False) -> Array:
        """How many taps of each window fall on the input, or on it and its declared padding."""

        def taps_before(w: Window, edge: Any) -> Array:
            start = positions(w.outputs) * w.stride - as_index(w.lo)
            return jnp.clip(-((start - as_index(edge)) // w.dilation), 0, w.size)

        found = jnp.ones((1,) * len(self.plan.shape), dtype)
        for w in self.plan.windows:
            lo, hi = (w.lo, w.hi) if counts_padding else (0, 0)
            if known(w.length) and w.lo == lo and w.span <= lo + w.length + hi:
                found *= np.array(w.size, dtype)
            else:
                inside = taps_before(w, w.length + hi) - taps_before(w, -lo)
                found *= along(inside.astype(dtype), w.axis, found.ndim)
        return found

    def members(self) -> Array | None:
        return None if self.plan.reads_everything else IsRead.of(self.narrowed())

    def at_corner(self, x: Array, *, is_last: bool) -> Array | None:
        if self.mask is not None or 0 in x.shape or not self.plan.stays_inside:
            return None
        for w in self.plan.windows:
            x = Target.current().strided(x, (w.extent - 1) * is_last, w.outputs, w.stride, w.axis)
        return x

    def mean(self, x: Array, dtype: np.dtype, *, counts_padding: bool) -> Array:
        is_full, taps = self.mask is None and self.plan.stays_inside, self.plan.taps
        if is_full and taps.bit_count() == 1 and x.dtype == jnp.bfloat16:
            # Dividing by a power of two is exact, so the sum may be rounded to bfloat16 first. That
            # spares storing it in float32.
            return self.sum(x) / taps
        divisor = self.count(dtype)
        if counts_padding:
            every = self._taps(dtype, counts_padding=True)
            divisor = every if self.mask is None else every - self._taps(dtype) + divisor
        return Sum()(self.plan, x, self.mask, jnp.maximum(divisor, 1))

    def as_partition(self, function: Callable[[Any, Any], Any], x: Any) -> Any:
        plan = self.plan._replace(windows=tuple(map(trimmed, self.plan.windows)))
        return over_copies(self, plan, function, x)


def with_idle_windows(
    margins: dict[int, tuple[int, int]], y: Array, blank: Array, _: bool
) -> Array:
    return surrounded(y, blank, margins) if margins else y


def over_copies(groups: Grouping, plan: WindowPlan, function: Callable[..., Any], x: Any) -> Any:
    """`function(groups, x)` over the windows of `plan`, which are copied out a few at a time.

    Each pooled axis becomes an axis of windows, with an axis of their taps behind it.
    """
    chunks = Chunks(plan, _DifferentiableCutter, thresholds.FORM_CHUNK_COPIES, Target.current())

    def of_chunk(rows: ReducePlan, copies: Any, exists: Array | None) -> Any:
        arrays, mask = copies
        # The last chunk may have windows beyond the plan's. Their results are dropped, but a
        # derivative would multiply what they read by 0, which does not remove a NaN.
        if exists is not None:
            arrays = jax.tree.map(lambda a: Op.SUM.masked(a, exists), arrays)
            mask = exists if mask is None else mask & exists
        return function(
            AxisGroups(rows, mask, arrays[1], groups.empty, groups.min_count), arrays[0]
        )

    exists = jnp.ones((1,) * len(plan.shape), bool) if chunks.has_surplus else None
    return chunks.map(of_chunk, ((x, groups.weights), chunks.real(groups.mask)), exists)


class _DifferentiableCutter(NamedTuple):
    plan: PatchPlan

    def cut(self, x: Array) -> Array:
        return Cut()(self.plan, x)

    def overlap(self, windows: Array) -> Array:
        return Cut().transposed(self.plan, windows)
