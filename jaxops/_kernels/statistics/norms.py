"""Lp norms and generalised means.

Elements are scaled to the largest before they are raised to a power, so nothing overflows or
vanishes on the way to a result that fits.
"""

import dataclasses
import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, cast

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxops._kernels.core.arithmetic import log_ratio, off_zero, ratio, signed_power, times_exp
from jaxops._kernels.core.dtypes import widened
from jaxops._kernels.core.monoids import Monoid, Op, Parts, added
from jaxops._kernels.statistics.base import Elements, Passes, Statistic, finite, working_dtype
from jaxops._kernels.statistics.powers import AnyPowers, Powers, WholePowers


class PowerSum(Monoid):
    """(scale, total): the largest magnitude, and the sum of the powers of the ratios to it.

    A third part, if there is one, is the sum of those powers less 1.
    """

    def __init__(self, powers: Powers) -> None:
        self.powers = powers

    @property
    def holds_arrays(self) -> bool:
        return True

    def merge(self, groups: Sequence[Parts]) -> Parts:
        top = self.powers.scale(functools.reduce(lax.max, [group[0] for group in groups]))
        total = added(group[1] * self.powers.power(group[0], top) for group in groups)
        if len(groups[0]) == 2:
            return top, total
        less_one = cast(AnyPowers, self.powers).power_less_one
        return top, total, added(rest + own * less_one(scale, top) for scale, own, rest in groups)


class Slopes(PowerSum):
    """(scale, weight), for a gradient of `weight * (x / scale) ** (p - 1)`.

    No element is larger than the scale of a group that holds it, so the least scale serves all.
    """

    def blank(self, parts: Parts) -> tuple[Any, ...]:
        return self.powers.no_scale(parts[0].dtype), np.zeros((), parts[1].dtype)

    def merge(self, groups: Sequence[Parts]) -> Parts:
        least = functools.reduce(lax.min, [scale for scale, _ in groups])
        return least, added(weight * self.powers.slope(least, scale) for scale, weight in groups)


@dataclass(frozen=True)
class PowerNorm(Statistic):
    """The parameter is the exponent, unless that is `whole`. Masked elements arrive as 0.

    The summary is the scale, the *level*, and for a mean the count. The level is what `Powers`
    keeps of the sum, or the mean, of the scaled powers.
    """

    whole: int | None
    is_mean: bool = False
    # As p nears 0 the powers all near 1, and their distance from it is what counts.
    near_one: bool = False
    is_disjoint: bool = False

    # `reductions/norms.py` stores `x` beforehand for the exponents that need exact reads.
    needs_exact_reads, has_two_passes = False, True

    def fits_doubles(self, elements: Elements) -> bool:
        """Whether doubles hold the powers with no scale, as they do the cube of any float."""
        return self.whole in (2, 3) and working_dtype(elements) == np.float32

    def powers(self, elements: Elements) -> Powers:
        return AnyPowers(elements.parameter) if self.whole is None else WholePowers(self.whole)

    def monoid(self, elements: Elements) -> Monoid:
        return PowerSum(self.powers(elements))

    def lift(self, elements: Elements) -> Parts:
        x = widened(elements.x)
        one = Op.SUM.masked(lax.full_like(x, 1), elements.mask)
        return (abs(x), one, 0 * one)[: 2 + self.near_one]

    def two_passes(self, groups: Passes, elements: Elements) -> Parts:
        """The first finds each group's scale."""

        def term(x: Array, scale: Array) -> Array:
            return powers.power(abs(widened(x)), scale)

        x, p, powers = elements.x, elements.parameter, self.powers(elements)
        scale = powers.scale(groups.max(lambda x: abs(widened(x)), x))
        (own,) = groups.look_up(scale)
        if self.whole:
            return scale, groups.sum(term, x, own)
        # This is computed outside the sum, which would otherwise repeat the logarithms in each
        # slab.
        terms = term(x, own)
        if not self.near_one:
            return scale, groups.sum(lambda terms: terms, terms)
        # Both the sum of the powers and the sum of the powers less 1 are wanted. One sum gives both
        # accurately, if each power above a half goes in less 1, and those powers are counted.
        (half,) = groups.look_up(scale * 0.5 ** (1 / p))
        is_near = widened(x) > half
        terms = jnp.where(is_near, AnyPowers(p).power_less_one(abs(widened(x)), own), terms)
        total = groups.sum(lambda terms: terms, terms)
        near = groups.sum(lambda is_near: is_near.astype(np.int32), is_near).astype(total.dtype)
        return scale, total + near, total - (jnp.maximum(groups.count(total.dtype), 1) - near)

    def summarised(self, parts: Parts, count: Callable[[], Array], elements: Elements) -> Parts:
        scale, *sums = parts
        if not self.is_mean:
            return scale, self.powers(elements).level(*sums)
        divisor = jnp.maximum(count(), 1)
        return scale, self.powers(elements).level(*(total / divisor for total in sums)), divisor

    def summary_dtypes(self, elements: Elements) -> list[np.dtype]:
        return [working_dtype(elements)] * (2 + self.is_mean)

    def finish(self, summary: Parts, elements: Elements) -> Array:
        return self.powers(elements).root(*summary[:2])

    def for_disjoint_groups(self) -> Statistic:
        """For p below 1, one factor of the gradient may overflow while the other vanishes.

        If no pulls have to be merged, the gradient can be one exponential, which does neither.
        """
        return self if self.whole else dataclasses.replace(self, is_disjoint=True)

    def pulls(self, elements: Elements) -> Monoid:
        return Op.SUM if self.is_disjoint else Slopes(self.powers(elements))

    def pull(self, g: Array, summary: Parts, elements: Elements) -> Parts:
        (scale, level), powers = summary[:2], self.powers(elements)
        share = widened(g) / jnp.maximum(summary[2], 1) if self.is_mean else widened(g)
        if self.is_disjoint:
            return share, scale, level / elements.parameter
        scale = jnp.where(scale == 0, powers.no_scale(scale.dtype), scale)
        return scale, powers.times_rate(share, level)

    def gradient(self, pull: Parts, elements: Elements) -> Array:
        x, p = finite(widened(elements.x)), elements.parameter
        if not self.is_disjoint:
            return pull[1] * self.powers(elements).slope(x, pull[0])
        share, scale, distance = pull  # the distance is the logarithm of the result over the scale
        x = jnp.where(scale == 0, 0, x)
        general = times_exp(share * jnp.sign(x), (p - 1) * (log_ratio(abs(x), scale) - distance))
        # At 0, a norm has curvature only for p = 2, and a mean has a slope only for p = 1.
        at_zero = jnp.where(p == 2, share * ratio(x, times_exp(scale, distance)), 0 * share * scale)
        at_zero = jnp.where(p == 1, share, at_zero) if self.is_mean else at_zero
        return jnp.where(x == 0, at_zero, general)

    def by_parameter(self, groups: Passes, summary: Parts, elements: Elements) -> Array | None:
        if not self.is_mean:
            return None
        powers, x = AnyPowers(elements.parameter), widened(elements.x)
        terms = Op.SUM.masked(powers.entropy(x, *groups.look_up(*summary[:2])), elements.mask)
        y, total = powers.root(*summary[:2]), groups.sum(lambda terms: terms, terms)
        return jnp.where(y == 0, 0.0, y * (total / jnp.maximum(summary[2], 1)))


