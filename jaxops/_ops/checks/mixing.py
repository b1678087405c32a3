"""Finding where a user's function mixes the elements or the results of different groups.

The function is traced on arrays of two unusual lengths, one for elements and one for results. An
axis of such a length is *marked*. Elementwise code keeps its marked axis, and never works along it.
"""

from collections.abc import Iterator
from typing import Any

import numpy as np
from jax.extend.core import Literal

from jaxops._plan.errors import BadValue

ELEMENTS, RESULTS = 7919, 7907
# The steps that `groups` takes are traced in a scope of this name, and may do what they like.
SCOPE = "jaxops.groups"

# These keep the length of an axis while they work along it. The parameter names those axes.
ALONG = {
    **dict.fromkeys(("cumsum", "cumprod", "cummax", "cummin", "cumlogsumexp"), "axis"),
    **{"sort": "dimension", "rev": "dimensions", "concatenate": "dimension"},
}
# No elementwise function needs these on a marked array.
NEVER = ("conv_general_dilated", "fft", "pad", "dynamic_update_slice", "reduce_window", "jaxops")


def check_elementwise(jaxpr: Any) -> None:
    for step in _steps(jaxpr):
        if _mixes(step):
            raise BadValue(
                f"the reduction mixes different groups, in a {step.primitive.name}; write "
                "groups.reduce(x, 'max') for x.max(), groups.expand(...) of that beside elements, "
                "and groups.count() for len(x), and work elementwise otherwise"
            )


def _steps(jaxpr: Any) -> Iterator[Any]:
    for step in jaxpr.eqns:
        if SCOPE not in str(step.source_info.name_stack):
            for inner in _programs(step):
                yield from _steps(inner)
            yield step


def _programs(step: Any) -> list[Any]:
    values = [
        v
        for value in step.params.values()
        for v in (value if isinstance(value, tuple) else [value])
    ]
    return [getattr(value, "jaxpr", value) for value in values if hasattr(value, "eqns")]


def _marked(variable: Any) -> list[int]:
    shape = getattr(variable.aval, "shape", ())
    return [axis for axis, length in enumerate(shape) if length in (ELEMENTS, RESULTS)]


def _mixes(step: Any) -> bool:
    name, marked = step.primitive.name, list(map(_marked, step.invars))
    if any(
        isinstance(v, Literal) and not np.ndim(v.val) and v.val in (ELEMENTS, RESULTS)
        for v in step.invars
    ):
        return True  # the length of the array, as in `total / len(x)`
    if name == "iota":
        return step.params["dimension"] in _marked(step.outvars[0])
    if not any(marked):
        return False
    if name == "scan":  # over the elements
        return step.params["length"] in (ELEMENTS, RESULTS)
    if name in ("jit", "while", "cond") or name.startswith(("custom_", "checkpoint", "remat")):
        return False  # their programs are checked step by step
    if name.startswith((*NEVER, "scatter")):
        return True
    if name in ALONG:
        along = step.params[ALONG[name]]
        return bool({*(along if isinstance(along, tuple) else [along])} & {*marked[0]})
    if name == "gather":  # `table[x]` is elementwise, and `x[indices]` is not
        numbers = step.params["dimension_numbers"]
        return bool({*numbers.start_index_map} & {*marked[0]})
    if name == "dot_general":
        contracted = zip(step.params["dimension_numbers"][0], marked, strict=True)
        if any({*axes} & {*own} for axes, own in contracted):
            return True
    return any(len(_marked(result)) != 1 for result in step.outvars)
