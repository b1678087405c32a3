"""Which work goes to a compiled kernel. Each method leaves the rest to the CPU's own."""

import dataclasses
import functools
import math
from collections.abc import Sequence
from typing import Any, cast

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxops._kernels.core import thresholds
from jaxops._kernels.core.indexing import along, positions, take_along, with_rank
from jaxops._kernels.core.monoids import Op, Parts, Term
from jaxops._kernels.core.ranks import Quantile
from jaxops._kernels.methods.axes import CpuAxes
from jaxops._kernels.methods.base import Kernel, Reducer, Selection, Winners
from jaxops._kernels.methods.native import library
from jaxops._kernels.methods.segments import CpuSegments, has_buckets
from jaxops._kernels.methods.selection import Sorting, place_dtype
from jaxops._kernels.methods.windows.cpu import CpuWindows
from jaxops._kernels.methods.windows.schedule import trimmed
from jaxops._kernels.methods.windows.tiles import CpuTiles
from jaxops._plan.windows import Window


class Native(Reducer[Any]):
    def suits(self, kernel: str, dtype: np.dtype) -> bool:
        """Whether there is such a kernel for this plan, and it is the faster way."""
        raise NotImplementedError

    def call(self, kernel: str, dtypes: Any, x: Array, mask: Any, **more: Any) -> Parts:
        raise NotImplementedError

    def compiled(
        self, kernel: Kernel, dtypes: Any, x: Array, mask: Any, **more: int
    ) -> Parts | None:
        return self.call(kernel, dtypes, x, mask, **more) if self.suits(kernel, x.dtype) else None


class NativeAxes(Native, CpuAxes):
    def _span(self) -> range:
        long = [axis for axis in self.plan.axes if self.plan.shape[axis] > 1]
        return range(long[0], long[-1] + 1) if long else range(0)

    def suits(self, kernel: str, dtype: np.dtype) -> bool:
        lengths = [self.plan.shape[axis] for axis in self._span()]
        are_neighbours = all(self.plan.pooled_shape[axis] == 1 for axis in self._span())
        least = {"select": 2, "product": thresholds.NATIVE_AXIS}
        if math.prod(self.plan.shape[self._span().stop :]) < thresholds.NATIVE_COLUMNS:
            least["moments"] = thresholds.NATIVE_AXIS
        is_long = kernel in least and np.prod(lengths) >= least[kernel]
        return library.takes(self.plan, dtype) and are_neighbours and bool(is_long)

    def call(self, kernel: str, dtypes: Any, x: Array, mask: Any, **more: Any) -> Parts:
        return library.call(kernel, "axes", self.plan, self._span(), dtypes, (x, mask), **more)


class NativeSegments(Native, CpuSegments):
    @property
    def has_rows(self) -> bool:
        """Whether an id stands for enough neighbouring numbers to fill a vector."""
        return math.prod(self.plan.shape[self.plan.axis + 1 :]) >= thresholds.SCATTERED_ROW

    def suits(self, kernel: str, dtype: np.dtype) -> bool:
        has_room = dtype == np.float32 or kernel != "powers"
        return has_room and library.takes(self.plan, dtype)

    def call(self, kernel: str, dtypes: Any, x: Array, mask: Any, **more: Any) -> Parts:
        axis, ids = self.plan.axis, with_rank(self.plan.ids, x.ndim)
        span = range(axis, axis + 1)
        return library.call(kernel, "segments", self.plan, span, dtypes, (x, mask, ids), **more)

    def sum(self, x: Array, mask: Array | None, divisor: Array | None) -> Array:
        """A scatter of whole rows is faster, but only the kernel adds a long segment accurately."""
        scattered = functools.partial(super().sum, x, mask, divisor)

        def compiled() -> Array:
            (y,) = self.call("sum", [x.dtype], x, mask)
            return y if divisor is None else y / divisor.astype(y.dtype)

        if not self.suits("sum", x.dtype):
            return scattered()
        if not self.has_rows:
            return compiled()
        if has_buckets(self.plan) or self.plan.shape[self.plan.axis] <= thresholds.BUCKET_LENGTH:
            return scattered()
        return jax.lax.cond(self._longest() > thresholds.BUCKET_LENGTH, compiled, scattered)

    def _longest(self) -> Array:
        ids = with_rank(self.plan.ids, len(self.plan.shape))
        of_ids = NativeSegments(dataclasses.replace(self.plan, shape=ids.shape), self.barrier)
        return of_ids.count(jnp.ones((1,) * ids.ndim, bool), np.dtype(np.int32)).max()

    def count(self, mask: Array, dtype: np.dtype) -> Array:
        one = jnp.ones((1,) * mask.ndim, np.float32)
        if not self.suits("sum", one.dtype):
            return super().count(mask, dtype)
        return self.call("sum", [np.int32], one, mask)[0].astype(dtype)

    def arg_extremes(self, op: Op, x: Array, mask: Array | None) -> tuple[Array, Winners]:
        """For the values alone, a scatter is faster."""
        if not self.suits(op.value, x.dtype):
            return super().arg_extremes(op, x, mask)
        y, winners = self.call(op.value, [x.dtype, np.int32], x, mask)
        return y, (winners,)


