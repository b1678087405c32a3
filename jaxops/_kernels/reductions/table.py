"""The reductions by name. A new one is a plain form, and a line here."""

import functools
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxops._kernels.core.dtypes import float_dtype, mean_dtype, real_dtype, sum_dtype
from jaxops._kernels.core.indexing import with_rank
from jaxops._kernels.core.monoids import Op
from jaxops._kernels.groups.extremes import Extreme
from jaxops._kernels.groups.groups import Groups
from jaxops._kernels.reductions import logsumexp, means, norms, products, quantiles, variances
from jaxops._kernels.routines.derivatives import Inputs
from jaxops._kernels.routines.dispatch import kernel
from jaxops._plan.plans import Plan
from jaxops._plan.windows import WindowPlan

REQUIRED: Any = ...
Form: TypeAlias = Callable[..., Any]


class Reduction(NamedTuple):
    form: Form  # (groups, x, **options) -> a result for each group
    options: Mapping[str, Any] = {}  # with their defaults, beside `mask`, `empty` and `min_count`
    dtype: Callable[[np.dtype], np.dtype] = mean_dtype  # of the result, given that of the input
    empty: Callable[[np.dtype], Any] = Op.SUM.identity
    gives_empty: bool = False  # the form itself gives that for a group with no element
    takes_complex: bool = False


def plain(form: Form, merged: Form | None = None) -> Form:
    """A form for any groups, from one that is written for floats in a partition.

    Windows that overlap are copied out, which is right but costs memory. `merged` is an optional
    form that takes those as they are.
    """

    def of_any(options: dict[str, Any], groups: Groups, x: Array) -> Array:
        def apply(form: Form, groups: Groups, x: Array) -> Array:
            return form(groups, groups.cleared(x.astype(float_dtype(x.dtype))), **options)

        if merged and isinstance(groups.plan, WindowPlan) and groups.plan.overlaps:
            return apply(merged, groups, x)
        return groups.as_partition(functools.partial(apply, form), x)

    return lambda groups, x, **options: groups.steadily(functools.partial(of_any, options), x)


def _total(groups: Groups, x: Array) -> Array:
    return groups.sum(x.astype(sum_dtype(x.dtype)))


def _extreme(op: Op) -> Reduction:
    def form(groups: Groups, x: Array, *, return_indices: bool) -> Any:
        extreme = Extreme(op).with_indices if return_indices else Extreme(op)
        return extreme(groups.plan, Inputs(x, groups.mask))

    return Reduction(form, {"return_indices": False}, np.dtype, op.identity, gives_empty=True)


_arithmetic = functools.partial(Reduction, gives_empty=True, takes_complex=True)
_SPREAD = {"weights": None, "ddof": 0}

REDUCTIONS = {
    "sum": _arithmetic(_total, {}, sum_dtype),
    "prod": _arithmetic(products.product, {}, sum_dtype, Op.PROD.identity),
    "mean": _arithmetic(means.mean, {"weights": None, "count_include_pad": False}),
    "max": _extreme(Op.MAX),
    "min": _extreme(Op.MIN),
    "var": _arithmetic(variances.variance, _SPREAD, real_dtype),
    "std": _arithmetic(functools.partial(variances.variance, root=True), _SPREAD, real_dtype),
    "lp": _arithmetic(norms.lp, {"p": 2}, real_dtype),
    "gem": Reduction(norms.gem, {"p": 3, "eps": 1e-6}, gives_empty=True),
    "logsumexp": Reduction(
        plain(logsumexp.plain, logsumexp.merged), empty=Op.MAX.identity, gives_empty=True
    ),
    "median": Reduction(functools.partial(quantiles.quantile, q=0.5)),
    "quantile": Reduction(quantiles.quantile, {"q": REQUIRED}),
}


@kernel
def cell(
    plan: Plan,
    x: Array,
    mask: Array | None,
    weights: Array | None,
    empty: Array | None,
    traced: dict[str, Any],
    *,
    name: str,
    min_count: int,
    static: tuple[tuple[str, Any], ...],
) -> Any:
    """One reduction over one kind of group. Its own options are `traced` or `static`."""
    reduction = REDUCTIONS[name]
    dtype = reduction.dtype(x.dtype)
    weights = None if weights is None else with_rank(weights, x.ndim)
    groups = Groups(plan, mask, weights, reduction.empty(dtype) if empty is None else empty)
    needs_counts = min_count > 1 or empty is not None or not reduction.gives_empty
    live = groups.count() >= min_count if needs_counts else None
    if min_count > 1:
        x = groups.cleared(x, live)
    results = reduction.form(groups, x, **traced, **dict(static))
    y, *indices = (jnp.broadcast_to(y, plan.pooled_shape) for y in jax.tree.leaves(results))
    y = y.astype(dtype)
    if live is not None:
        y = jnp.where(live, y, groups.empty)
        indices = [jnp.where(live, at, np.int32(-1)) for at in indices]
    return (y, *indices) if indices else y