class Hypotenuse(Monoid):
    """One part, whose magnitude is the L2 norm."""

    def merge(self, groups: Sequence[Parts]) -> Parts:
        groups = [(abs(n),) for (n,) in groups]
        # A power of two brings the largest to where squares fit. Multiplying by it is exact.
        (largest,) = Op.MAX.merge(groups)
        eighth = jnp.finfo(largest.dtype).maxexp // 8
        safe, step = 2.0 ** (3 * eighth), 2.0 ** (5 * eighth)
        up, down, one = (np.array(factor, largest.dtype) for factor in (step, 1 / step, 1))
        factor = jnp.where(largest > safe, down, jnp.where(largest < 1 / safe, up, one))
        squares = functools.reduce(lax.add, [signed_power(n * factor, 2) for (n,) in groups])
        return (off_zero(jnp.sqrt, squares) / factor,)


@dataclass(frozen=True)
class TwoNorm(Statistic):
    """The L2 norm merges as one part, which is the norm itself, and so takes half the passes."""

    is_disjoint: bool = False

    needs_exact_reads = False

    def monoid(self, elements: Elements) -> Monoid:
        return Hypotenuse()

    def lift(self, elements: Elements) -> Parts:
        return (widened(elements.x),)

    def summarised(self, parts: Parts, count: Callable[[], Array], elements: Elements) -> Parts:
        return (abs(parts[0]),)

    def summary_dtypes(self, elements: Elements) -> list[np.dtype]:
        return [working_dtype(elements)]

    def finish(self, summary: Parts, elements: Elements) -> Array:
        return summary[0]

    def for_disjoint_groups(self) -> Statistic:
        return TwoNorm(is_disjoint=True)

    def for_higher_orders(self) -> Statistic:
        """The derivative of the scaling in `pull` would overflow."""
        return PowerNorm(2)

    def pulls(self, elements: Elements) -> Monoid:
        return Op.SUM

    def pull(self, g: Array, summary: Parts, elements: Elements) -> Parts:
        """`g / norm`. It stays in range because small norms and large ones are added up apart."""
        (norm,) = summary
        if self.is_disjoint:
            return widened(g), norm
        is_small, lift = norm < 1, _middle_of_the_range(norm.dtype)
        share = widened(g) * off_zero(lambda n: 1 / n, norm * jnp.where(is_small, lift, 1 / lift))
        return jnp.where(is_small, share, 0.0), jnp.where(is_small, 0.0, share)

    def gradient(self, pull: Parts, elements: Elements) -> Array:
        x = finite(widened(elements.x))
        if self.is_disjoint:
            return pull[0] * ratio(jnp.where(pull[1] == 0, 0.0, x), pull[1])
        (small, large), lift = pull, _middle_of_the_range(x.dtype)
        # Only a small element can be in a small group, and only a large one needs scaling down.
        return jnp.where(jnp.abs(x) < 2, x * lift * small + x * (large / lift), (x / lift) * large)


def _middle_of_the_range(dtype: np.dtype) -> np.ndarray:
    return np.array(2.0 ** (jnp.finfo(dtype).maxexp // 2), dtype)
