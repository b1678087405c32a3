"""A model and its inputs, in terms that suit either module system."""

import functools
import re
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import Array

from jaxops._ops.checks import operands
from jaxops._plan import arguments
from jaxops._plan.errors import BadType, BadValue, show
from jaxops._plan.sizes import known, resized
from jaxops._summary.marks import Entry, Path, marked_call

Input: TypeAlias = Any
"""A shape, anything that has a shape and a dtype, or a pytree of those."""


class Inputs(NamedTuple):
    """The arguments of the model's call."""

    arrays: list[jax.ShapeDtypeStruct]
    spell: Callable[[Sequence[Array]], tuple[Any, dict[str, Any]]]  # arrays -> (args, kwargs)
    has_open_batch: bool


class Network(NamedTuple):
    parameters: Any
    state: Any
    inputs: Inputs
    # (parameters, state, arrays, marked=) -> the results, and the state after the call
    apply: Callable[..., tuple[Any, Any]]
    parameter_path: Callable[[Any], Path]  # from the key path of a leaf
    state_path: Callable[[Any], Path]


def path_of(keys: Sequence[Any]) -> Path:
    return tuple(str(key.key) for key in keys if hasattr(key, "key"))


def _is_array(value: Any) -> bool:
    return isinstance(value, (Array, np.ndarray, jax.ShapeDtypeStruct))


def _is_shape(value: Any) -> bool:
    is_flat = isinstance(value, (tuple, list)) and not any(
        isinstance(v, (tuple, list, dict)) for v in value
    )
    return is_flat and not any(map(_is_array, value))


def parse_inputs(given: Sequence[Any], dtype: Any, keywords: dict[str, Any]) -> Inputs:
    dtype, (first, *others) = operands.numeric_dtype(dtype), given
    if isinstance(first, (Array, np.ndarray)) and first.ndim == 1 and first.dtype.kind in "iu":
        first = arguments.static("input_shape", first)

    def spec(value: Any) -> Any:
        if isinstance(value, (bool, str)):
            return value
        shape = value.shape if _is_array(value) else arguments.shape(value, "input_shape")
        if (not shape and value is first) or not known(*shape[1:]):
            raise BadValue(f"input_shape={shape} is incomplete; give every size after the batch")
        own = jax.dtypes.canonicalize_dtype(getattr(value, "dtype", dtype), True)
        return jax.ShapeDtypeStruct([1 if size is None else size for size in shape], own)

    args = [jax.tree.map(spec, value, is_leaf=_is_shape) for value in (first, *others)]
    leaves, tree = jax.tree.flatten((args, keywords))
    ranks = [leaf.ndim if _is_array(leaf) else -1 for leaf in jax.tree.leaves(args[0])]
    if max(ranks, default=-1) < 0:
        raise BadType(f"{show('input_shape', first)} is not a shape; use a tuple of ints and None")
    image = ranks.index(max(ranks))  # it goes first, since receptive fields refer to it
    places = sorted((i for i, v in enumerate(leaves) if _is_array(v)), key=lambda i: i != image)

    def spell(arrays: Sequence[Array]) -> tuple[Any, dict[str, Any]]:
        return jax.tree.unflatten(tree, resized((*leaves,), dict(zip(places, arrays, strict=True))))

    typed: Any = jax.tree.leaves(first, _is_shape)[image]
    arrays = [spec(leaves[i]) for i in places]
    return Inputs(arrays, spell, getattr(typed, "shape", typed)[:1] in ((None,), [None]))


def on_one_device(attempt: Callable[[Any], Any], function: Any, bound: str = "") -> Any:
    """`attempt(function)`, with a length of 1 for each axis that a collective in it names."""
    try:
        return attempt(function)
    except NameError as error:
        if (
            not (found := re.search(r"unbound axis name: ([\w-]+)", str(error)))
            or found[1] == bound
        ):
            raise

    def mapped(*args: Any, **kwargs: Any) -> Any:
        call = functools.partial(function, *args, **kwargs)
        return jax.vmap(call, out_axes=None, axis_size=1, axis_name=found[1])()

    return on_one_device(attempt, mapped, found[1])


def check_model(model: Any, module: type) -> None:
    if not isinstance(model, module):
        raise BadType(
            f"model is of type {type(model).__name__}; pass a Module of {module.__module__}, "
            "or wrap its layers in a Sequential"
        )


def check_optimizer(optimizer: Any) -> None:
    if optimizer is not None and not hasattr(optimizer, "init"):
        raise BadType(f"{show('optimizer', optimizer)} has no init; use one like optax.adam(1e-3)")


def marked_function(path: Path, function: Any) -> Callable[..., Any]:
    """A plain callable in a `Sequential`, which gets a row as a submodule does."""
    named = function.func if isinstance(function, functools.partial) else function
    entry = Entry(path, getattr(named, "__name__", type(named).__name__))
    return functools.partial(marked_call, entry, function)


def compiled_bytes(network: Network, optimizer: Any, training: bool) -> int:
    def loss(parameters: Any, state: Any, arrays: Any) -> tuple[Array, Any]:
        results, state = network.apply(parameters, state, arrays, marked=False)
        leaves = map(jnp.asarray, jax.tree.leaves(results))
        return sum((jnp.square(abs(y)).mean(dtype=float) for y in leaves), jnp.zeros(())), state

    def train(parameters: Any, updater: Any, state: Any, arrays: Any) -> Any:
        (value, state), gradients = jax.value_and_grad(loss, has_aux=True)(
            parameters, state, arrays
        )
        if optimizer is None:
            return value, state, gradients
        updates, updater = optimizer.update(gradients, updater, parameters)
        return value, state, optax.apply_updates(parameters, updates), updater

    parameters, rest = network.parameters, (network.state, network.inputs.arrays)
    if training:
        updater = optimizer and jax.eval_shape(optimizer.init, parameters)
        donated = (0, 1) if optimizer else ()
        step = jax.jit(train, donate_argnums=donated, keep_unused=True).lower(
            parameters, updater, *rest
        )
    else:
        infer = functools.partial(network.apply, marked=False)
        step = jax.jit(lambda *args: infer(*args)[0], keep_unused=True).lower(parameters, *rest)
    used: Any = step.compile().memory_analysis()
    held = used.argument_size_in_bytes + used.output_size_in_bytes - used.alias_size_in_bytes
    return held + used.temp_size_in_bytes
