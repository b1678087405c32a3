"""Means whose divisor is merged with their sum: those with weights, and running ones.

The weights are in units of a *scale* of their own group, so that no weight overflows a product.
"""

import dataclasses
import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxops._kernels.core.dtypes import real_dtype, widened
from jaxops._kernels.core.monoids import Monoid, Op, Parts, added
from jaxops._kernels.core.scaled import power_of_two_near, times
from jaxops._kernels.statistics.base import Elements, Passes, Statistic, finite, working_dtype


class ScaledSums(Monoid):
    """A scale, and sums in units of it. Weights that are all 0 have scale 0, and a unit of 1."""

    def merge(self, groups: Sequence[Parts]) -> Parts:
        top = functools.reduce(lax.max, [group[0] for group in groups])
        rescaled = [[times(p, _unit(scale) / _unit(top)) for p in sums] for scale, *sums in groups]
        return top, *map(added, zip(*rescaled, strict=True))

    def aged(self, parts: Parts, factor: Array) -> Parts:
        """The scale takes the factor, or the sums would underflow. They take its derivative."""
        scale, *sums = parts
        fixed = lax.stop_gradient(factor)
        shrunk = jnp.maximum(scale * fixed, jnp.finfo(scale.dtype).tiny)
        is_plain = (scale == 0) | (fixed == 0)
        rest = factor / jnp.where(is_plain, 1, fixed)
        return jnp.where(is_plain, 0, shrunk), *(times(part, rest) for part in sums)


class Rates(Monoid):
    """A weight, and sums that are still to be divided by it. The least weight serves them all."""

    def blank(self, parts: Parts) -> tuple[Any, ...]:
        return np.array(1 / jnp.finfo(parts[0].dtype).tiny), *super().blank(parts[1:])

    def merge(self, groups: Sequence[Parts]) -> Parts:
        least = functools.reduce(lax.min, [group[0] for group in groups])
        rescaled = [[times(p, least / per) for p in sums] for per, *sums in groups]
        return least, *map(added, zip(*rescaled, strict=True))

    def aged(self, parts: Parts, factor: Array) -> Parts:
        return parts[0], *(times(part, factor) for part in parts[1:])


def _unit(scale: Array) -> Array:
    return jnp.where(scale == 0, 1, scale)


@dataclass(frozen=True)
class Mean(Statistic):
    """The summary is the scale, the total weight in units of it, and the mean."""

    has_weights: bool
    decays: bool = False
    weights_move: bool = False

    needs_exact_reads, has_two_passes = False, True

    def monoid(self, elements: Elements) -> Monoid:
        return ScaledSums() if self.has_weights else Op.SUM

    def lift(self, elements: Elements) -> Parts:
        x = Op.SUM.masked(widened(elements.x), elements.mask)
        if elements.weights is None:
            one = lax.full_like(x, 1, real_dtype(x.dtype), (1,) * x.ndim)
            return Op.SUM.masked(one, elements.mask), x
        weights = Op.SUM.masked(elements.weights, elements.mask)
        scale = power_of_two_near(weights)
        return scale, weights / _unit(scale), times(x, weights / _unit(scale))

    def two_passes(self, groups: Passes, elements: Elements) -> Parts:
        def term(x: Array, mask: Array | None, share: Array) -> Array:
            return times(Op.SUM.masked(widened(x), mask), share)

        x, mask, weights, *_ = elements
        assert weights is not None
        total = groups.total(weights)
        scale = abs(lax.stop_gradient(total))
        shares = Op.SUM.masked(weights, mask) / _unit(*groups.look_up(scale))
        return scale, total / _unit(scale), groups.sum(term, x, mask, shares)

    def summarised(self, parts: Parts, count: Callable[[], Array], elements: Elements) -> Parts:
        *scale, total, moment = parts
        scale = scale or [jnp.ones((1,) * total.ndim, total.dtype)]
        return scale[0], total, moment / jnp.where(total == 0, 1, total).astype(moment.dtype)

    def summary_dtypes(self, elements: Elements) -> list[np.dtype]:
        return [*[real_dtype(working_dtype(elements))] * 2, working_dtype(elements)]

    def finish(self, summary: Parts, elements: Elements) -> Array:
        return summary[2]

    def is_defined(self, summary: Parts) -> Array:
        return summary[1] != 0

    def count(self, summary: Parts) -> Array | None:
        return None if self.has_weights or self.decays else summary[1]

    def is_spoilt(self, summary: Parts) -> Array:
        """The derivative by `x` does not depend on `x`, so it exists beside NaN too."""
        return super().is_spoilt(summary if self.weights_move else summary[:2])

    def for_gradient_of_weights(self) -> Statistic:
        return dataclasses.replace(self, weights_move=True)

    def pulls(self, elements: Elements) -> Monoid:
        return Rates()

    def pull(self, g: Array, summary: Parts, elements: Elements) -> Parts:
        scale, total, mean = summary
        rate = widened(g) / jnp.where(total == 0, 1, total).astype(mean.dtype)
        return _unit(scale), rate, *[rate * mean] * self.weights_move

    def gradient(self, pull: Parts, elements: Elements) -> Array:
        return times(
            pull[1], (1 if elements.weights is None else finite(elements.weights)) / pull[0]
        )

    def by_weight(self, pull: Parts, elements: Elements, boost: Any) -> Array:
        per, rate, moment = pull
        return (rate * finite(widened(elements.x)) - moment).real * boost / per

    def by_decay(self, pull: Parts, earlier: Parts, factor: Array, elements: Elements) -> Array:
        (per, rate, moment), (scale, total, mean) = pull, map(finite, earlier)
        return (rate * mean - moment).real * (scale * factor / per * total)
