"""The two things that are timed for a JAX function: its forward pass, and a training step."""

from collections.abc import Callable
from typing import Any

import jax
from jax import Array


def training_step(function: Callable[..., Array]) -> Callable[..., list[Array]]:
    """The forward and the backward pass, with the cotangent as the first argument."""

    def step(cotangent: Array, x: Array, *rest: Array) -> list[Array]:
        y, backward = jax.vjp(lambda x: function(x, *rest), x)
        return [y, *backward(cotangent.astype(y.dtype))]

    return step


def timed_call(function: Callable[..., Any], *arguments: Any) -> Callable[[], Any]:
    compiled, arguments = jax.jit(function), jax.device_put(arguments)
    return lambda: jax.block_until_ready(compiled(*arguments))
