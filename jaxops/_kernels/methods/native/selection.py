"""Quantiles by the compiled kernel that selects the elements of given ranks."""

from collections.abc import Sequence
from typing import Any, cast

import jax
import numpy as np
from jax import Array

from jaxops._kernels.core.indexing import along, positions, take_along
from jaxops._kernels.core.monoids import Op, Parts, Term
from jaxops._kernels.core.ranks import Quantile
from jaxops._kernels.methods.base import Selection
from jaxops._kernels.methods.native.base import Native
from jaxops._kernels.methods.native.methods import NativeWindows
from jaxops._kernels.methods.selection import Sorting
from jaxops._plan.windows import Window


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
        others = [("rank", rank, self.native.plan.pooled_shape) for rank in ranks]
        found = self.native.call("select", dtypes, {"x": x, "mask": mask}, others)
        return [tuple(found[at + n] for n in numbers) for at in range(0, len(found), len(ranks))]

    def _may_blend(self, quantile: Quantile, mask: Array | None) -> bool:
        return quantile.blends

    def neighbours(self, x: Array, mask: Array | None, count: Array) -> Parts:
        return self._select(x, mask, count, places=False)[0]

    def located(self, x: Array, mask: Array | None, count: Array) -> tuple[Parts, Parts]:
        values, places = self._select(x, mask, count, places=True)
        return values, tuple(place.astype(self.native.place_dtype()) for place in places)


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


def selection_of(method: Native, quantiles: Sequence[Quantile]) -> Selection:
    kind = NativeWindowSelection if isinstance(method, NativeWindows) else NativeSelection
    return kind(method, quantiles)
