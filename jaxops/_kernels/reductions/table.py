"""The reductions by name, and the one kernel that runs any reduction over any groups."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxops._kernels.core.indexing import surrounded, with_rank
from jaxops._kernels.groups import filtering
from jaxops._kernels.groups.grouping import Grouping
from jaxops._kernels.methods.base import GroupPlan
from jaxops._kernels.reductions import (
    ends,
    extremes,
    logsumexp,
    modes,
    norms,
    products,
    quantiles,
    sums,
    variances,
)
from jaxops._kernels.reductions.record import Reduction
from jaxops._kernels.routines.dispatch import kernel
from jaxops._plan.filters import FilterPlan
from jaxops._plan.windows import WindowPlan

REDUCTIONS: dict[str, Reduction] = {
    "sum": sums.SUM,
    "prod": products.PRODUCT,
    "mean": sums.MEAN,
    "max": extremes.MAX,
    "min": extremes.MIN,
    "var": variances.VARIANCE,
    "std": variances.DEVIATION,
    "lp": norms.LP,
    "gem": norms.GEM,
    "logsumexp": logsumexp.LOGSUMEXP,
    "median": quantiles.MEDIAN,
    "quantile": quantiles.QUANTILE,
    "first": ends.FIRST,
    "last": ends.LAST,
    "mode": modes.MODE,
}


@kernel
def cell(
    plan: GroupPlan,
    x: Any,
    mask: Array | None,
    weights: Array | None,
    tap_weights: Array | None,
    empty: Any,
    traced: dict[str, Any],
    *,
    reduction: Reduction,
    min_count: int,
    static: tuple[tuple[str, Any], ...],
) -> Any:
    """One reduction over one kind of group. Its own options are `traced` or `static`.

    A reduction with no dtype of its own is given a list for `empty`, with an entry for each result.
    """
    options, given = traced | dict(static), plan
    weights = None if weights is None else with_rank(weights, len(plan.shape))
    if isinstance(plan, FilterPlan):
        plan, (x, mask, weights) = filtering.with_copied_padding(plan, (x, mask, weights))
        plan = plan.pool if plan.footprint is None and tap_weights is None else plan
    plan, margins = _without_idle_windows(plan)
    needs_counts = min_count > 1 or empty is not None or not reduction.gives_empty
    if empty is None and reduction.dtype:
        arrays = jax.tree.leaves((x, weights, tap_weights))
        empty = reduction.empty(reduction.dtype(*(a.dtype for a in arrays)))
        needs_counts |= jnp.issubdtype(x.dtype, jnp.floating) and x.dtype.itemsize == 1  # no inf
    groups = Grouping(plan, mask, weights, empty, min_count, tap_weights)
    live = groups.count() >= np.float32(min_count) if needs_counts else None
    if min_count > 1 and reduction.dtype:
        x = groups.zero_unused(x, live, lazily=not jax.tree.leaves((weights, tap_weights, traced)))
    results, tree = jax.tree.flatten(reduction.form(groups, x, **options))
    blanks = empty if isinstance(empty, list) else [empty] * len(results)
    if options.get("return_indices"):
        blanks[-1] = np.int32(-1)
        if isinstance(given, FilterPlan) and given.mode:
            results[-1] = filtering.source_indices(given, results[-1])

    def finished(y: Array, blank: Array) -> Array:
        y = jnp.broadcast_to(y, plan.pooled_shape).astype(blank.dtype)
        y = y if live is None or reduction.checks_counts else jnp.where(live, y, blank)
        return surrounded(y, blank, margins) if margins else y

    return jax.tree.unflatten(tree, map(finished, results, blanks))


def _without_idle_windows(plan: GroupPlan) -> tuple[GroupPlan, dict[int, tuple[int, int]]]:
    """Windows of padding alone are empty, and would cost memory to copy out."""
    if isinstance(plan, FilterPlan):
        pool, margins = plan.pool.without_idle_windows()
        return plan._replace(pool=pool), margins
    return plan.without_idle_windows() if isinstance(plan, WindowPlan) else (plan, {})
