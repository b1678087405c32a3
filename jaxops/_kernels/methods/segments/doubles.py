"""Norms and second moments of floats over segments, for a platform that scatters doubles.

A double has the range and the digits for all that can be made of floats. So these need no pass to
find a scale or an anchor first. All of this needs 64-bit mode.
"""

from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxops._kernels.core.monoids import Op, Parts
from jaxops._kernels.methods.base import Reducer
from jaxops._kernels.statistics.moments import Moments, MomentsMonoid


def powers(method: Reducer[Any], p: int, x: Array) -> Parts:
    """A scale, and the sum of the powers in units of it."""
    total = method.reduce(Op.SUM, lambda x: abs(x.astype(np.float64)) ** p, x)
    # Any scale near the norm will do, as long as a float can invert it.
    exponent = jnp.clip(_exponent(total) // p, -126, 126)
    return _floats(_power_of_two(exponent), total * _power_of_two(-p * exponent))


def moments(method: Reducer[Any], layout: MomentsMonoid, mask: Array | None, xs: Parts) -> Parts:
    """For elements without weights. The first pass finds the means, and the second the products."""
    keep = jnp.ones((1,) * xs[0].ndim, bool) if mask is None else mask
    # The mean of equal floats must be exact, but XLA would divide by a constant inexactly.
    count = method.barrier(method.reduce(Op.SUM, lambda keep: keep.astype(np.int32), keep))

    def averages(*terms: Array) -> list[Array]:
        totals = method.fold(
            Op.SUM, lambda *each: tuple(Op.SUM.masked(t, mask) for t in each), *terms
        )
        return [total / jnp.maximum(count, 1).astype(np.float64) for total in totals]

    series = [x.astype(np.float64) for x in xs]
    means = averages(*series)
    aways = list(map(jnp.subtract, series, method.spread(Op.SUM, tuple(means))))
    products = averages(*(aways[s] * aways[t] for s, t in layout.pairs))

    variances = [products[layout.pairs.index((s, s))] for s in range(layout.series)]
    exponents = [_exponent_of_a_scale(variance) for variance in variances]
    scales, zooms = ([_power_of_two(sign * e) for e in exponents] for sign in (1, -1))
    # XLA may drop a conversion to floats and back, so this rounds in a way that it must keep.
    anchors = [lax.reduce_precision(mean, 8, 23) for mean in means]
    offsets = [(mean - a) * zoom for mean, a, zoom in zip(means, anchors, zooms, strict=True)]
    products = [v * zooms[s] * zooms[t] for v, (s, t) in zip(products, layout.pairs, strict=True)]
    return _floats(*layout.packed(Moments(count, scales, anchors, offsets, products)))


def _exponent_of_a_scale(variance: Array) -> Array:
    """One near the std. It is even, so that the root of the scale is exact."""
    return jnp.clip(_exponent(variance) >> 2 << 1, -104, 104)


def _exponent(x: Array) -> Array:
    return (lax.bitcast_convert_type(x, np.int64) >> 52 & 0x7FF) - 1023


def _power_of_two(exponent: Array) -> Array:
    return lax.bitcast_convert_type((exponent + 1023) << 52, np.float64)


def _floats(*parts: Array) -> Parts:
    return tuple(part.astype(np.float32) for part in parts)
