"""The reductions by name, and the one function that runs any reduction over any groups."""

import functools
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxops._kernels.core import thresholds
from jaxops._kernels.core.decays import Decay
from jaxops._kernels.core.indexing import with_rank
from jaxops._kernels.core.settings import is_portable
from jaxops._kernels.groups.at_once import at_once
from jaxops._kernels.groups.kinds import grouping_of
from jaxops._kernels.methods.base import GroupPlan
from jaxops._kernels.reductions import (
    ends,
    extremes,
    modes,
    norms,
    quantiles,
    sums,
    variances,
)
from jaxops._kernels.reductions.record import Reduction
from jaxops._kernels.routines.dispatch import jitted, op_program
from jaxops._plan.sizes import ceil_div

REDUCTIONS: dict[str, Reduction] = {
    "sum": sums.SUM,
    "prod": sums.PRODUCT,
    "mean": sums.MEAN,
    "max": extremes.MAX,
    "min": extremes.MIN,
    "var": variances.VARIANCE,
    "std": variances.DEVIATION,
    "cov": variances.COVARIANCE,
    "corr": variances.CORRELATION,
    "lp": norms.LP,
    "gem": norms.GEM,
    "logsumexp": norms.LOGSUMEXP,
    "median": quantiles.MEDIAN,
    "quantile": quantiles.QUANTILE,
    "first": ends.FIRST,
    "last": ends.LAST,
    "mode": modes.MODE,
}


@op_program
def cell(
    plan: GroupPlan,
    x: Any,
    mask: Array | None,
    weights: Array | None,
    tap_weights: Array | None,
    decay: Decay | None,
    empty: Any,
    traced: dict[str, Any],
    *,
    reduction: Reduction,
    dtype: np.dtype | None,
    min_count: int,
    static: tuple[tuple[str, Any], ...],
) -> Any:
    """One reduction over one kind of group. Its own options are `traced` or `static`.

    A function of the user's has no `dtype`. Its `empty` is a list, with an entry for each result.
    """
    options = traced | dict(static)
    weights = None if weights is None else with_rank(weights, len(plan.shape))
    needs_counts = min_count > 1 or empty is not None or not reduction.gives_default_empty
    if empty is None and dtype is not None:
        empty = reduction.empty(dtype)
        needs_counts |= jnp.issubdtype(dtype, jnp.floating) and dtype.itemsize == 1  # it has no inf
    groups = grouping_of(plan, mask, weights, empty, min_count, tap_weights, decay)
    groups, x, restored = groups.prepared(x)
    live = groups.count() >= np.float32(min_count) if needs_counts else None
    # Our own derivatives ignore a group that is empty. JAX's would multiply its NaN by 0, and JAX
    # differentiates a portable program, and what a form does with its weights and its options.
    meets_jax = is_portable() or jax.tree.leaves((weights, tap_weights, traced))
    if min_count > 1 and dtype is not None and meets_jax:
        x = jax.tree.map(lambda a: groups.zero_unused(a, live), x)

    def filled(y: Array, blank: Array) -> Array:
        y = jnp.broadcast_to(y, groups.plan.pooled_shape).astype(blank.dtype)
        return y if live is None or reduction.applies_empty(groups) else jnp.where(live, y, blank)

    form, name = functools.partial(reduction.form, groups, **options), reduction.at_once
    if name and not meets_jax and not any(options.values()) and groups.may_count_at_once(name):
        blank = jnp.asarray(empty)
        y = at_once(
            name, lambda x: filled(form(x), blank), groups.plan, x, groups.mask, min_count, blank
        )
        return restored(y, empty, False)
    results, tree = jax.tree.flatten(form(x))
    blanks = empty if isinstance(empty, list) else [empty] * len(results)
    are_indices = [False] * len(results)
    if options.get("return_indices"):
        blanks[-1], are_indices[-1] = np.int32(-1), True

    return jax.tree.unflatten(
        tree, map(restored, map(filled, results, blanks), blanks, are_indices)
    )


@jitted
def cell_in_turns(
    each: dict[str, Any], arrays: tuple[Any, ...], traced: dict[str, Any], *, options: Any
) -> Array:
    """`cell` for very many results, as a loop that takes a few in each turn."""

    def one(own: dict[str, Any]) -> Array:
        given: Any = *arrays, traced | own
        return cell(*given, **dict(options))[0]

    # `lax.map` can make such batches itself, but would compile the last one apart.
    count = len(jax.tree.leaves(each)[0])
    turns = ceil_div(count, thresholds.MAX_RESULTS_AT_ONCE)
    batches = jax.tree.map(lambda a: jnp.resize(a, (turns, ceil_div(count, turns))), each)
    return jax.lax.collapse(jax.lax.map(jax.vmap(one), batches), 0, 2)[:count]
