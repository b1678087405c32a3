"""Whole training steps, in which XLA fuses pooling with its neighbours."""

import functools
from collections.abc import Callable
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
import optax
from jax import Array
from rich.table import Table

from benchmarks.steps import timed_call
from benchmarks.timing import race, table
from jaxops.compat import flax as drop_in


class Vgg(nn.Module):
    max_pool: Callable[..., Array]
    dtype: Any

    @nn.compact
    def __call__(self, x: Array) -> Array:
        for features in (32, 64, 128):
            x = nn.relu(nn.Conv(features, (3, 3), dtype=self.dtype)(x))
            x = self.max_pool(x, (2, 2), (2, 2))
        return nn.Dense(10)(x.mean((1, 2)))


class Sppf(nn.Module):
    max_pool: Callable[..., Array]
    dtype: Any

    @nn.compact
    def __call__(self, x: Array) -> Array:
        pyramid = [nn.silu(nn.Conv(128, (1, 1), dtype=self.dtype)(x))]
        for _ in range(3):
            pyramid.append(self.max_pool(pyramid[-1], (5, 5), (1, 1), "SAME"))
        x = nn.silu(nn.Conv(256, (1, 1), dtype=self.dtype)(jnp.concatenate(pyramid, -1)))
        return nn.Dense(10)(x.mean((1, 2)))


def _step(model: nn.Module, parameters: Any, x: Array) -> Any:
    def loss(parameters: Any) -> Array:
        logits: Any = model.apply(parameters, x)
        return optax.softmax_cross_entropy_with_integer_labels(
            logits, jnp.arange(len(x)) % 10
        ).mean()

    return jax.tree.map(lambda p, g: p - 0.1 * g, parameters, jax.grad(loss)(parameters))


def networks(batch_factor: int) -> Table:
    result = table("Training step", "jaxops ms", "Flax ms", "speed-up")
    for network, shape in ((Vgg, (64, 64, 3)), (Sppf, (20, 20, 256))):
        x = jax.random.normal(jax.random.key(0), (8 * batch_factor, *shape))
        for dtype in ("float32", "bfloat16"):
            models = [network(pool, dtype) for pool in (drop_in.max_pool, nn.max_pool)]
            parameters = models[0].init(jax.random.key(1), x)
            steps = [timed_call(functools.partial(_step, m), parameters, x) for m in models]
            ours, theirs = race(dict(enumerate(steps))).values()
            name = f"{network.__name__.upper()}, {dtype}"
            result.add_row(name, f"{ours:.1f}", f"{theirs:.1f}", f"{theirs / ours:.2f}x")
    return result
