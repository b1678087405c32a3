"""A *cell* is one reduction over one kind of group. This checks a call of any, and runs it."""

import functools
from collections.abc import Callable, Mapping
from typing import Any, cast

import jax
from jax import Array

from jaxops._kernels.reductions import table
from jaxops._kernels.reductions.powers import Exponent
from jaxops._ops import operands
from jaxops._ops.keywords import DEFAULTS, Options
from jaxops._plan import arguments
from jaxops._plan.bins import BinPlan
from jaxops._plan.errors import BadType, BadValue, name_errors
from jaxops._plan.plans import Plan
from jaxops._plan.reductions import ReducePlan
from jaxops._plan.sizes import MAX_SIZE, Shape, check_indices_fit, known_product
from jaxops._plan.windows import WindowPlan

ALIASES = {"avg": "mean"}
# The options that are static, each with its check.
STATIC: dict[str, Callable[[str, Any], Any]] = {
    "count_include_pad": arguments.flag,
    "return_indices": arguments.flag,
    "min_count": functools.partial(arguments.integer, least=1),
    "ddof": functools.partial(arguments.integer, least=0),
    "q": arguments.fraction,
}


def reduction_name(reduction: Any) -> str:
    name = arguments.choice("reduction", reduction, [*table.REDUCTIONS, *ALIASES])
    return ALIASES.get(name, name)


def options_of(name: str, *, has_windows: bool) -> dict[str, Any]:
    """The options that a reduction takes, with their defaults."""
    shared = {key: DEFAULTS[key] for key in Options.__annotations__}
    options = {**shared, **table.REDUCTIONS[name].options}
    return {key: v for key, v in options.items() if has_windows or key != "count_include_pad"}


def with_defaults(name: str, given: Mapping[str, Any], *, has_windows: bool) -> dict[str, Any]:
    options = options_of(name, has_windows=has_windows)
    for key in given.keys() - options:
        raise BadType(f"reduction={name!r} has no option {key}=; it takes {', '.join(options)}")
    for key, default in options.items():
        if default is table.REQUIRED and key not in given:
            raise BadType(f"reduction={name!r} has no default for {key}=; pass one")
    return options | {**given}


def apply(
    x: Any, reduction: Any, plan_for: Callable[[Shape], Any], given: Mapping[str, Any]
) -> Any:
    """Reduce the groups that `plan_for(x.shape)` describes."""
    name = reduction_name(reduction)
    entry = table.REDUCTIONS[name]
    x = operands.array("x", x) if entry.takes_complex else operands.ordered(x)
    plan = plan_for(x.shape)
    options = with_defaults(name, given, has_windows=isinstance(plan, WindowPlan))
    static = {key: STATIC[key](key, value) for key, value in options.items() if key in STATIC}
    mask = operands.mask(options["mask"], plan)
    weights = operands.weights(options.get("weights"), plan)
    if weights is not None and static.get("count_include_pad"):
        raise BadValue(
            "weights has no entry for the padding that count_include_pad=True counts; "
            "leave one of them out"
        )
    traced = {}
    if "p" in options:
        per_output = name == "gem" and isinstance(plan, ReducePlan)
        fits = plan._replace(keepdims=False).output_shape if per_output else ()
        traced["p"] = Exponent.of(operands.reals("p", options["p"], arguments.exponent, fits))
    if "eps" in options:
        traced["eps"] = operands.reals("eps", options["eps"], arguments.epsilon)
    if (empty := options["empty"]) is not None:
        empty = operands.fill("empty", empty, entry.dtype(x.dtype))
    if static.get("return_indices"):
        check_indices_fit("return_indices=True", x.shape, plan.axes)
    plan = plan.simplest() if isinstance(plan, (WindowPlan, BinPlan)) else plan
    if not isinstance(plan, WindowPlan):
        x = _within_int32(name, plan, x)
    fixed = {"name": name, "min_count": static.pop("min_count"), "static": (*static.items(),)}
    return table.cell(plan, x, mask, weights, empty, traced, **cast(Any, fixed))


def _within_int32(name: str, plan: Plan, x: Array) -> Array:
    """Refuse to number more elements than int32 can. A max does so only when differentiated."""
    if known_product(x.shape[axis] for axis in plan.axes) <= MAX_SIZE:
        return x
    if name in ("median", "quantile"):
        check_indices_fit(f"reduction={name!r}", plan.shape, plan.axes)
    if name not in ("max", "min"):
        return x
    check: Any = name_errors(check_indices_fit, lambda *_: name)
    identity = jax.custom_jvp(lambda x: x)
    identity.defjvp(lambda *_: check("the gradient", plan.shape, plan.axes))
    return identity(x)
