import functools

import catalogue
import generate
import jax
import jax.numpy as jnp
import kinds
import numpy as np
import pytest
from compare import assert_close, check_values_and_gradient, under_each_method

import jaxops


@pytest.mark.parametrize(
    ("shape", "window", "stride", "padding", "dilation"),
    [
        ((0, 6, 2), 3, 2, (1, 1), 1),  # an empty batch
        ((2, 0, 2), 2, 1, (2, 1), 1),  # padding alone
        ((2, 2, 1), 9, 1, (30, 30), 3),  # taps that step over the input
        ((2, 3, 9), 9, 40, (20, 30), 1),  # windows that step over the input
        ((1, 700, 1), 501, 1, (250, 250), 1),
    ],
)
@pytest.mark.parametrize("name", ["max_pool", "avg_pool", "lp_pool", "median_pool"])
@pytest.mark.wide
def test_extreme_geometries(name, shape, window, stride, padding, dilation):
    rng = generate.generator(shape)
    options = {"window": window, "strides": stride, "padding": [padding], "dilation": dilation}
    x = generate.data(rng, shape)
    x = np.where(x < 1, -np.inf, x) if name == "max_pool" else x
    function = functools.partial(catalogue.function(name), **options)
    check_values_and_gradient(
        function, x, lambda g: catalogue.expect(name, x, cotangent=g, **options), rng
    )


def test_a_dilated_block_of_padding_alone_never_wins():
    """All is -inf, so only knowing which taps are real can tell the winner."""
    x = np.full((1, 3, 1), -np.inf, np.float32)
    options = {"window": 20, "strides": 1, "dilation": 4, "padding": 50}
    indexed = functools.partial(jaxops.max_pool, **options, return_indices=True)
    for _, indices in under_each_method(indexed, x):
        np.testing.assert_array_equal(indices, catalogue.expect("max_pool", x, **options).indices)


@pytest.mark.parametrize("op", ["avg", "sum", "prod", "lp", "median"])
def test_nan_under_the_mask_reaches_nothing(op):
    x = jnp.array([2.0, jnp.nan, 3.0, jnp.inf, jnp.nan, jnp.nan])
    mask = np.array([1, 0, 1, 0, 0, 0])
    function = functools.partial(getattr(jaxops, f"{op}_pool"), window=2, mask=mask)
    assert_close(function(x), [2, 3, float(op == "prod")])
    assert_close(jax.grad(lambda x: function(x).sum())(x), mask)


def test_complex_input():
    x = jnp.array([3 + 4j, 1j, 2, -2j])
    np.testing.assert_allclose(jaxops.avg_pool(x, 2), [1.5 + 2.5j, 1 - 1j])
    np.testing.assert_allclose(jaxops.prod_pool(x, 2), [-4 + 3j, -4j])
    assert_close(jaxops.lp_pool(x, 2, p=1), [6, 4])


@pytest.mark.parametrize(("pool", "expected"), [(jaxops.max_pool, 4), (jaxops.avg_pool, 2)])
def test_a_window_far_beyond_the_input_needs_no_memory(pool, expected):
    wide = jax.jit(lambda x: pool(x, 10**9, strides=1, padding="same"))
    compiled = wide.lower(jnp.arange(5.0)).compile()
    assert compiled.memory_analysis().temp_size_in_bytes < 1000
    assert compiled(jnp.arange(5.0)).tolist() == [expected] * 5


def test_a_moving_sum_forgets_what_left_its_window():
    x = np.ones(3000, np.float32)
    x[0] = 1e30
    for sums in under_each_method(lambda x: jaxops.sum_pool(x, 1000, strides=1), x):
        np.testing.assert_array_equal(sums[1:], 1000)


@pytest.mark.parametrize(
    ("shape", "window"), [((1, 2000, 1), (501,)), ((1, 400, 400, 1), (301, 301))]
)
@pytest.mark.parametrize("op", ["max", "avg", "std"])
def test_program_size_grows_with_the_logarithm_of_the_window(op, shape, window):
    def lines(window):
        pool = functools.partial(getattr(jaxops, f"{op}_pool"), strides=1, padding="same")
        gradient = jax.jit(jax.grad(lambda x: pool(x, window).sum()))
        return gradient.lower(jax.ShapeDtypeStruct(shape, "float32")).as_text().count("\n")

    assert lines(window) < 8 * lines((7,) * len(window))


@pytest.mark.parametrize(("window", "strides"), [(2, 2), (3, 2), (3, 1)])
def test_max_keeps_one_byte_per_output(window, strides):
    """Beside its input, which only the TPU method reads."""
    x = jax.ShapeDtypeStruct((2, 12, 12, 16), "float32")
    pool = functools.partial(jaxops.max_pool, window=window, strides=strides, padding="same")
    y, backward = jax.eval_shape(lambda x: jax.vjp(pool, x), x)
    kept = sum(kept.size * kept.dtype.itemsize for kept in jax.tree.leaves(backward))
    assert kept == y.size + 4 * x.size


@pytest.mark.parametrize("padding", [0, 1])
@pytest.mark.parametrize(
    ("name", "options"),
    [
        (name, catalogue.own_options(name, (9,)))
        for name, entry in catalogue.OPS.items()
        if entry.kind is kinds.Windows
    ]
    + [("lp_pool", {"p": 3}), ("lp_pool", {"p": 0.5})],
)
@pytest.mark.wide
def test_an_element_spoils_the_tangents_of_its_own_windows_only(name, options, padding):
    x, direction = catalogue.sample(0, (9,)), catalogue.sample(1, (9,))
    options = options | {"window": 3, "strides": 1, "padding": padding}
    clean, unit = np.add([0, 1, 5, 6], padding), np.eye(7 + 2 * padding)
    rows = [catalogue.expect(name, x, cotangent=unit[i], **options).gradient for i in clean]
    pool = functools.partial(catalogue.function(name), **options)
    for x[4] in (np.nan, np.inf, 3e38):
        _, tangent = jax.jvp(pool, (x,), (direction,))
        assert_close(tangent[clean], rows @ direction, np.abs(rows) @ direction)
