"""Log-sum-exp, taken relative to the largest element, the *peak*, so that nothing overflows.

The parts are (peak, rest) for a sum of `exp(peak) * (1 + rest)`. The peak's own term of 1 is kept
out of the rest, which it would round away. To derivatives the peak is a constant.
"""

import functools
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxops._kernels.core.arithmetic import displacement
from jaxops._kernels.core.dtypes import widened
from jaxops._kernels.core.monoids import Monoid, Op, Parts, added, blanked
from jaxops._kernels.statistics.base import Elements, Passes, Statistic, finite, working_dtype


@dataclass(frozen=True)
class Exponentials(Monoid):
    def blank(self, parts: Parts) -> tuple[Any, ...]:
        return *Op.MAX.blank(parts[:1]), *Op.SUM.blank(parts[1:])

    def merge(self, groups: Sequence[Parts]) -> Parts:
        peaks, rests = zip(*groups, strict=True)
        top = functools.reduce(lax.max, peaks)
        aways = [jnp.where(jnp.isfinite(top), peak - finite(top), -math.inf) for peak in peaks]
        ties, scales = [(away == 0).astype(top.dtype) for away in aways], [*map(jnp.exp, aways)]
        of_peaks = added(map(lax.sub, scales, ties)) + (added(ties) - 1)
        return top, added(map(jnp.multiply, rests, scales)) + of_peaks


@dataclass(frozen=True)
class Shares(Monoid):
    """(peak, weight), for a gradient of `weight * exp(x - peak)`.

    No element is above the peak of a group that holds it, so the lowest peak serves them all.
    """

    def blank(self, parts: Parts) -> tuple[Any, ...]:
        return jnp.finfo(parts[0].dtype).max, *Op.SUM.blank(parts[1:])

    def merge(self, groups: Sequence[Parts]) -> Parts:
        lowest = functools.reduce(lax.min, [peak for peak, _ in groups])
        return lowest, added(weight * jnp.exp(lowest - peak) for peak, weight in groups)


@dataclass(frozen=True)
class LogSumExp(Statistic):
    has_two_passes = True

    def monoid(self, elements: Elements) -> Monoid:
        return Exponentials()

    def lift(self, elements: Elements) -> Parts:
        x = Op.MAX.masked(widened(elements.x), elements.mask)
        return lax.stop_gradient(x), jnp.exp(displacement(x)) - 1  # a rest of 0, with derivatives

    def two_passes(self, groups: Passes, elements: Elements) -> Parts:
        def away(x: Array, mask: Array | None, peak: Array) -> Array:
            return Op.MAX.masked(widened(x), mask) - peak

        def tie(*arrays: Any) -> Array:
            return (away(*arrays) == 0).astype(peak.dtype)

        x, mask = elements[:2]
        peak = groups.max(
            lambda x, mask: Op.MAX.masked(widened(x), mask), lax.stop_gradient(x), mask
        )
        limits = jnp.finfo(peak.dtype)  # inf less itself would be NaN
        arrays = x, mask, *groups.look_up(jnp.clip(peak, limits.min, limits.max))
        below = groups.sum(lambda *arrays: jnp.exp(away(*arrays)) - tie(*arrays), *arrays)
        return peak, below + (groups.sum(tie, *arrays) - 1)

    def summary_dtypes(self, elements: Elements) -> list[np.dtype]:
        return [working_dtype(elements)] * 2

    def finish(self, summary: Parts, elements: Elements) -> Array:
        peak, rest = summary
        return peak + jnp.log1p(jnp.where(jnp.isfinite(peak), rest, 0))

    def is_spoilt(self, summary: Parts) -> Array:
        return jnp.isnan(summary[0])

    def pulls(self, elements: Elements) -> Monoid:
        return Shares()

    def pull(self, g: Array, summary: Parts, elements: Elements) -> Parts:
        peak, rest = summary
        weight = widened(g) / (1 + jnp.where(jnp.isfinite(peak), rest, 0))
        return blanked(Shares(), (peak, weight), ~jnp.isinf(peak))

    def gradient(self, pull: Parts, elements: Elements) -> Array:
        (peak, weight), x = pull, widened(elements.x)
        # Only an element that is masked, or in no group that is used, can be above the peak.
        is_inside = ~(x > peak) & ~(jnp.isnan(x) & ~jnp.isnan(peak))
        return weight * jnp.exp(jnp.where(is_inside, x - peak, -math.inf))