class NativeWindows(Native, CpuWindows):
    @property
    def window(self) -> Window | None:
        """The one axis that is pooled, if its taps are neighbours."""
        moving = [w for w in self.plan.windows if (w.size, w.lo, w.outputs) != (1, 0, w.length)]
        return trimmed(moving[0]) if len(moving) == 1 and moving[0].dilation == 1 else None

    def suits(self, kernel: str, dtype: np.dtype) -> bool:
        if (w := self.window) is None or not library.takes(self.plan, dtype):
            return False
        if kernel == "select":
            return w.size >= thresholds.NATIVE_SELECTION_TAPS
        longest = min(thresholds.MAX_NATIVE_TAPS, 2 * w.length)
        return kernel == "moments" and thresholds.NATIVE_READS * w.stride <= w.size <= longest

    def call(self, kernel: str, dtypes: Any, x: Array, mask: Any, **more: Any) -> Parts:
        w = cast(Window, self.window)
        span = range(w.axis, w.axis + 1)
        return library.call(kernel, "windows", self.plan, span, dtypes, (x, mask), w, **more)


class NativeTiles(NativeWindows, CpuTiles):
    reduction = NativeAxes


class NativeSelection(Sorting):
    """Its derivatives over a partition are those of a sort."""

    def __init__(self, method: Any, quantiles: Sequence[Quantile]) -> None:
        super().__init__(method, quantiles)
        self.native: Native = method

    def _select(self, x: Array, mask: Array | None, count: Array, *, places: bool) -> list[Parts]:
        """For a quantile that never lies between two elements, one search serves for both."""
        ranks, numbers = [], []
        for quantile in self.quantiles:
            lower, upper, *_ = quantile.ranks(count)
            ranks += [lower, upper] if self._may_blend(quantile, mask) else [lower]
            numbers += [len(ranks) - 1 - self._may_blend(quantile, mask), len(ranks) - 1]
        dtypes = [x.dtype] * len(ranks) + [np.dtype(np.int32)] * len(ranks) * places
        found = self.native.call("select", dtypes, x, mask, ranks=ranks)
        return [tuple(found[at + n] for n in numbers) for at in range(0, len(found), len(ranks))]

    def _may_blend(self, quantile: Quantile, mask: Array | None) -> bool:
        return quantile.blends

    def neighbours(self, x: Array, mask: Array | None, count: Array) -> Parts:
        return self._select(x, mask, count, places=False)[0]

    def located(self, x: Array, mask: Array | None, count: Array) -> tuple[Parts, Parts]:
        values, places = self._select(x, mask, count, places=True)
        return values, tuple(place.astype(place_dtype(self.native.plan)) for place in places)


class NativeWindowSelection(NativeSelection):
    """A derivative reads two taps of each window, and does not sweep over them all."""

    native: NativeWindows

    def _may_blend(self, quantile: Quantile, mask: Array | None) -> bool:
        return quantile.may_blend(is_full=mask is None and self.native.plan.stays_inside)

    def gather(self, dx: Array, parts: Parts, term: Term) -> Array:
        w = cast(Window, self.native.window)
        starts = along(positions(w.outputs) * w.stride - w.lo, w.axis, dx.ndim)
        lower, upper = (place.astype(np.int32) for place in parts[:2])
        reads = [term(at, take_along(dx, starts + at, w.axis), *parts)[0] for at in (lower, upper)]
        return Op.SUM.masked(reads[0] + Op.SUM.masked(reads[1], lower != upper), lower >= 0)

    def scatter(self, parts: Parts, term: Term) -> Array:
        g, *others = parts
        example = jax.lax.full_like(g, 0, shape=self.native.plan.shape)
        return jax.vjp(lambda dx: self.gather(dx, tuple(others), term), example)[1](g)[0]


def selection(method: Native, quantiles: Sequence[Quantile]) -> Selection:
    kind = NativeWindowSelection if isinstance(method, NativeWindows) else NativeSelection
    return kind(method, quantiles)
