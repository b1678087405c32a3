"""The summary's training total, beside XLA's own analysis of a compiled training step."""

from typing import Any

import flax.linen as nn
import jax
import optax
from jax import Array
from rich.table import Table

import jaxops.linen as layers
from benchmarks.timing import table


def _networks() -> dict[str, tuple[list[Any], tuple[int, ...]]]:
    images = [
        layer for n in (32, 64, 128) for layer in (nn.Conv(n, (3, 3)), nn.relu, layers.MaxPool(2))
    ]
    series = [layer for n in (64, 64) for layer in (nn.Conv(n, (9,)), nn.relu, layers.AvgPool(4))]
    dense = [layer for n in (2048, 2048) for layer in (nn.Dense(n), nn.relu)]
    return {
        "2-D convolutions, max pools": ([*images, layers.GlobalAvgPool()], (32, 64, 64, 3)),
        "1-D convolutions, average pools": ([*series, layers.GlobalMaxPool()], (64, 1024, 8)),
        "Dense layers": (dense, (128, 784)),
    }


def _xla_bytes(model: nn.Module, shape: tuple[int, ...], optimizer: Any) -> int:
    def step(parameters: Any, state: Any, x: Array) -> Any:
        gradients = jax.grad(lambda p: optax.l2_loss(model.apply(p, x)).mean())(parameters)
        updates, state = optimizer.update(gradients, state)
        return optax.apply_updates(parameters, updates), state

    x = jax.ShapeDtypeStruct(shape, "float32")
    parameters = jax.eval_shape(model.init, jax.random.key(0), x)
    state = jax.eval_shape(optimizer.init, parameters)
    used: Any = (
        jax.jit(step, donate_argnums=(0, 1)).lower(parameters, state, x).compile().memory_analysis()
    )
    return (
        used.argument_size_in_bytes
        + used.output_size_in_bytes
        + used.temp_size_in_bytes
        - used.alias_size_in_bytes
    )


def against_xla() -> Table:
    result, adam = table("Network", "summary MB", "XLA MB", "ratio"), optax.adam(1e-3)
    for name, (body, shape) in _networks().items():
        model = nn.Sequential([*body, nn.Dense(10)])
        ours = layers.summary(model, shape, optimizer=adam).training_bytes
        xla = _xla_bytes(model, shape, adam)
        result.add_row(name, f"{ours / 1e6:.1f}", f"{xla / 1e6:.1f}", f"{ours / xla:.2f}")
    return result
