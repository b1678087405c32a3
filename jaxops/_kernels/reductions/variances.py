"""Variances and standard deviations of one array, and covariances and correlations of two."""

import dataclasses
import functools
import math
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import DTypeLike

from jaxops._kernels.core.dtypes import mean_dtype, real_dtype, wide_dtype
from jaxops._kernels.groups.fold import fold
from jaxops._kernels.groups.grouping import Grouping
from jaxops._kernels.reductions.record import WEIGHTS, Option, arithmetic, frequencies
from jaxops._kernels.statistics.moments import SecondMoment
from jaxops._kernels.statistics.norms import Hypotenuse
from jaxops._plan import arguments

# A sum of weights is taken to be off by at most this many roundings.
MOST_ROUNDINGS = 256


def _pair_dtype(a: DTypeLike, b: DTypeLike, *weights: DTypeLike) -> np.dtype:
    a, b = mean_dtype(a), mean_dtype(b)
    return a if a == b else np.promote_types(wide_dtype(a), wide_dtype(b))


def _second_moment(name: Any, groups: Grouping, x: Any, *, ddof: int = 0) -> Array:
    series = x if isinstance(x, tuple) else (x,)
    if jnp.iscomplexobj(series[0]):
        return _of_complex(name, groups, x, ddof)
    dtype = _pair_dtype(series[0].dtype, series[-1].dtype)
    floats, given = (
        wide_dtype(dtype),
        [w for w in (groups.weights, groups.tap_weights) if w is not None],
    )

    def as_series(a: Array) -> Array:
        if a.dtype == bool:
            return a.astype(np.uint8)
        needs_more_digits = jnp.issubdtype(a.dtype, jnp.floating) and wide_dtype(a.dtype) != floats
        return a.astype(floats) if needs_more_digits else a

    statistic = SecondMoment(
        name,
        dtype,
        ddof,
        has_weights=bool(given),
        decays=groups.decay is not None,
        tolerance=max((_rounding_of_a_total(w.dtype, floats, groups) for w in given), default=0),
        is_scaled=name != "var"
        or not groups.merges
        or groups.is_partition
        or groups.has_large_tiles,
    )
    groups = dataclasses.replace(
        groups,
        weights=frequencies(groups.weights, floats),
        tap_weights=frequencies(groups.tap_weights, floats),
    )
    return fold(statistic, groups, tuple(map(as_series, series)))


def _rounding_of_a_total(given: np.dtype, floats: np.dtype, groups: Grouping) -> float:
    """Ten weights of 0.1 are meant to total 1. This is how far off they may be, as a fraction."""
    if not jnp.issubdtype(given, jnp.floating):
        return 0.0
    of_the_sum = max(jnp.finfo(d).eps for d in (wide_dtype(given), floats))
    return max(
        float(jnp.finfo(given).eps), float(of_the_sum) * min(groups.plan.most, MOST_ROUNDINGS)
    )


def _of_complex(name: str, groups: Grouping, x: Array, ddof: int) -> Array:
    """The variances of the two parts add up. No variance is -1, so that marks an empty group."""
    marked = dataclasses.replace(groups, empty=np.array(-1, x.real.dtype))
    real, imaginary = (_second_moment(name, marked, part, ddof=ddof) for part in (x.real, x.imag))
    y = real + imaginary if name == "var" else Hypotenuse().merge([(real,), (imaginary,)])[0]
    return jnp.where(real < 0, groups.empty, y)


def _record(name: str, dtype: Any, **more: Any) -> Any:
    options = {"weights": WEIGHTS}
    if name != "corr":
        options["ddof"] = Option(0, functools.partial(arguments.integer, least=0))
    return arithmetic(
        functools.partial(_second_moment, name),
        options,
        dtype,
        takes_tap_weights=True,
        takes_decay="not negative",
        weights_are_frequencies=True,
        applies_empty=lambda groups: True,
        **more,
    )


VARIANCE, DEVIATION = _record("var", real_dtype), _record("std", real_dtype)
_of_a_pair = functools.partial(_record, dtype=_pair_dtype, takes_pair=True, takes_complex=False)
COVARIANCE = _of_a_pair("cov")
CORRELATION = _of_a_pair("corr", empty=lambda dtype: np.array(math.nan, dtype))
