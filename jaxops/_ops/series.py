"""Running statistics, and the two functions with an analyst's defaults for series with gaps."""

import functools
import math
from collections.abc import Callable
from typing import Any, Unpack

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from jaxops._kernels.core.dtypes import mean_dtype
from jaxops._kernels.routines.dispatch import jitted
from jaxops._kernels.routines.onnx import is_wanted, not_taught
from jaxops._ops import cells
from jaxops._ops.checks import decays, host, operands
from jaxops._ops.checks.operands import Numbers
from jaxops._ops.keywords import (
    EwmOptions,
    OwnOptions,
    Reducing,
    RollingOptions,
    taking_any_reduction,
)
from jaxops._ops.windows import over_windows
from jaxops._plan import arguments
from jaxops._plan.errors import BadType
from jaxops._plan.prefixes import PrefixPlan, prefix_plan, series_axis
from jaxops._plan.sizes import Shape
from jaxops._plan.windows import Geometry


@taking_any_reduction
def cumulative(
    x: Any,
    reduction: str,
    axis: int | None = None,
    *,
    resets: ArrayLike | None = None,
    reverse: bool = False,
    decay: Numbers | None = None,
    **options: Unpack[OwnOptions],
) -> Array:
    """A running reduction: output `i` reduces the elements up to and including `i`.

    The reduction and its options are those of `pool`, but for medians, quantiles, modes and
    functions of your own. An output never depends on a later element, in values or in derivatives.

    Args:
        axis: The axis to run along. It may be left out only at rank 1.
        resets: Shaped like a mask. Where it is true, that element starts afresh, whether or not it
            is masked. Nothing crosses a reset, not even NaN.
        reverse: Travel from the end. Resets and decay then act in that direction, while ties,
            `"first"`, `"last"` and indices still go by position.
        decay: For a sum, a mean, a variance, a std, a covariance or a correlation. On arriving at
            element `i`, the weight of all earlier ones is multiplied by `decay[i]`. It is a number,
            or has the rank of `x` and broadcasts. It may be traced, and so learned.

    Returns:
        An array of the shape of `x`.

    Examples:
        >>> rewards, done = jnp.array([1.0, 2.0, 4.0, 8.0]), jnp.array([False, True, False, True])
        >>> jaxops.cumulative(rewards, "sum", decay=0.5, resets=done, reverse=True).tolist()
        [2.0, 2.0, 8.0, 8.0]
    """

    def groups_for(shape: Shape) -> cells.Grouped:
        plan = prefix_plan(shape, axis, reverse)
        plan = plan.with_resets(operands.resets(resets, plan))
        if decay is None:
            return cells.Grouped(plan)
        return cells.Grouped(
            plan, decay=decays.given(decay, shape, cells.takes_any_decay(reduction))
        )

    _check_runs(reduction, decays=decay is not None)
    return cells.apply(x, reduction, groups_for, options)


@taking_any_reduction
def rolling(
    x: Any,
    reduction: Reducing,
    window: int,
    axis: int | None = None,
    *,
    center: bool = False,
    min_count: int | None = None,
    mask: ArrayLike | None = None,
    empty: ArrayLike = math.nan,
    **options: Unpack[RollingOptions],
) -> Array:
    """Any reduction over a window that rolls along a series with gaps, as in pandas.

    A NaN in `x`, or in any of its arrays, is a gap. Unlike in pandas, infinity takes part and
    `ddof` defaults to 0. The reduction and its options are those of `pool`.

    Args:
        window: The number of elements in a window, which ends at the element that it is for.
        axis: The axis to roll along. It may be left out only at rank 1.
        center: Put each window around its element, with the odd element first.
        min_count: A window that keeps fewer elements is empty. It defaults to `window`.
        mask: Nonzero where an element takes part. What it leaves out is a gap too.
        empty: The result for a window that is empty. Where it is NaN, results that would be
            integers or bools have the dtype of an average.

    Returns:
        An array of the shape of `x`.

    Examples:
        >>> jaxops.rolling(jnp.array([1.0, 3.0, jnp.nan, 9.0]), "mean", 2, min_count=1).tolist()
        [1.0, 2.0, 3.0, 9.0]
    """
    for key in options.keys() & {*Geometry.__annotations__, "footprint", "padding_mode"}:
        raise BadType(f"there is no argument {key}=; use pool, which takes any geometry")
    if is_wanted():
        raise not_taught("rolling, though it has been taught pool")
    window, given = arguments.integer("window", window, 1), dict[str, Any](options)
    empty = math.nan if empty is None else empty
    x, mask, masks_only_nan = _with_gaps(x, reduction, axis, mask, empty, given)
    given |= {
        "mask": mask,
        "empty": empty,
        "min_count": window if min_count is None else min_count,
        "strides": 1,
        "padding": "same_lower" if arguments.flag("center", center) else "causal",
        "axes": series_axis(jax.tree.leaves(x)[0].shape, axis),
    }
    if host.is_nan(empty) and callable(reduction):
        reduction = _giving_floats(reduction)
    return over_windows(x, reduction, window, given, masks_only_nan=masks_only_nan)


