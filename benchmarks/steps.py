"""The two things that are timed for a JAX function: its forward pass, and a training step."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
from jax import Array


class Entry(NamedTuple):
    """A timed call, and what turns its result into arrays in the layout of jaxops."""

    run: Callable[[], Any]
    to_numpy: Callable[[Any], Sequence[Any]] = list


def host_entry(run: Callable[[], Any], restore: Callable[[Any], Any] = lambda y: y) -> Entry:
    """A call that has one result, which `restore` lays out as jaxops does."""
    return Entry(run, lambda y: [restore(y)])


def training_step(function: Callable[..., Array]) -> Callable[..., list[Array]]:
    """The forward and the backward pass, with the cotangent as the first argument."""

    def step(cotangent: Array, x: Array, *rest: Array) -> list[Array]:
        y, backward = jax.vjp(lambda x: function(x, *rest), x)
        return [y, *backward(cotangent.astype(y.dtype))]

    return step


def timed_call(function: Callable[..., Any], *arguments: Any) -> Callable[[], Any]:
    compiled, arguments = jax.jit(function), jax.device_put(arguments)
    return lambda: jax.block_until_ready(compiled(*arguments))


def jax_entry(
    function: Callable[..., Array], inputs: Sequence[Any], cotangent: Any = None
) -> Entry:
    """The forward pass, or given a cotangent, a training step."""
    if cotangent is None:
        return Entry(timed_call(lambda *arrays: [function(*arrays)], *inputs))
    return Entry(timed_call(training_step(function), cotangent, *inputs))
