"""A large mean, or one huge value, costs a variance no accuracy."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from compare import assert_close, under_each_method
from generate import normal
from numpy.lib.stride_tricks import sliding_window_view

import jaxops

# Each has the deviation of every run of 25 of 100 elements.
DEVIATIONS = {
    "pool": lambda x: jaxops.std_pool(x, 25),
    "reduce": lambda x: jaxops.reduce_std(x.reshape(4, 25), 1),
    "segment": lambda x: jaxops.segment_std(x, np.arange(100) // 25, 4),
}
each_deviation = pytest.mark.parametrize("deviation", DEVIATIONS.values(), ids=DEVIATIONS)


@each_deviation
def test_a_large_mean_and_a_constant_group(deviation):
    x = 1e4 + normal(100)
    x[25:50] = x[25]
    away = x.reshape(4, 25).astype(float)
    away -= away.mean(1, keepdims=True)
    expected = away.std(1)
    expected[1] = 0

    def both(x):
        return deviation(x), jax.grad(lambda x: deviation(x).sum())(x)

    for y, gradient in under_each_method(both, x):
        assert_close(y, expected)
        slopes = away / 25 / np.where(expected, expected, np.inf)[:, None]
        assert_close(gradient, slopes.ravel(), terms=0.04 * np.repeat(expected > 0, 25))


@pytest.mark.parametrize("huge", [1e18, np.inf, np.nan])
def test_a_huge_value_spoils_only_its_windows(huge):
    x = 1e4 + normal(400)
    clean = sliding_window_view(x.astype(float), 101).var(1)
    x[150] = huge
    apart = np.r_[:50, 151:300]
    for y in under_each_method(lambda x: jaxops.var_pool(x, 101, strides=1), x):
        assert_close(y[apart], clean[apart])
        assert not (y[50:151] < 1e30).any()


def test_complex_input_gives_a_real_variance():
    x = np.complex64([1 + 2j, 3, -1j, 4 - 1j])
    assert jaxops.reduce_var(x).dtype == "float32"
    assert_close(jaxops.reduce_var(x, ddof=1), x.var(ddof=1))
    assert_close(jaxops.std_pool(jnp.array(x), 2), x.reshape(2, 2).std(1))


@pytest.mark.parametrize("at", range(3))
def test_a_far_element_without_weight_costs_no_accuracy(at):
    x, weights = np.float32([0.1, 0.2, 0.4, 0.8]), np.arange(4) != at
    x[at] = 1e7
    expected = [x[i : i + 3][weights[i : i + 3]].astype(float).var() for i in range(2)]
    pool = functools.partial(jaxops.var_pool, window=3, strides=1, weights=np.float32(weights))
    for y in under_each_method(pool, x):
        assert_close(y, expected)


@pytest.mark.parametrize("scale", [1e8, 1e15, 1e30])
def test_large_elements_that_weigh_nothing_beside_one_another(scale):
    """A whole stage of a long window, or the start of a prefix, may have no weight at all."""
    x, weights = np.float32(np.arange(1, 25) * scale), np.float32(np.arange(24) >= 20)

    def spreads(x):
        running = jaxops.cumulative(x, "std", weights=weights)[-1]
        return jaxops.std_pool(x, 23, strides=1, weights=weights)[-1], running

    for found in under_each_method(spreads, x):
        assert_close(np.stack(found), [np.std(np.float64(x[20:]))] * 2)
