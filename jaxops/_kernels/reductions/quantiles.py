"""Quantiles, of which the median is one."""

import dataclasses
import functools
from collections.abc import Mapping
from typing import Any, cast, get_args

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxops._kernels.core.dtypes import float_dtype, mean_dtype
from jaxops._kernels.core.indexing import multiply_divide
from jaxops._kernels.core.monoids import NOWHERE, Op
from jaxops._kernels.core.ranks import Interpolation, Level, Quantile
from jaxops._kernels.core.scaled import power_of_two_near
from jaxops._kernels.core.settings import is_portable
from jaxops._kernels.core.targets import Target
from jaxops._kernels.groups.grouping import Grouping
from jaxops._kernels.groups.order import Quantiles
from jaxops._kernels.groups.partitions import Partition
from jaxops._kernels.reductions.record import REQUIRED, WEIGHTS, Option, direct, frequencies
from jaxops._plan import arguments
from jaxops._plan.errors import BadValue
from jaxops._plan.sizes import MAX_SIZE

# Weights are counted in units of which a group has about 2 to this power, so that sums fit int32.
UNIT_BITS = 28


def _quantile(groups: Grouping, x: Array, *, q: Any, method: Interpolation) -> Any:
    """`q` is a number, a tuple of them, or a traced `Level` that stands for one of very many."""
    level = q if isinstance(q, Level) else None

    def of(groups: Any, x: Array) -> Any:
        quantiles = tuple(Quantile(one, method, groups.plan.most) for one in levels)
        if 0 in x.shape:
            return [groups.sum(x)] * len(levels)
        if groups.weights is not None:
            return _weighted(groups, x, [quantile.at(level) for quantile in quantiles])
        return Quantiles(quantiles)(groups.plan, x, groups.mask, groups.count(np.int32), level)[0]

    qs, dtype = q if isinstance(q, tuple) else (q,), groups.empty.dtype
    levels = list(map(Level.of, qs)) if level is None else [None]
    if not jnp.issubdtype(dtype, jnp.floating) and dtype.itemsize < 4:
        dtype = mean_dtype(dtype)  # which holds them exactly, and has the faster selections
    x = x.astype(dtype)
    if groups.weights is not None:
        floats = np.promote_types(*map(float_dtype, (x.dtype, groups.weights.dtype)))
        groups = dataclasses.replace(
            groups, weights=frequencies(lax.stop_gradient(groups.weights), floats)
        )
    selects_in_place = groups.selects and groups.weights is None and not is_portable()
    results = of(groups, x) if selects_in_place else groups.as_partition(of, x)
    return list(results) if isinstance(q, tuple) else results[0]


def _weighted(groups: Partition, x: Array, quantiles: list[Quantile]) -> list[Array]:
    """The first sorted element at which the weights so far reach a fraction `q` of them all.

    Sums of floats would round across that fraction. So each weight becomes a whole number of coarse
    units, and what is left of it a whole number of fine ones, and those add up exactly.
    """
    rows, values, origins = groups.in_order(x)
    weights, at, most = (
        Op.SUM.masked(cast(Array, rows.weights), rows.mask),
        rows.positions(),
        groups.plan.most,
    )
    heaviest = jnp.maximum(rows.max(weights), 0)
    # 0, or NaN beside a weight that is NaN or infinite, with no constant for `debug_nans` to see.
    spoilt = rows.sum(0 * weights)
    coarse, _, rest = _in_units(
        rows, weights / rows.expand(_power_near(heaviest)).clip(jnp.finfo(weights.dtype).tiny)
    )
    fine, fine_unit, rest = _in_units(rows, rest)
    fine += ((rest > 0) | ((weights > 0) & (coarse + fine == 0))).astype(np.int32)
    first_nan = rows.min(jnp.where(values != values, at, NOWHERE))

    def one(quantile: Quantile) -> Array:
        numerator, denominator, _ = quantile.level
        largest = denominator if quantile.is_known else MAX_SIZE

        def target(counts: Array) -> tuple[Array, Array]:
            """The fraction `q` of their total, as a whole number and a rest."""
            whole, part = divmod(rows.sum(counts), jnp.int32(denominator))
            more, rest = multiply_divide(part, numerator, denominator, largest)
            return whole * numerator + more, rest.astype(weights.dtype) / jnp.asarray(
                denominator, weights.dtype
            )

        def refine(known: tuple[Array, Array], _: Array) -> tuple[Array, Array]:
            lower, step = known
            is_before = at < rows.expand(lower + step)
            before = [rows.sum(Op.SUM.masked(counts, is_before)) for counts in (coarse, fine)]
            excess = [
                (b - whole).astype(part.dtype) - part
                for b, (whole, part) in zip(before, targets, strict=True)
            ]
            is_enough = (excess[0] + excess[1] * fine_unit >= 0) & (before[0] + before[1] > 0)
            return jnp.where(is_enough, lower, lower + step), step // 2

        targets, bits = [target(coarse), target(fine)], most.bit_length()
        start = jnp.zeros_like(heaviest, np.int32), jnp.int32(1 << bits - 1)
        found, _ = Target.current().repeat(refine, start, bits)
        found = jnp.where(first_nan < most, first_nan, found)
        return groups.at(rows.at(found, origins).reshape(groups.plan.pooled_shape), x)

    shape = groups.plan.pooled_shape
    is_empty, spoilt = (
        jnp.broadcast_to(a, rows.plan.pooled_shape).reshape(shape) for a in (heaviest == 0, spoilt)
    )
    ys = list(map(one, quantiles))
    if jnp.issubdtype(groups.empty.dtype, jnp.floating):
        ys = [y + spoilt.astype(y.dtype) for y in ys]
    else:  # an integer cannot be NaN
        is_empty |= spoilt != 0
    return [jnp.where(is_empty, groups.empty.astype(y.dtype), y) for y in ys]


def _power_near(size: Array) -> Array:
    return jnp.where(size == 0, 1, power_of_two_near(size))


def _in_units(rows: Partition, weights: Array) -> tuple[Array, Array, Array]:
    """Whole numbers of units, the size of a unit, and the fraction of one that is left of each."""
    scale = _power_near(rows.sum(weights))
    own = rows.expand(scale)
    units = weights / jnp.where(own == 0, 1, own) * 2.0**UNIT_BITS
    units = jnp.where(jnp.isfinite(units), units, 0)
    return jnp.floor(units).astype(np.int32), scale * 2.0**-UNIT_BITS, units - jnp.floor(units)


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
_record = functools.partial(
    direct,
    check=_check,
    picks=lambda options: not Quantile(None, options["method"], 0).blends,
    weights_are_frequencies=True,
    has_running_form=False,
)
MEDIAN = _record(functools.partial(_quantile, q=0.5), _OPTIONS)
QUANTILE = _record(
    _quantile,
    {"q": Option(REQUIRED, arguments.fractions), **_OPTIONS},
    stacked=lambda options: len(q) if isinstance(q := options["q"], tuple) else None,
    for_each_result=lambda options: {"q": Level.of_each(options["q"])},
)
