"""A *cell* is one reduction over one kind of group. This checks a call of any, and runs it."""

import functools
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple, cast

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxops._kernels.core import thresholds
from jaxops._kernels.core.dtypes import real_dtype, wide_dtype
from jaxops._kernels.core.settings import is_portable
from jaxops._kernels.reductions import table
from jaxops._kernels.reductions.record import REQUIRED, SHARED, Option, Reduction
from jaxops._kernels.routines.dispatch import observer, stays_explicit
from jaxops._kernels.routines.onnx import is_wanted, not_taught
from jaxops._ops import functions
from jaxops._ops.checks import host, operands
from jaxops._ops.checks.decays import GivenDecay
from jaxops._ops.checks.guessing import unless_mapped
from jaxops._plan import arguments
from jaxops._plan.bins import BinPlan
from jaxops._plan.errors import BadType, BadValue, name_errors
from jaxops._plan.filters import FilterPlan
from jaxops._plan.plans import Plan
from jaxops._plan.reductions import ReducePlan
from jaxops._plan.sizes import MAX_SIZE, Shape, check_indices_fit, known_product
from jaxops._plan.windows import WindowPlan

ALIASES = {"avg": "mean"}


class Grouped(NamedTuple):
    """A plan, with what some kinds of group take beside it."""

    plan: Any
    tap_weights: Array | None = None
    taps_on_host: Any = None  # their values, if they came as a host array
    decay: GivenDecay | None = None


def parse_reduction(reduction: Any) -> Any:
    """A name in its one spelling, or a user's function."""
    if functions.is_own(reduction):
        return reduction
    name = arguments.choice("reduction", reduction, [*table.REDUCTIONS, *ALIASES])
    return ALIASES.get(name, name)


def record_of(reduction: Any) -> Reduction:
    found = parse_reduction(reduction)
    if callable(found):
        return Reduction(found, dtype=None, takes_complex=True)
    return table.REDUCTIONS[found]


def label(reduction: Any) -> str:
    found = parse_reduction(reduction)
    return "a function as reduction" if callable(found) else f"reduction={found!r}"


def options_of(reduction: Any, *, has_windows: bool) -> dict[str, Option]:
    options = SHARED | {**record_of(reduction).options}
    return {
        key: option for key, option in options.items() if has_windows or not option.needs_windows
    }


def every_option() -> dict[str, Option]:
    return {key: o for record in table.REDUCTIONS.values() for key, o in record.options.items()}


def with_defaults(reduction: Any, given: Mapping[str, Any], *, has_windows: bool) -> dict[str, Any]:
    """Every option that the reduction takes. The static ones are checked, and all together."""
    options, found = options_of(reduction, has_windows=has_windows), {}
    for key in given.keys() - options:
        raise BadType(f"{label(reduction)} has no option {key}=; it takes {', '.join(options)}")
    for key, option in options.items():
        if (value := given.get(key, option.default)) is REQUIRED:
            raise BadType(f"{label(reduction)} has no default for {key}=; pass one")
        found[key] = option.check(key, value) if option.kind == "static" else value
    record_of(reduction).check(found)
    return found


def check_takes(reduction: Any, tap_weights: Any) -> None:
    if tap_weights is not None and not record_of(reduction).takes_tap_weights:
        takers = [name for name, record in table.REDUCTIONS.items() if record.takes_tap_weights]
        raise BadType(
            f"{label(reduction)} has no option tap_weights=; it is for {', '.join(takers)}, "
            "and footprint= picks taps for any reduction"
        )


def check_runs(reduction: Any, *, decays: bool) -> None:
    """Refuse a reduction that cannot be taken over prefixes, or cannot decay."""
    if not record_of(reduction).has_running_form:
        raise BadValue(
            f"{label(reduction)} cannot be taken as a running statistic; use rolling, with a "
            "window as long as the series and min_count=1"
        )
    if decays and not record_of(reduction).takes_decay:
        takers = [name for name, record in table.REDUCTIONS.items() if record.takes_decay]
        raise BadValue(f"{label(reduction)} cannot decay; that is for {', '.join(takers)}")


def takes_any_decay(reduction: Any) -> bool:
    return record_of(reduction).takes_decay == "any"


def check_frequencies(reduction: Any, name: str, weights: Any, mask: Any) -> None:
    fix = f"{label(reduction)} takes its weights as frequencies, so pass 0 or more"
    host.check_not_negative(name, weights, mask, fix)


def operand(record: Reduction, x: Any) -> Any:
    """`x` as the array, the pair or the pytree that the reduction takes."""
    if record.dtype is None:
        return operands.arrays(x)
    if record.takes_pair:
        return operands.pair(x)
    return operands.array("x", x) if record.takes_complex else operands.ordered(x)


