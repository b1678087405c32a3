"""Tracing a sequential model one layer at a time, on shapes alone."""

import collections
import functools
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax.extend.core import jaxprs_in_params

from jaxops._ops import operands
from jaxops._plan import arguments
from jaxops._plan.errors import BadType, BadValue, show
from jaxops._plan.memory import LayerMemory
from jaxops._plan.sizes import known
from jaxops._summary.reach import Reach, Reaches, propagate
from jaxops._summary.report import LayerSummary, ReceptiveField, Summary

# Primitives whose results XLA stores. The last is a jaxops fence.
STORED = ("conv_general_dilated", "dot_general", "reduce_window_sum", "custom_linear_solve")
# Primitives that read a stored result into a further step.
FUSED = ("gather", "slice", "pad", "reduce", "reduce_sum")


class Network(NamedTuple):
    """A sequential model, in terms that suit either module system."""

    layers: list[Any]
    parameters: Any
    state: Any
    call: Callable[..., Any]  # (layer index, parameters, state, *inputs) -> outputs
    parameter_owner: Callable[[Any], int]  # the layer index for a leaf's path
    state_owner: Callable[[Any], int]


def check_model(model: Any, sequential: type) -> None:
    if not isinstance(model, sequential):
        raise BadType(
            f"model is of type {type(model).__name__}; wrap its layers in the Sequential "
            f"of {sequential.__module__}"
        )


def input_spec(input_shape: Any, dtype: Any) -> jax.ShapeDtypeStruct:
    shape = arguments.shape(input_shape, "input_shape")
    if not shape or not known(*shape):
        raise BadValue(f"input_shape={shape} is incomplete; give every size, the batch's included")
    return jax.ShapeDtypeStruct(shape, jax.dtypes.canonicalize_dtype(operands.numeric_dtype(dtype)))


def summarise(network: Network, x: jax.ShapeDtypeStruct, optimizer: Any) -> Summary:
    parameters = _by_owner(network.parameters, network.parameter_owner)
    state = _by_owner(network.state, network.state_owner)
    updater = _updater_state(network, optimizer)

    rows, trail = [], []
    inputs: Any = x
    reaches: list[Reaches] = [tuple(Reach(axis) for axis in range(x.ndim))]
    for index, layer in enumerate(network.layers):
        name, forward = _name(layer), functools.partial(_forward, network, index)
        weights = network.parameters, network.state
        try:
            traced, outputs = jax.make_jaxpr(forward, return_shape=True)(*weights, inputs)
        except (TypeError, ValueError) as error:
            error.add_note(f"In layer {index} of the model, {name}.")
            raise
        memory = LayerMemory(
            inputs=_bytes(_differentiable(inputs)),
            outputs=_bytes(outputs),
            parameters=_bytes(parameters[index]),
            state=_bytes(state[index]),
            updater=_bytes(updater[index]),
            working=max(list(_stored_bytes(traced.jaxpr))[:-1], default=0),
            cache=_cache_bytes(forward, *weights, inputs),
        )
        reaches = _reaches(layer, traced.jaxpr, inputs, reaches, len(jax.tree.leaves(outputs)))
        count = sum(leaf.size for leaf in parameters[index])
        rows.append((name, jax.tree.leaves(outputs)[0].shape, count, memory))
        trail.append(reaches[0])
        inputs = outputs

    axes = _spatial_axes(x.ndim, trail)
    layers = tuple(
        LayerSummary(name, shape, count, _field(reach, axes, x.shape), memory)
        for (name, shape, count, memory), reach in zip(rows, trail, strict=True)
    )
    return Summary(layers, LayerMemory(updater=_bytes(updater[None])))


def _forward(network: Network, index: int, parameters: Any, state: Any, inputs: Any) -> Any:
    call = functools.partial(network.call, index, parameters, state)
    if isinstance(inputs, dict):
        return call(**inputs)
    return call(*inputs) if isinstance(inputs, tuple) else call(inputs)


def _name(layer: Any) -> str:
    layer = layer.func if isinstance(layer, functools.partial) else layer
    return getattr(layer, "__name__", type(layer).__name__)


def _bytes(tree: Any) -> int:
    return sum(leaf.size * leaf.dtype.itemsize for leaf in jax.tree.leaves(tree))


