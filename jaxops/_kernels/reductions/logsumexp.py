"""Log-sum-exp, taken relative to the largest element so that nothing overflows."""

import functools
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import jax.numpy as jnp
from jax import Array, lax

from jaxops._kernels.core.arithmetic import displacement, off_zero
from jaxops._kernels.core.monoids import Monoid, Op, Parts, added
from jaxops._kernels.groups.groups import Groups


def plain(groups: Groups, x: Array) -> Array:
    peak, limits = groups.max(lax.stop_gradient(x)), jnp.finfo(x.dtype)
    shift = groups.lookup(jnp.clip(peak, limits.min, limits.max))  # inf less itself is NaN
    return peak + off_zero(jnp.log, groups.sum(jnp.exp(x - shift)))


@dataclass(frozen=True)
class Exponentials(Monoid):
    """(peak, total) for a sum of `exp(peak) * total`. The peak is a constant to derivatives."""

    def blank(self, parts: Parts) -> tuple[Any, ...]:
        return *Op.MAX.blank(parts[:1]), *Op.SUM.blank(parts[1:])

    def merge(self, groups: Sequence[Parts]) -> Parts:
        top = functools.reduce(lax.max, [peak for peak, _ in groups])
        is_finite = jnp.isfinite(top)
        shift = jnp.where(is_finite, top, 0)
        return top, added(
            total * jnp.exp(jnp.where(is_finite, peak - shift, -math.inf)) for peak, total in groups
        )


def merged(groups: Groups, x: Array) -> Array:
    one = jnp.exp(displacement(x))
    peak, total = groups.merged(Exponentials(), lax.stop_gradient(x), one)
    # A group that holds NaN gives its elements a gradient of NaN, as the plain form does.
    return peak + off_zero(jnp.log, total + jnp.where(jnp.isnan(peak), peak, 0))
