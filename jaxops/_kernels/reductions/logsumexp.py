"""Log-sum-exp, taken relative to the largest element so that nothing overflows.

That element's own term is 1, and is left out of the sum, so that the rest is not rounded away.
"""

import functools
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import jax.numpy as jnp
from jax import Array, lax

from jaxops._kernels.core.arithmetic import displacement
from jaxops._kernels.core.dtypes import float_dtype
from jaxops._kernels.core.monoids import Monoid, Op, Parts, added
from jaxops._kernels.groups.grouping import Grouping
from jaxops._kernels.reductions.record import arithmetic
from jaxops._kernels.routines.barriers import DifferentiableBarrier


def _logsumexp(groups: Grouping, x: Array) -> Array:
    x = x.astype(float_dtype(x.dtype))
    if groups.has_overlapping_windows:
        x = groups.zero_unused(x)
        rest = jnp.exp(displacement(x)) - 1
        peak, rest = groups.merged(Exponentials(), lax.stop_gradient(x), rest)
        # Unless it is stored, the backward pass adds it up again in every tap.
        return _joined(peak, DifferentiableBarrier()(rest))
    return groups.as_partition(_of_partition, x)


def _of_partition(groups: Grouping, x: Array) -> Array:
    x = groups.zero_unused(x)
    peak, limits = groups.max(lax.stop_gradient(x)), jnp.finfo(x.dtype)
    away = x - groups.expand(jnp.clip(peak, limits.min, limits.max))  # inf less itself is NaN
    ties, one = (away == 0).astype(x.dtype), jnp.ones((), x.dtype)
    # As products, the terms are computed in the loops that add them.
    return _joined(peak, groups.dot(jnp.exp(away) - ties, one) + (groups.dot(ties, one) - 1))


def _joined(peak: Array, rest: Array) -> Array:
    # A group that holds NaN gives its elements a gradient of NaN.
    return peak + jnp.log1p(jnp.where(jnp.isinf(peak), 0, rest + jnp.where(peak != peak, peak, 0)))


@dataclass(frozen=True)
class Exponentials(Monoid):
    """(peak, rest) for a sum of `exp(peak) * (1 + rest)`. The peak is a constant to derivatives."""

    def blank(self, parts: Parts) -> tuple[Any, ...]:
        return *Op.MAX.blank(parts[:1]), *Op.SUM.blank(parts[1:])

    def merge(self, groups: Sequence[Parts]) -> Parts:
        peaks, rests = zip(*groups, strict=True)
        top = functools.reduce(lax.max, peaks)
        is_finite = jnp.isfinite(top)
        aways = [jnp.where(is_finite, p - jnp.where(is_finite, top, 0), -math.inf) for p in peaks]
        ties, scales = [(away == 0).astype(top.dtype) for away in aways], [*map(jnp.exp, aways)]
        of_peaks = added(map(lax.sub, scales, ties)) + (added(ties) - 1)
        return top, added(map(jnp.multiply, rests, scales)) + of_peaks


LOGSUMEXP = arithmetic(
    lambda groups, x: groups.with_materialized(_logsumexp, x),
    empty=Op.MAX.identity,
    takes_complex=False,
)
