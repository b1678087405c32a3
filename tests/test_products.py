"""Products do not overflow on the way, and their derivatives are exact at zeros."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from compare import assert_close, interpreted, under_each_method
from hypothesis import given
from hypothesis import strategies as st

import jaxops

PRODUCTS = {
    "reduce": jaxops.reduce_prod,
    "pool": lambda x: jaxops.prod_pool(x, x.size, strides=1, padding=[(0, 1)])[0],
    "segment": lambda x: jaxops.segment_prod(x, np.ones(x.size, int), 2)[1],
}
each_product = pytest.mark.parametrize("product", PRODUCTS.values(), ids=PRODUCTS)


@each_product
def test_partial_products_do_not_overflow(product):
    alternating, fifties = np.tile([2, 0.5], 128), np.r_[0, [50] * 255]
    x = np.float32([alternating, np.sort(alternating), fifties, fifties[::-1]])
    for y, gradient in under_each_method(jax.vmap(jax.value_and_grad(product)), x):
        assert y.tolist() == [1, 1, 0, 0]
        np.testing.assert_array_equal(gradient[:2], 1 / x[:2])
        np.testing.assert_array_equal(gradient[2:], np.where(x[2:] == 0, np.inf, 0))


@each_product
def test_factors_of_any_size_in_any_order(product):
    step = jax.jit(lambda x: (product(x), jax.grad(product)(x), jax.jacfwd(product)(x)))

    @given(st.lists(st.integers(-125, 125), min_size=6, max_size=6), st.permutations(range(12)))
    def check(half, order):
        exponents = np.array([*half, *(1 - e for e in half)])[order]
        y, *gradients = step(np.float32(-1.25 * 2.0**exponents))
        assert_close(y, 1.25**12 * 2.0**6)
        for gradient in gradients:
            assert_close(gradient, -(1.25**11) * 2.0 ** (6 - exponents))

    check()


@each_product
def test_zero_times_infinity_is_nan(product):
    assert np.isnan(product(jnp.array([0, 2, jnp.inf])))
    assert product(jnp.array([-3, 1e-30, jnp.inf])) == -np.inf


@each_product
def test_the_hessian_at_zeros(product):
    hessian = jax.jit(jax.hessian(product))
    for zeros in ([], [4], [0, 10], [1, 2, 3]):
        x = np.linspace(0.5, 2, 11, dtype=np.float32)
        x[zeros] = 0
        expected = [[(i != j) * np.delete(x, [i, j]).prod() for i in range(11)] for j in range(11)]
        assert_close(hessian(x), expected)


@each_product
def test_the_gradient_when_only_the_whole_underflows(product):
    x = np.ones(20, np.float32)
    x[[3, 17]] = 1e-30, 2e-30
    value, gradient = jax.value_and_grad(product)(x)
    assert value == 0
    np.testing.assert_allclose(gradient[np.array([3, 17])], [2e-30, 1e-30], rtol=1e-6)


@each_product
def test_complex_factors(product):
    x = np.complex64([3e30j, 2e30, 1e-30 + 1e-30j, 1e-30j])
    np.testing.assert_allclose(product(x), -6 - 6j, rtol=1e-6)


def test_a_subnormal_factor_counts_as_zero_on_hardware_that_keeps_it():
    """The CPU flushes such numbers, but StableHLO's interpreter, like a GPU, does not."""
    x = np.float32([1e-39, 1e30, 2])
    for function in (jaxops.reduce_prod, lambda x: jax.value_and_grad(jaxops.reduce_prod)(x)[0]):
        assert interpreted(function, x, platform="cuda") == 0
    assert interpreted(jnp.prod, x, platform="cuda") > 0


def test_nine_factors_at_the_ends_of_the_range():
    big, small = 2.0**127, 2.0**-126
    rows = [[big] * 8 + [0], [small] * 8 + [np.inf], [big] * 4 + [small] * 4 + [-3], [big] * 9]
    images = np.float32(rows).reshape(4, 3, 3, 1)
    for y in under_each_method(lambda x: jaxops.prod_pool(x, 3, padding=1, strides=1), images):
        assert y[:, 1, 1, 0].tolist() == [0, np.inf, -48, np.inf]
