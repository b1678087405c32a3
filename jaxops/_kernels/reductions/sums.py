"""Sums, means and products."""

import dataclasses
from collections.abc import Mapping
from typing import Any, cast

import jax
import jax.numpy as jnp
from jax import Array

from jaxops._kernels.core.dtypes import mean_dtype, real_dtype, sum_dtype, wide_dtype
from jaxops._kernels.core.monoids import Op
from jaxops._kernels.core.settings import is_portable
from jaxops._kernels.groups.filters import FilterGroups
from jaxops._kernels.groups.fold import fold
from jaxops._kernels.groups.grouping import Grouping
from jaxops._kernels.reductions.record import WEIGHTS, Option, arithmetic
from jaxops._kernels.statistics.means import Mean
from jaxops._kernels.statistics.products import FAR, PlainProduct, Product
from jaxops._plan import arguments
from jaxops._plan.errors import BadValue


def _sum(groups: Grouping, x: Array) -> Array:
    factors = jax.tree.leaves((groups.weights, groups.tap_weights, groups.decay))
    if not factors:
        return groups.sum(x.astype(sum_dtype(x.dtype)))
    # The result has the dtype of `empty`, which a decay that is a Python number has not widened.
    dtype = wide_dtype(groups.empty.dtype)
    if groups.weights is None:
        add = groups.sum if groups.tap_weights is None else cast(FilterGroups, groups).tap_sum
        return add(x.astype(dtype))
    x, weights = (groups.zero_unused(a.astype(dtype)) for a in (x, groups.weights))
    if groups.tap_weights is None:
        return groups.dot(x, weights)
    return cast(FilterGroups, groups).tap_sum(x * weights)


def _folds_mean(groups: Grouping) -> bool:
    """Whether the divisor is merged along with the sum. Otherwise it is a count, found apart."""
    return groups.weights is not None or groups.is_running


def _mean(groups: Grouping, x: Array, *, count_include_pad: bool = False) -> Array:
    x = x.astype(mean_dtype(x.dtype))
    real = wide_dtype(real_dtype(x.dtype))
    if not _folds_mean(groups):
        return groups.mean(x, real, counts_padding=count_include_pad)
    if groups.weights is not None:
        groups = dataclasses.replace(groups, weights=groups.weights.astype(real))
    return fold(Mean(groups.weights is not None, groups.decay is not None), groups, x)


def _check_mean(options: Mapping[str, Any]) -> None:
    if options.get("weights") is not None and options.get("count_include_pad"):
        raise BadValue(
            "weights has no entry for the padding that count_include_pad=True counts; "
            "leave one of them out"
        )


def _product(groups: Grouping, x: Array) -> Array:
    x = x.astype(sum_dtype(x.dtype))
    # `Product` reads the bits of floats, which a portable program may not do.
    if is_portable() or not jnp.issubdtype(x.dtype, jnp.inexact):
        return fold(PlainProduct(), groups.without_empty(), x)
    info = jnp.finfo(wide_dtype(x.dtype))
    may_wrap = info.bits == 32 and groups.plan.most * info.maxexp >= FAR
    return fold(Product(may_wrap), groups.without_empty(), x)


SUM = arithmetic(
    _sum, {"weights": WEIGHTS}, sum_dtype, takes_tap_weights=True, takes_decay="any", at_once="sum"
)
MEAN = arithmetic(
    _mean,
    {"weights": WEIGHTS, "count_include_pad": Option(False, arguments.flag, needs_windows=True)},
    check=_check_mean,
    applies_empty=_folds_mean,
    takes_tap_weights=True,
    takes_decay="not negative",
    at_once="mean",
)
PRODUCT = arithmetic(_product, dtype=sum_dtype, empty=Op.PROD.identity)
