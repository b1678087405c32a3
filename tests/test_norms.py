import math

import generate
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from compare import assert_close, under_each_method

import jaxops

NORMS = {
    "lp": (lambda x, p: jaxops.lp_pool(x, x.size, p=p)[0], np.sum),
    "gem": (lambda x, p: jaxops.gem_pool(x, p=p, eps=0), np.mean),
}


@pytest.mark.parametrize("scale", [1e-30, 1e30, 2e37])
@pytest.mark.parametrize("p", [2, 3.5, 100])
@pytest.mark.parametrize("name", NORMS)
def test_no_overflow_or_underflow(name, p, scale):
    norm, total = NORMS[name]
    x = np.array([1, 8, 3, 4, 0, 2, 1, 1, 5, 2, 1])
    unit = total(x.astype(float) ** p) ** (1 / p)
    value, gradient = jax.value_and_grad(norm)(np.float32(scale * x), p)
    np.testing.assert_allclose(value, scale * unit, rtol=1e-5)
    assert_close(gradient, (x / unit) ** (p - 1) * total(np.eye(11)[0]))


@pytest.mark.parametrize(
    ("dtype", "exponents"), [("float32", range(-125, 125)), ("float64", range(-1021, 1021))]
)
def test_the_two_norm_is_exact_at_every_scale(dtype, exponents):
    scales = 2.0 ** np.array(exponents)[:, None]
    with jax.enable_x64(dtype == "float64"):
        norms = jaxops.lp_pool((scales * [3, -4]).astype(dtype), 2, axes=1)
    np.testing.assert_array_equal(norms, 5 * scales)


@pytest.mark.parametrize("spoilt", [math.nan, math.inf])
@pytest.mark.parametrize("p", [2, 3])
@pytest.mark.parametrize("strides", [2, 3])
def test_an_element_past_the_last_window_has_no_gradient(strides, p, spoilt):
    x = jnp.array([1.0, 1.0, 1.0, spoilt])
    gradient = jax.grad(lambda x: jaxops.lp_pool(x, 3, strides=strides, p=p).sum())(x)
    assert_close(gradient, [3 ** (1 / p - 1)] * 3 + [0])


def test_a_small_exponent_does_not_overflow():
    result = jaxops.lp_pool(jnp.full(4, 1e-30), 4, p=0.01)
    np.testing.assert_allclose(result, [1e-30 * 4.0**100], rtol=1e-4)


@pytest.mark.parametrize("name", NORMS)
def test_gradient_of_the_exponent(name):
    norm, total = NORMS[name]
    x, p, step = np.array([0, 0.5, 2, 3, 0, 1, 1, 4, 2, 0.25, 1]), 2.5, 1e-6
    above, below = (total(x**q) ** (1 / q) for q in (p + step, p - step))
    assert_close(jax.grad(norm, 1)(np.float32(x), p), (above - below) / (2 * step))
    assert jax.grad(norm, 1)(jnp.zeros(11), p) == 0


@pytest.mark.parametrize("name", NORMS)
def test_traced_exponents(name):
    norm, x = jax.jit(NORMS[name][0]), jnp.array([1.0, 3.0, 3.0])
    assert all(np.isnan(norm(x, p)) for p in (0.0, -1.0, math.nan))
    value, gradient = jax.value_and_grad(norm)(x, math.inf)
    assert value == 3
    np.testing.assert_array_equal(gradient, [0, 1, 0])


def test_the_two_norm_has_its_curvature_at_a_zero_element():
    hessian = jax.hessian(lambda x: jaxops.lp_pool(x, 2)[0])(jnp.array([0.0, 4.0]))
    assert_close(hessian, [[0.25, 0], [0, 0]])


@pytest.mark.parametrize("name", NORMS)
def test_a_huge_exponent_gives_the_maximum(name):
    x = np.random.default_rng(0).uniform(1, 2, (50, 11)).astype(np.float32)
    values, gradients = jax.vmap(jax.value_and_grad(NORMS[name][0]), (0, None))(x, 1e9)
    assert_close(values, x.max(1))
    np.testing.assert_array_equal(np.sign(gradients), x == x.max(1, keepdims=True))