def _differentiable(tree: Any) -> list[Any]:
    return [leaf for leaf in jax.tree.leaves(tree) if jnp.issubdtype(leaf.dtype, jnp.inexact)]


def _by_owner(tree: Any, owner: Callable[[Any], int | None]) -> dict[int | None, list[Any]]:
    groups = collections.defaultdict(list)
    for path, leaf in jax.tree.leaves_with_path(tree):
        groups[owner(path)].append(leaf)
    return groups


def _updater_state(network: Network, optimizer: Any) -> dict[int | None, list[Any]]:
    if optimizer is not None and not hasattr(optimizer, "init"):
        raise BadType(f"{show('optimizer', optimizer)} has no init; use one like optax.adam(1e-3)")
    paths = {path for path, _ in jax.tree.leaves_with_path(network.parameters)}

    def owner(path: Any) -> int | None:
        # An optimizer keeps copies of the parameters' tree, so a path ends in a parameter's.
        tails = (path[start:] for start in range(len(path)))
        return next((network.parameter_owner(tail) for tail in tails if tail in paths), None)

    return _by_owner(optimizer and jax.eval_shape(optimizer.init, network.parameters), owner)


def _stored_bytes(jaxpr: Any) -> Iterator[int]:
    """The bytes that each step of a layer stores, in order. The last step makes its output."""
    for equation in jaxpr.eqns:
        if equation.primitive.name in STORED:
            yield _bytes(equation.outvars[0].aval)
        elif equation.primitive.name in FUSED:
            yield 0
        elif inner := list(jaxprs_in_params(equation.params)):
            yield from _stored_bytes(inner[0])  # of a choice by platform, that for CPU


def _cache_bytes(forward: Callable[..., Any], parameters: Any, state: Any, inputs: Any) -> int:
    """What the backward pass keeps, beyond the layer's inputs, weights and outputs."""

    def with_residuals(parameters: Any, state: Any, inputs: Any) -> Any:
        return jax.vjp(lambda p, x: forward(p, state, x), parameters, inputs)

    trace = jax.make_jaxpr(with_residuals, return_shape=True)
    traced, (outputs, _) = trace(parameters, state, inputs)
    jaxpr = traced.jaxpr
    varies = propagate(jaxpr, [(None,)] * len(jaxpr.invars))  # constants cost no memory
    results = [v if reach else None for v, reach in zip(jaxpr.outvars, varies, strict=True)]
    counted = {*jaxpr.invars, *results[: len(jax.tree.leaves(outputs))]}
    return _bytes([variable.aval for variable in set(results) - counted if variable is not None])


def _reaches(
    layer: Any, jaxpr: Any, inputs: Any, reaches: list[Reaches], count: int
) -> list[Reaches]:
    if hasattr(layer, "_with_same_reach"):  # a plainer op that reads the same elements
        plainer = jax.make_jaxpr(layer._with_same_reach())(jax.tree.leaves(inputs)[0])
        return propagate(plainer.jaxpr, reaches[:1]) * count
    weights: list[Reaches] = [()] * (len(jaxpr.invars) - len(reaches))
    return propagate(jaxpr, weights + reaches)


def _spatial_axes(rank: int, trail: Sequence[Reaches]) -> tuple[int, ...]:
    """All but the batch and the channels, which are last unless windows slide along that axis."""
    sliding = {
        axis
        for reaches in trail
        for axis, reach in enumerate(reaches)
        if reach and reach.axis is not None and (reach.start, reach.size, reach.step) != (0, 1, 1)
    }
    channels = next((axis for axis in (rank - 1, 1) if axis not in sliding), None)
    return tuple(axis for axis in range(1, rank) if axis != channels)


def _field(reaches: Reaches, axes: tuple[int, ...], shape: Sequence[int]) -> ReceptiveField | None:
    figures: list[tuple[int, int | None, float | None]] = []
    if not any(reaches):
        return None
    for axis in axes:
        reach = reaches[axis]
        if reach is None:
            return None
        if reach.axis is None:
            seen = min(reach.start + reach.size, shape[axis]) - max(reach.start, 0)
            figures.append((seen, None, None))
        elif reach.merged_length:
            figures.append((reach.size, None, None))
        else:
            figures.append((reach.size, reach.step, reach.start + (reach.size - 1) / 2))
    size, step, offset = zip(*figures, strict=True) if figures else ((), (), ())
    return ReceptiveField(axes, size, step, offset)