@taking_any_reduction
def ewm(
    x: Any,
    reduction: str,
    axis: int | None = None,
    *,
    halflife: Any = None,
    span: Numbers | None = None,
    alpha: Numbers | None = None,
    times: Any = None,
    min_count: int = 1,
    mask: ArrayLike | None = None,
    empty: ArrayLike = math.nan,
    **options: Unpack[EwmOptions],
) -> Array:
    """An exponentially weighted statistic of a series with gaps, as in pandas.

    It follows pandas' `adjust=True` and `ignore_na=False`. A NaN in `x` is a gap, across which
    every statistic but the sum keeps its value. Unlike in pandas, `ddof` defaults to 0.

    Args:
        x: An array, or a pair of them for a covariance or a correlation.
        reduction: `"sum"`, `"mean"`, `"var"`, `"std"`, `"cov"` or `"corr"`.
        axis: The axis to run along. It may be left out only at rank 1.
        halflife: The number of steps, or the time, in which a weight halves. Exactly one of this,
            `span` and `alpha` is given: a number, or one for each series, in the rank of `x`. It
            may be traced, and so learned.
        span: It stands for an `alpha` of `2 / (span + 1)`, and is 1 or more.
        alpha: The fraction of its weight that an element loses in each step, above 0 and up to 1.
        times: Beside `halflife`, the time of each element, of shape `(steps,)` or the rank of `x`.
            They may not fall. NumPy's `datetime64` goes with a `timedelta64` for the half-life.
        min_count: The result is empty until there have been this many elements.
        mask: Nonzero where an element takes part. What it leaves out is a gap too.
        empty: The result where there are too few elements.

    Returns:
        An array of the shape of `x`.

    Examples:
        >>> jaxops.ewm(jnp.array([3.0, jnp.nan, 8.0]), "mean", halflife=1).tolist()
        [3.0, 3.0, 7.0]
    """

    def groups_for(shape: Shape) -> cells.Grouped:
        along = prefix_plan(shape, axis, False).axis
        plan = PrefixPlan(shape, along, holds_in_gaps=True, masks_only_nan=masks_only_nan)
        return cells.Grouped(plan, decay=decays.exponential(plan, halflife, span, alpha, times))

    _check_runs(reduction, decays=True)
    given = dict[str, Any](options)
    empty = math.nan if empty is None else empty
    x, mask, masks_only_nan = _with_gaps(x, reduction, axis, mask, empty, given)
    given |= {"mask": mask, "empty": empty, "min_count": min_count}
    return cells.apply(x, reduction, groups_for, given)


def _check_runs(reduction: Any, *, decays: bool) -> None:
    cells.check_runs(reduction, decays=decays)
    if is_wanted():
        raise not_taught("running statistics")


def _with_gaps(
    x: Any, reduction: Any, axis: Any, mask: Any, empty: Any, options: dict[str, Any]
) -> tuple[Any, Array | None, bool]:
    """`x` as the arrays that the reduction takes, and a mask that also leaves out their NaN.

    The flag says that a kernel could do without that mask, and skip the NaN that it reads. It could
    not if it read only the real part of a number, or what has been weighted.
    """
    record, given = cells.record_of(reduction), operands.unmasked(x, mask)
    x = cells.operand(record, given)
    leaves = jax.tree.leaves(x)
    plan = prefix_plan(leaves[0].shape, axis, False)
    keep = operands.mask(mask, plan)
    # The mask that goes on is on the device, so this is the last chance to check host arrays.
    if record.weights_are_frequencies and host.values(options.get("weights")) is not None:
        operands.weights(options["weights"], plan)
        series = given if record.takes_pair else [given]
        cells.check_frequencies(
            reduction, "weights", options["weights"], host.without_gaps(series, mask)
        )
    if host.is_nan(empty) and record.dtype is not None and not record.takes_pair:
        own = {key: value for key, value in options.items() if key != "tap_weights"}
        given_factors = [key for key in ("weights", "tap_weights") if options.get(key) is not None]
        factors = (operands.array(key, options[key]).dtype for key in given_factors)
        is_whole = not jnp.issubdtype(x.dtype, jnp.inexact) and not jnp.issubdtype(
            record.dtype(x.dtype, *factors), jnp.inexact
        )
        if is_whole or record.picks(cells.with_defaults(reduction, own, has_windows=True)):
            host.check_not_rounded(given, mask, mean_dtype(x.dtype))
            x = x.astype(mean_dtype(x.dtype))
    floats = [a for a in leaves if jnp.issubdtype(a.dtype, jnp.inexact)]
    masks_only_nan = (
        mask is None and options.get("weights") is None and not any(map(jnp.iscomplexobj, floats))
    )
    return x, _without_nan(floats, keep) if floats else keep, masks_only_nan


@jitted
def _without_nan(arrays: list[Array], mask: Array | None) -> Array:
    keep = functools.reduce(jnp.logical_and, [a == a for a in arrays])
    if mask is None:
        return keep
    return keep & mask.astype(bool).reshape(mask.shape + (1,) * (keep.ndim - mask.ndim))


def _giving_floats(function: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(function)  # so that it is still taken for the user's, and not for one of ours
    def reduction(groups: Any, x: Any) -> Any:
        results = jax.tree.map(jnp.asarray, function(groups, x))
        return jax.tree.map(lambda y: y.astype(mean_dtype(y.dtype)), results)

    return reduction
