"""The summary of an NNX module."""

from typing import Any

import optax
from flax import nnx
from jax.typing import DTypeLike

from jaxops._plan.errors import public_entry
from jaxops._summary.marks import Entry, Path, marked_call
from jaxops._summary.network import (
    Input,
    Network,
    check_model,
    marked_function,
    parse_inputs,
    path_of,
)
from jaxops._summary.report import Summary
from jaxops._summary.rows import summarise


@public_entry
def summary(
    model: nnx.Module,
    input_shape: Input,
    *more_inputs: Input,
    dtype: DTypeLike = "float32",
    optimizer: optax.GradientTransformation | None = None,
    depth: int | None = None,
    **call_keywords: Any,
) -> Summary:
    """Each submodule's output shape, parameters, receptive field and memory. Nothing is run.

    Args:
        model: Any module.
        input_shape: The first input: a shape with its batch axis, an array, a `ShapeDtypeStruct`,
            or a pytree of those. A `None` batch counts as 1. Receptive fields refer to this input,
            or to its first array of the highest rank.
        *more_inputs: The call's other positional arguments, given alike. A bool, a string or
            `None` reaches the model as it is.
        dtype: The dtype of the inputs that are given as shapes.
        optimizer: The optax optimizer whose state the training total includes.
        depth: How many levels of submodules to open. By default all, or for a `Sequential` one.
        **call_keywords: Passed to the model's call.

    Returns:
        A table with `.layers`, `.inference_bytes`, `.training_bytes` and `.compiled_bytes`.

    Examples:
        >>> from flax import nnx
        >>> conv = nnx.Conv(1, 8, (3, 3), rngs=nnx.Rngs(0))
        >>> model = nnx.Sequential(conv, nnx.relu, jaxops.nnx.MaxPool(2))
        >>> last = jaxops.nnx.summary(model, (16, 28, 28, 1)).layers[-1]
        >>> last.output_shape, last.receptive_field.size
        ((16, 14, 14, 8), (4, 4))
    """
    check_model(model, nnx.Module)
    inputs = parse_inputs([input_shape, *more_inputs], dtype, call_keywords)
    graph, parameters, state = nnx.split(model, nnx.Param, ...)  # type: ignore[misc]
    by_layer = isinstance(model, nnx.Sequential) and depth is None

    def apply(parameters: Any, state: Any, arrays: Any, *, marked: bool) -> tuple[Any, Any]:
        copy: Any = nnx.merge(graph, parameters, state, copy=True)
        if marked:
            for path, node in list(nnx.iter_graph(copy)):
                if isinstance(node, nnx.Module) and callable(node):
                    _mark(node, tuple(map(str, path)))
            for index, layer in enumerate(copy.layers if by_layer else ()):
                if not isinstance(layer, nnx.Module):
                    copy.layers[index] = marked_function(("layers", str(index)), layer)
        args, kwargs = inputs.spell(arrays)
        return copy(*args, **kwargs), nnx.state(copy, nnx.Not(nnx.Param))

    network = Network(parameters, state, inputs, apply, path_of, path_of)
    return summarise(network, optimizer, 1 if by_layer else depth)


def _mark(module: Any, path: Path) -> None:
    """Through its class, which unlike its identity survives `nnx.jit`, `nnx.scan` and the like."""
    base = type(module)

    def call(self: Any, *args: Any, **kwargs: Any) -> Any:
        return marked_call(
            Entry(path, base.__name__), super(marked, self).__call__, *args, **kwargs
        )

    marked: Any = type(base.__name__, (base,), {"__call__": call})
    object.__setattr__(module, "__class__", marked)