def apply(
    x: Any,
    reduction: Any,
    groups_for: Callable[[Shape], Any],
    given: Mapping[str, Any],
    axes_from: tuple[Any, Any] | None = None,
) -> Any:
    """Reduce the groups that `groups_for(x.shape)` describes, as a plan or as a `Grouped`.

    An op that may guess its axes passes `axes_from`, which is its `axes` and its second argument.
    """
    record = record_of(reduction)
    if record.takes_pair and isinstance(x, (tuple, list)):
        as_given: Any = [operands.unmasked(entry, given.get("mask")) for entry in x]
    else:
        as_given = operands.unmasked(x, given.get("mask"))
    x = operand(record, as_given)
    groups = groups_for(jax.tree.leaves(x)[0].shape)
    plan, tap_weights, taps_on_host, decay = (
        groups if isinstance(groups, Grouped) else Grouped(groups)
    )
    x = unless_mapped(x, *axes_from) if axes_from else x
    check_takes(reduction, tap_weights)
    has_windows = isinstance(plan, (WindowPlan, FilterPlan))
    options = with_defaults(reduction, given, has_windows=has_windows)
    mask = operands.mask(options["mask"], plan)
    weights = operands.weights(options.get("weights"), plan)
    if record.weights_are_frequencies:
        check_frequencies(reduction, "weights", options.get("weights"), options["mask"])
        check_frequencies(reduction, "tap_weights", taps_on_host, None)
    static, traced = _own_options(record, options, plan)
    if static.get("return_indices"):
        check_indices_fit("return_indices=True", plan.shape, plan.axes)
    plan = plan.simplest() if isinstance(plan, (WindowPlan, BinPlan)) else plan
    if not has_windows:
        x = _within_int32(reduction, plan, x)
    fixed: Any = {"min_count": options["min_count"], "static": (*static.items(),)}
    arrays = plan, x, mask, weights, tap_weights
    if record.dtype is None:
        run = functools.partial(table.cell, *arrays, **fixed)
        return _run_function(run, record, x, options["empty"])
    empty, factors = options["empty"], [a.dtype for a in jax.tree.leaves((x, weights, tap_weights))]
    dtype = record.dtype(*factors, *([decay.dtype] if decay else []))
    if record.picks(options) and not host.is_nan(empty):
        dtype = x.dtype
    elif record.picks(options):
        host.check_not_rounded(as_given, options["mask"], dtype)
    if is_wanted() and record.takes_pair:
        raise not_taught("covariances or correlations")
    factor = decay and decay.cast(_decay_dtype(record, dtype), len(plan.shape))
    empty = None if empty is None else operands.fill("empty", empty, dtype)
    fixed |= {"reduction": _direct(record), "dtype": dtype}
    if (count := record.stacked(options)) and _takes_turns(count):
        each = record.for_each_result(options)
        fixed["static"] = tuple(item for item in static.items() if item[0] not in each)
        return table.cell_in_turns(
            each, (*arrays, factor, empty), traced, options=(*fixed.items(),)
        )
    results = table.cell(*arrays, factor, empty, traced, **fixed)
    return results if count is None else jnp.stack(results)


def _takes_turns(results: int) -> bool:
    """Whether these are too many to compile one by one, and the program may have a loop.

    JAX 0.10 cannot lower such a loop in a `shard_map` over part of a mesh, and a summary must see
    each result.
    """
    mesh = jax.sharding.get_abstract_mesh()
    is_partly_manual = 0 < len(mesh.manual_axes) < len(mesh.axis_names)
    may_loop = not (is_portable() or is_partly_manual or observer.value)
    return may_loop and results > thresholds.MAX_RESULTS_AT_ONCE


def _decay_dtype(record: Reduction, dtype: np.dtype) -> np.dtype:
    """That in which a reduction with a result of `dtype` works with its decay."""
    return wide_dtype(dtype if record.takes_decay == "any" else real_dtype(dtype))


@functools.cache
def _direct(record: Reduction) -> Reduction:
    return record if record.is_direct else functions.on_any_groups(record, apply)


def _own_options(
    record: Reduction, options: Mapping[str, Any], plan: Plan
) -> tuple[dict[str, Any], dict[str, Any]]:
    """Those that are static and those that are traced, as the form takes them."""
    static, traced = {}, {}
    for key, option in record.options.items():
        if option.kind == "static" and key in options:
            static[key] = option.prepare(options[key])
        elif option.kind == "traced":
            is_each = option.per_output and isinstance(plan, ReducePlan)
            fits = cast(ReducePlan, plan)._replace(keepdims=False).output_shape if is_each else ()
            check = functools.partial(option.check, key)
            traced[key] = option.prepare(operands.reals(key, options[key], check, fits))
    return static, traced


def _run_function(run: Any, record: Reduction, x: Any, empty: Any) -> Any:
    trial = functions.try_out(record, x, apply)
    blanks = [operands.fill("empty", 0 if empty is None else empty, d) for d in trial.dtypes]
    with stays_explicit(trial.closes_over_explicit_mesh):
        return run(
            None,
            blanks,
            {},
            reduction=functions.on_any_groups(record, apply),
            dtype=None,
            cache=functools.partial(functions.jitted_for, trial.identity),
        )


def _within_int32(reduction: Any, plan: Plan, x: Any) -> Any:
    """Refuse to number more elements than int32 can."""
    if known_product(plan.shape[axis] for axis in plan.axes) <= MAX_SIZE:
        return x
    when = record_of(reduction).numbers_elements
    if when == "always":
        check_indices_fit(label(reduction), plan.shape, plan.axes)
    if when == "never":
        return x
    check: Any = name_errors(check_indices_fit, lambda *_: parse_reduction(reduction))
    identity = jax.custom_jvp(lambda x: x)
    identity.defjvp(lambda *_: check("the gradient", plan.shape, plan.axes))
    return identity(x)