@pytest.mark.parametrize("name", NORMS)
def test_a_traced_two_has_the_curvature_of_a_static_one(name):
    norm, total = NORMS[name]
    hessian = jax.jit(jax.hessian(norm))(jnp.array([0.0, 2.0]), 2.0)
    assert_close(hessian, np.diag([0.5 * total([1, 0]) ** 0.5, 0]), terms=0.5)


@pytest.mark.parametrize("p", [1e-30, 1e-8, 1e-5])
def test_a_tiny_exponent_gives_the_geometric_mean(p):
    value, gradient = jax.value_and_grad(NORMS["gem"][0])(jnp.array([1.0, 4.0]), p)
    assert_close(value, 2)
    assert_close(gradient, [1, 0.25])


@pytest.mark.parametrize("axes", [(1, 2), (2, 3)])
def test_an_exponent_for_each_channel(axes):
    x = np.random.default_rng(0).uniform(0.5, 2, (2, 3, 3, 3)).astype(np.float32)
    p = np.float32([1, 2.5, 6])

    def expected(p):
        each = np.reshape(p, (3, 1, 1)) if axes == (2, 3) else p
        return (x.astype(float) ** each).mean(axes) ** (1 / p)

    assert_close(jaxops.gem_pool(x, p=p, axes=axes), expected(p))
    assert_close(jaxops.gem_pool(x, p=[2.0], axes=axes), expected(np.full(3, 2.0)))
    slopes = (expected(np.float64(p) + 1e-6) - expected(np.float64(p) - 1e-6)).sum(0) / 2e-6
    assert_close(jax.grad(lambda p: jaxops.gem_pool(x, p=p, axes=axes).sum())(p), slopes)


@pytest.mark.parametrize("p", [2, 3])
def test_the_curvature_of_overlapping_windows_at_any_scale(p):
    x, expected = np.array([1.0, -0.5, 1.25, 0.75]), np.zeros((4, 4))
    for window in (slice(0, 3), slice(1, 4)):
        norm = np.linalg.norm(x[window], p)
        ratio = x[window] / norm
        slope = ratio * abs(ratio) ** (p - 2)
        bend = np.diag(abs(ratio) ** (p - 2)) - np.outer(slope, slope)
        expected[window, window] += (p - 1) * bend / norm

    def total(x):
        return jaxops.lp_pool(x, 3, strides=1, p=p).sum()

    for hessian in (jax.hessian(total), jax.jacfwd(jax.jacfwd(total)), jax.jacrev(jax.grad(total))):
        compiled = jax.jit(hessian)
        for scale in (1e-15, 1e-3, 0.5, 1, 30, 1e15):
            assert_close(compiled(np.float32(scale * x)), expected / scale, terms=1 / scale)


@pytest.mark.parametrize("value", [0.0, 1e-30, 1e30])
@pytest.mark.parametrize("p", [2, 3, 4])
@pytest.mark.parametrize("window", [None, 27])
@pytest.mark.wide
def test_an_input_that_is_a_constant_to_the_compiler(window, p, value):
    def norms(x):
        if window is None:
            return jaxops.reduce(x, "lp", axis=1, p=p)
        return jaxops.lp_pool(x, window, strides=3, padding="same", p=p)

    def of_a_constant():
        y, backward = jax.vjp(norms, jnp.full((1, 12, 2), value, "float32"))
        return y, backward(jnp.ones_like(y) / (y.size // 2))[0]

    for y, gradient in under_each_method(of_a_constant):
        np.testing.assert_allclose(y, value * 12 ** (1 / p), rtol=1e-5)
        np.testing.assert_allclose(gradient, (value > 0) * 12 ** (1 / p - 1), rtol=1e-5)


@pytest.mark.parametrize("scale", [1e-30, 2e-20, 1e-10, 1, 1e19, 1e30])
def test_one_row_of_an_l2_norm_may_leave_the_range_of_its_squares(scale):
    x = generate.normal(9, 600) * np.float32([1] * 8 + [scale])[:, None]
    expected = np.linalg.norm(x.astype(float), axis=1)
    np.testing.assert_allclose(jaxops.reduce(x, "lp", 1), expected, rtol=2e-6)
