"""A *cell* is one reduction over one kind of group. This checks a call of any, and runs it."""

import functools
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple, cast

import jax
import jax.numpy as jnp
from jax import Array

from jaxops._kernels.reductions import table
from jaxops._kernels.reductions.record import REQUIRED, SHARED, Option, Reduction
from jaxops._kernels.routines.dispatch import stays_explicit
from jaxops._ops import functions, operands
from jaxops._plan import arguments
from jaxops._plan.bins import BinPlan
from jaxops._plan.errors import BadType, name_errors
from jaxops._plan.filters import FilterPlan
from jaxops._plan.plans import Plan
from jaxops._plan.reductions import ReducePlan
from jaxops._plan.sizes import MAX_SIZE, Shape, check_indices_fit, known_product
from jaxops._plan.windows import WindowPlan

ALIASES = {"avg": "mean"}


class Weighed(NamedTuple):
    """What stands in for a plan whose taps have weights."""

    plan: FilterPlan
    tap_weights: Array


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


def apply(
    x: Any, reduction: Any, plan_for: Callable[[Shape], Any], given: Mapping[str, Any]
) -> Any:
    """Reduce the groups that `plan_for(x.shape)` describes."""
    record, x = record_of(reduction), operands.unmasked(x, given.get("mask"))
    if record.dtype is None:
        x = operands.arrays(x)
    else:
        x = operands.array("x", x) if record.takes_complex else operands.ordered(x)
    plan = plan_for(jax.tree.leaves(x)[0].shape)
    plan, tap_weights = plan if isinstance(plan, Weighed) else (plan, None)
    check_takes(reduction, tap_weights)
    has_windows = isinstance(plan, (WindowPlan, FilterPlan))
    options = with_defaults(reduction, given, has_windows=has_windows)
    mask, weights = (
        operands.mask(options["mask"], plan),
        operands.weights(options.get("weights"), plan),
    )
    static, traced = _own_options(record, options, plan)
    if static.get("return_indices"):
        check_indices_fit("return_indices=True", plan.shape, plan.axes)
    plan = plan.simplest() if isinstance(plan, (WindowPlan, BinPlan)) else plan
    if not isinstance(plan, (WindowPlan, FilterPlan)):
        x = _within_int32(reduction, plan, x)
    fixed: Any = {"min_count": options["min_count"], "static": (*static.items(),)}
    run = functools.partial(cast(Any, table.cell), plan, x, mask, weights, tap_weights, **fixed)
    if record.dtype is None:
        return _run_function(run, record, x, options["empty"])
    if (empty := options["empty"]) is not None:
        dtype = record.dtype(*(a.dtype for a in jax.tree.leaves((x, weights, tap_weights))))
        empty = operands.fill("empty", empty, dtype)
    results = run(empty, traced, reduction=_direct(record))
    return results if record.stacked(options) is None else jnp.stack(results)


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
        return run(blanks, {}, reduction=functions.on_any_groups(record, apply), fresh=True)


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
