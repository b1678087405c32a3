"""Variances over any kind of group.

Elements are measured from an *anchor*, which is an element of their own group. Differences of
nearby floats are exact, so a large mean costs nothing, and a constant group gives exactly 0.
"""

import dataclasses
from typing import cast

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxops._kernels.core.arithmetic import off_zero
from jaxops._kernels.core.dtypes import difference, float_dtype, real_dtype
from jaxops._kernels.core.monoids import added
from jaxops._kernels.core.settings import is_portable
from jaxops._kernels.core.thresholds import BUCKET_LENGTH
from jaxops._kernels.groups.groups import Groups
from jaxops._kernels.methods.segments import has_buckets
from jaxops._kernels.reductions import moments
from jaxops._kernels.reductions.means import shares_of
from jaxops._kernels.routines.barriers import stored
from jaxops._kernels.routines.derivatives import Inputs
from jaxops._plan.segments import SegmentPlan
from jaxops._plan.windows import WindowPlan


def variance(groups: Groups, x: Array, *, ddof: int, root: bool = False) -> Array:
    dtype, real = real_dtype(x.dtype), real_dtype(float_dtype(x.dtype))
    if groups.weights is None:
        total = groups.count(real)
    else:
        groups = dataclasses.replace(
            groups, weights=groups.cleared(stored(groups.weights).astype(real))
        )
        total = groups.sum(cast(Array, groups.weights))
    enough = ~(total <= ddof)  # which lets a NaN weight through to the result
    components = (x.real, x.imag) if jnp.iscomplexobj(x) else (x,)
    y = jnp.where(enough, added(_biased(groups, part, enough, ddof) for part in components), 0)
    if ddof:
        y *= total / jnp.where(enough, total - ddof, 1)
    y = (off_zero(jnp.sqrt, y) if root else y).astype(dtype)
    return jnp.where(enough, y, groups.empty)


def _biased(groups: Groups, x: Array, enough: Array, ddof: int) -> Array:
    is_weighted, has_windows = groups.weights is not None, isinstance(groups.plan, WindowPlan)
    if has_windows and not is_weighted:
        x = groups.cleared(x, enough) if ddof > 1 or is_portable() else x
        return moments.WindowVariance()(groups.plan, Inputs(x, groups.mask))
    x = groups.cleared(stored(x), enough if ddof or is_weighted else None)
    if has_windows and groups.plan.overlaps:
        return moments.weighted_variance(groups, x)
    return groups.as_partition(_plain, x)


def _plain(groups: Groups, x: Array) -> Array:
    """Where each element has one group, it can look up that group's mean."""
    if x.dtype == bool:
        x = x.astype(np.uint8)
    dtype, weights = float_dtype(x.dtype), groups.weights
    if weights is None:
        shares = 1 / jnp.maximum(groups.count(dtype), 1)
        shares, total = groups.lookup(shares), jnp.ones((), dtype)
    else:
        scale = lax.stop_gradient(groups.sum(weights))
        shares = shares_of(groups, weights, scale)
        total = jnp.where(scale == 0, 1, groups.sum(shares))
    away = difference(x, groups.lookup(_anchor(groups, x, shares)))
    away -= groups.lookup(groups.sum(shares * away) / total)
    return groups.sum(away * shares * away) / total


def _anchor(groups: Groups, x: Array, shares: Array) -> Array:
    sample = groups.sample(x)
    if not isinstance(groups.plan, SegmentPlan):
        return sample
    # A scatter adds one by one, and would drift far from an outlier. So the sample stays only if
    # it is as near to the plain mean as that can be trusted.
    dtype = float_dtype(x.dtype)
    mean = lax.stop_gradient(groups.sum(shares * x.astype(dtype)))
    terms = groups.count(dtype)
    terms = jnp.minimum(terms, BUCKET_LENGTH) if has_buckets(groups.plan) else terms
    is_far = abs(sample.astype(dtype) - mean) > (terms + 8) * jnp.finfo(dtype).eps * abs(mean)
    return stored(jnp.where(is_far, mean.astype(x.dtype), sample))
