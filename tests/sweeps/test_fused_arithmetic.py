"""Every op behind fused multiply-adds.

XLA copies a cheap producer into each of its consumers, and rounds it differently in each. An op
that compares two reads of its input then finds no match.
"""

import catalogue
import flax.linen as nn
import jax
import numpy as np
import pytest
from catalogue import COVER, Case
from compare import under_each_method
from generate import normal

import jaxops

CALLS = [(name, {}) for name in COVER]
CALLS += [(name, {"p": p}) for name in catalogue.taking("p") for p in (np.inf, 2.5)]


def arithmetic(u, w):
    return u * u + w * w + 0.5


@pytest.mark.parametrize("channels", [1, 3, 4])
@pytest.mark.parametrize(("name", "more"), CALLS, ids=str)
def test_an_op_behind_arithmetic(name, more, channels):
    u, w = 0.5 * normal(2, 3, 33, 17, channels)
    # NumPy would round each product, and the variance of two close elements shows that last digit.
    case = Case(name, np.asarray(jax.jit(arithmetic)(u, w)), **more)

    def step(u, w, cotangent):
        return case.step(arithmetic(u, w), cotangent)

    # A stored input is in no danger, so no two methods may share one.
    def apart(u, w, cotangent):
        return step(*jax.lax.optimization_barrier((u, w)), cotangent)

    case.check(jax.jit(step)(u, w, case.cotangent))
    if channels == 3:
        for results in under_each_method(apart, u, w, case.cotangent):
            case.check(results)


@pytest.mark.parametrize("channels", [1, 3, 4])
@pytest.mark.parametrize("name", catalogue.taking("return_indices"))
def test_no_winner_is_lost_behind_arithmetic(name, channels):
    u, w = normal(2, 16, 257, 3, channels)
    case = Case(name, u * u + w * w)
    indexed = catalogue.op(name, return_indices=True)
    indices = jax.jit(lambda u, w: indexed(u * u + w * w)[1])(u, w)
    np.testing.assert_array_equal(indices, case.expected.indices)
    gradient = jax.jit(jax.grad(lambda u, w: case.op(u * u + w * w).sum()))(u, w)
    np.testing.assert_array_equal(gradient != 0, case.expected.gradient != 0)


@pytest.mark.parametrize("name", ["std_pool", "reduce_std", "segment_std"])
def test_equal_elements_stay_equal_behind_arithmetic(name):
    u, w = np.broadcast_to(normal(2, 16, 1, 1, 3), (2, 16, 33, 17, 3))
    assert not jax.jit(lambda u, w: catalogue.op(name)(arithmetic(u, w)))(u, w).any()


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
