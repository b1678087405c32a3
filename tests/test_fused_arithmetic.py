"""Every op behind fused multiply-adds.

XLA copies a cheap producer into each of its consumers, and rounds it differently in each. An op
that compares two reads of its input then finds no match.
"""

import catalogue
import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxops


def normal(*shape, seed=0):
    return np.random.default_rng(seed).standard_normal(shape, np.float32)


@pytest.mark.parametrize("channels", [1, 3, 4])
@pytest.mark.parametrize("name", [n for n in catalogue.NAMES if n != "max_unpool"])
def test_an_op_gives_what_it_gives_on_a_stored_input(name, channels):
    u, w = 0.5 * normal(2, 3, 33, 17, channels)
    op = catalogue.op(name, **({"p": np.inf} if name in ("lp_pool", "gem_pool") else {}))

    def step(x):
        y, backward = jax.vjp(op, x)
        return y, backward(jnp.ones_like(y))[0]

    def arithmetic(u, w):
        return u * u + w * w + 0.5

    fused = jax.jit(lambda u, w: step(arithmetic(u, w)))(u, w)
    for actual, expected in zip(fused, jax.jit(step)(arithmetic(u, w)), strict=True):
        np.testing.assert_allclose(actual, expected, rtol=1e-4)


def test_batch_norm_keeps_the_gradient_of_every_window():
    x, norm = normal(4, 33, 33, 3), nn.BatchNorm(use_running_average=False)
    variables = norm.init(jax.random.key(0), x)

    def total(parameters, x):
        y, _ = norm.apply(variables | {"params": parameters}, x, mutable="batch_stats")
        return jaxops.max_pool(y, 3, strides=2, padding=1).sum()

    shifted = jax.tree.map(lambda p: p + 0.3, variables["params"])
    assert jax.jit(jax.grad(total))(shifted, x)["bias"].tolist() == [4 * 17 * 17] * 3


def test_every_window_has_an_index():
    def indices(x, a):
        return jaxops.max_pool(x * x + a * a, 3, strides=2, padding=1, return_indices=True)[1]

    assert jax.jit(indices)(normal(16, 101, 1), np.float32([0.7])).min() >= 0


def test_every_maximum_has_a_gradient():
    gradient = jax.jit(jax.grad(lambda u, w: jaxops.reduce_max(u * u + w * w, 1).sum()))
    assert np.count_nonzero(gradient(*normal(2, 64, 257, 4))) == 64 * 4
