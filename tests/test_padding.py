import functools

import catalogue
import generate
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from compare import check_values_and_gradient
from kinds import MODES

import jaxops


@pytest.mark.parametrize("padding", [[(2, 1), (0, 3)], [(19, -1), (1, 9)]], ids=["narrow", "wide"])
@pytest.mark.parametrize("mode", MODES)
def test_each_mode(mode, padding):
    rng, options = generate.generator(mode), {"padding": padding, "mode": mode}
    x = generate.data(rng, (2, 5, 4, 9), hostile=True)
    function = functools.partial(jaxops.pad, **options)
    check_values_and_gradient(
        function, x, lambda g: catalogue.expect("pad", x, cotangent=g, **options), rng
    )


@pytest.mark.parametrize(
    ("amounts", "expected"), [((-3, 0), []), ((-4, 2), [-1]), ((5, -6), [-1, -1]), ((2, -5), [])]
)
def test_constant_padding_crops_past_the_input(amounts, expected):
    def padded(x):
        return jaxops.pad(x, [amounts], value=-1)

    assert padded(jnp.array([1, 2, 3])).tolist() == expected
    assert jax.grad(lambda x: padded(x).sum())(jnp.ones(3)).tolist() == [0, 0, 0]


def test_a_colour_fills_the_border():
    image, colour = np.zeros((1, 2, 2, 3), np.uint8), (124, 116, 104)
    expected = np.tile(np.uint8(colour), (1, 4, 4, 1))
    expected[:, 1:3, 1:3] = 0
    np.testing.assert_array_equal(jaxops.pad(image, 1, value=colour), expected, strict=True)
    first = jaxops.pad_to_size(
        image.transpose(0, 3, 1, 2),
        4,
        side="both",
        value=np.reshape(colour, (3, 1, 1)),
        axes=(2, 3),
    )
    np.testing.assert_array_equal(first, expected.transpose(0, 3, 1, 2))


@pytest.mark.parametrize(("mode", "amount"), [("wrap", 1), ("reflect", 10)])
def test_the_gradient_grows_in_proportion_to_the_rank(mode, amount):
    def lines(rank):
        gradient = jax.jit(jax.grad(lambda x: jnp.sin(jaxops.pad(x, amount, mode=mode)).sum()))
        x = jax.ShapeDtypeStruct((1, *[4] * rank, 3), "float32")
        return gradient.lower(x).as_text().count("\n")

    assert lines(6) < 3.5 * lines(2)


def test_the_value_is_differentiable():
    assert jax.grad(lambda value: jaxops.pad(jnp.ones(3), [(1, 4)], value=value).sum())(0.0) == 5


def test_cropping_everything_leaves_the_padding():
    np.testing.assert_array_equal(jaxops.pad(jnp.ones(2), [(-2, 3)], value=7), [7, 7, 7])


@pytest.mark.parametrize("mode", MODES)
def test_an_empty_batch(mode):
    gradient = jax.grad(lambda x: jaxops.pad(x, 2, mode=mode).sum())(jnp.ones((0, 3, 8)))
    assert gradient.shape == (0, 3, 8)
