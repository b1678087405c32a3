import functools

import generate
import jax
import jax.numpy as jnp
import numpy as np
import pytest
import reference
from generate import pick, seeds

import jaxops

MODES = ["constant", "reflect", "symmetric", "edge", "wrap"]


def random_case(rng, large=False):
    shape, axes = generate.shape_around(rng, rng.integers(1, 9, rng.integers(1, 4)), large)
    while True:
        padding = [tuple(pick(rng, [-2, -1, 0, 1, 2, 3, 19]) for _ in "lh") for _ in axes]
        if all(
            shape[a] + min(lo, 0) + min(hi, 0) > 0
            for a, (lo, hi) in zip(axes, padding, strict=True)
        ):
            return shape, padding, axes


@pytest.mark.parametrize("seed", seeds(5))
@pytest.mark.parametrize("mode", MODES)
def test_values_and_gradients(mode, seed):
    rng = generate.generator("pad", mode, seed)
    shape, padding, axes = random_case(rng, large=seed == 0)
    x, value = generate.data(rng, shape, hostile=True), -2.5 * (mode == "constant")

    def expect(cotangent):
        gradient = reference.pad_gradient(shape, cotangent, padding, axes, mode)
        return reference.Result(reference.pad(x, padding, axes, mode, value), None, gradient)

    function = functools.partial(jaxops.pad, padding=padding, mode=mode, value=value, axes=axes)
    generate.check_values_and_gradient(function, x, expect, rng)


@pytest.mark.parametrize("dtype", generate.DTYPES)
@pytest.mark.parametrize("mode", ["constant", "reflect"])
def test_dtypes(mode, dtype):
    rng = generate.generator("pad", mode, dtype)
    shape, padding, axes = random_case(rng)
    x = generate.data(rng, shape, dtype)
    with jax.enable_x64("64" in dtype):
        result = jaxops.pad(x, padding, mode=mode, axes=axes)
    np.testing.assert_array_equal(result, reference.pad(x, padding, axes, mode), strict=True)


def test_the_value_is_differentiable():
    assert jax.grad(lambda value: jaxops.pad(jnp.ones(3), [(1, 4)], value=value).sum())(0.0) == 5


def test_cropping_everything_leaves_the_padding():
    np.testing.assert_array_equal(jaxops.pad(jnp.ones(2), [(-2, 3)], value=7), [7, 7, 7])


@pytest.mark.parametrize("mode", MODES)
def test_an_empty_batch(mode):
    gradient = jax.grad(lambda x: jaxops.pad(x, 2, mode=mode).sum())(jnp.ones((0, 3, 8)))
    assert gradient.shape == (0, 3, 8)
