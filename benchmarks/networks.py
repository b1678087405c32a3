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
from benchmarks.workloads import WORKLOADS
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


class Sandwich(nn.Module):
    op: Callable[[Array], Array]

    @nn.compact
    def __call__(self, x: Array) -> Array:
        x = self.op(nn.relu(nn.BatchNorm(use_running_average=False)(x)))
        return nn.Conv(16, (1, 1))(x)


def _sandwich_step(model: nn.Module, training: bool, variables: Any, x: Array) -> Any:
    def loss(parameters: Any, x: Array) -> Array:
        y, _ = model.apply(variables | {"params": parameters}, x, mutable="batch_stats")
        return jnp.square(y).mean()

    return (jax.value_and_grad(loss, (0, 1)) if training else loss)(variables["params"], x)


def sandwiches(batch_factor: int) -> Table:
    """Each op between a BatchNorm with relu and a convolution."""
    figures = [f"{mode} {unit}" for mode in ("training", "forward") for unit in ("ms", "vs stock")]
    result = table("Between layers", *figures)
    names = ("resnet_stem", "vgg", "sppf", "inception", "densenet", "pyramid", "reflect_pad")
    for w in (w.batched(batch_factor) for w in WORKLOADS if w.name in names):
        (x,), models = w.inputs(), [Sandwich(op) for op in (w.ours, *w.stock_forms())]
        variables, cells = models[0].init(jax.random.key(0), x[:1]), []
        for training in (True, False):
            steps = [functools.partial(_sandwich_step, model, training) for model in models]
            ours, *stock = race({step: timed_call(step, variables, x) for step in steps}).values()
            cells += [f"{ours:.1f}", f"{min(stock) / ours:.2f}x"]
        result.add_row(w.name, *cells)
    return result
