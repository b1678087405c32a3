"""The summary of a linen module."""

import contextlib
from typing import Any

import flax.linen as nn
import jax
import optax
from jax.typing import DTypeLike

from jaxops._plan.errors import public_entry
from jaxops._summary.marks import Entry, marked_call
from jaxops._summary.network import (
    Input,
    Network,
    check_model,
    marked_function,
    on_one_device,
    parse_inputs,
    path_of,
)
from jaxops._summary.report import Summary
from jaxops._summary.rows import summarise


@public_entry
def summary(
    model: nn.Module,
    input_shape: Input,
    *more_inputs: Input,
    dtype: DTypeLike = "float32",
    optimizer: optax.GradientTransformation | None = None,
    depth: int | None = None,
    **call_keywords: Any,
) -> Summary:
    """`jaxops.nnx.summary`, for a linen module.

    Examples:
        >>> import flax.linen as nn
        >>> model = nn.Sequential([nn.Conv(8, (3, 3)), nn.relu, jaxops.linen.MaxPool(2)])
        >>> last = jaxops.linen.summary(model, (16, 28, 28, 1)).layers[-1]
        >>> last.output_shape, last.receptive_field.size
        ((16, 14, 14, 8), (4, 4))
    """
    check_model(model, nn.Module)
    inputs = parse_inputs([input_shape, *more_inputs], dtype, call_keywords)
    with_rows = model
    if isinstance(model, nn.Sequential) and depth is None:
        layers = [
            layer if isinstance(layer, nn.Module) else marked_function((f"layers_{index}",), layer)
            for index, layer in enumerate(model.layers)
        ]
        with_rows, depth = model.clone(layers=layers), 1

    def run(variables: Any, arrays: Any, mutable: Any, marked: bool) -> Any:
        args, kwargs = inputs.spell(arrays)
        # Every stream of random numbers that is not given falls back on that of the parameters.
        with nn.intercept_methods(_marking) if marked else contextlib.nullcontext():
            return (with_rows if marked else model).apply(
                variables,
                rngs=jax.random.key(0),
                mutable=mutable,
                method=lambda m: m(*args, **kwargs),
            )

    def initialise(arrays: Any) -> Any:
        args, kwargs = inputs.spell(arrays)
        with nn.intercept_methods(_marking):  # for its note on errors
            return with_rows.init(jax.random.key(0), method=lambda m: m(*args, **kwargs))

    def apply(parameters: Any, state: Any, arrays: Any, *, marked: bool) -> tuple[Any, Any]:
        return run({"params": parameters, **state}, arrays, list(state), marked)

    state = dict(on_one_device(lambda f: jax.eval_shape(f, inputs.arrays), initialise))
    network = Network(
        state.pop("params", {}), state, inputs, apply, path_of, lambda keys: path_of(keys[1:])
    )
    return summarise(network, optimizer, depth)


def _marking(method: Any, args: Any, kwargs: Any, context: Any) -> Any:
    module = context.module
    if context.method_name != "__call__" or module.scope is None:
        return method(*args, **kwargs)
    return marked_call(Entry(module.path, type(module).__name__), method, *args, **kwargs)
