"""Quantiles, of which the median is one."""

import dataclasses
import functools
from collections.abc import Mapping
from typing import Any, cast, get_args

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxops._kernels.core.dtypes import float_dtype, mean_dtype
from jaxops._kernels.core.indexing import repeat
from jaxops._kernels.core.monoids import Op
from jaxops._kernels.core.ranks import Interpolation, Quantile
from jaxops._kernels.core.scaled import power_of_two_near
from jaxops._kernels.core.settings import is_portable
from jaxops._kernels.groups.grouping import Grouping
from jaxops._kernels.groups.order import Quantiles
from jaxops._kernels.groups.sorting import in_order
from jaxops._kernels.reductions.record import REQUIRED, WEIGHTS, Option, direct
from jaxops._plan import arguments
from jaxops._plan.errors import BadValue
from jaxops._plan.filters import FilterPlan


def _quantile(groups: Grouping, x: Array, *, q: Any, method: Interpolation) -> Any:
    def of(groups: Grouping, x: Array) -> Any:
        quantiles = tuple(Quantile(one, method, groups.most) for one in qs)
        if 0 in x.shape:
            return [groups.sum(x)] * len(qs)
        if groups.weights is not None:
            return [_weighted(groups, x, quantile) for quantile in quantiles]
        return Quantiles(quantiles)(groups.plan, x, groups.mask, groups.count(np.int32))[0]

    qs, x = q if isinstance(q, tuple) else (q,), x.astype(mean_dtype(x.dtype))
    has_windows = groups.has_windows or isinstance(groups.plan, FilterPlan)
    selects_in_place = has_windows and groups.weights is None and not is_portable()
    results = of(groups, x) if selects_in_place else groups.as_partition(of, x)
    return list(results) if isinstance(q, tuple) else results[0]


def _weighted(groups: Grouping, x: Array, quantile: Quantile) -> Array:
    """The first sorted element at which the weights so far reach a fraction `q` of them all."""
    given = cast(Array, groups.weights)
    weights = lax.stop_gradient(given).astype(
        np.promote_types(*map(float_dtype, (x.dtype, given.dtype)))
    )
    rows, values, origins = in_order(dataclasses.replace(groups, weights=weights), x)
    weights, at, bits = cast(Array, rows.weights), rows.positions(), quantile.most.bit_length()
    total = rows.sum(weights)
    scale = jnp.where(total == 0, 1, power_of_two_near(total))
    numerator, denominator = map(float, quantile.fraction.as_integer_ratio())

    def refine(known: tuple[Array, Array], _: Array) -> tuple[Array, Array]:
        lower, step = known
        before = rows.sum(Op.SUM.masked(weights, at < rows.expand(lower + step))) / scale
        # As products, whole weights compare exactly.
        is_enough = (before * denominator >= total / scale * numerator) & (before > 0)
        return jnp.where(is_enough, lower, lower + step), step // 2

    start = jnp.zeros_like(total, np.int32), jnp.int32(1 << bits - 1)
    first_nan = rows.min(jnp.where(values != values, at, np.iinfo(np.int32).max))
    found = jnp.where(first_nan < quantile.most, first_nan, repeat(refine, start, bits)[0])
    origin, total = (a.reshape(groups.plan.pooled_shape) for a in (rows.at(found, origins), total))
    y = groups.at(origin, x) + Op.SUM.masked(total, total != total).astype(x.dtype)
    return jnp.where(total == 0, groups.empty, y)


def _check(options: Mapping[str, Any]) -> None:
    if options.get("weights") is not None and options["method"] != "inverted_cdf":
        raise BadValue(
            f"weights has no meaning with method={options['method']!r}; "
            "pass method='inverted_cdf', the only one that NumPy weighs"
        )


_OPTIONS = {
    "method": Option("linear", functools.partial(arguments.choice, names=get_args(Interpolation))),
    "weights": WEIGHTS,
}
MEDIAN = direct(functools.partial(_quantile, q=0.5), _OPTIONS, check=_check)
QUANTILE = direct(
    _quantile,
    {"q": Option(REQUIRED, arguments.fractions), **_OPTIONS},
    check=_check,
    stacked=lambda options: len(q) if isinstance(q := options["q"], tuple) else None,
)
