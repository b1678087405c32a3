import functools
import math

import generate
import jax
import jax.numpy as jnp
import numpy as np
import pytest
import reference
from generate import assert_close, pick, seeds

import jaxops

OPS = ["max", "min", "avg", "sum", "prod", "lp"]


def random_case(op, rng, large):
    shape, options = generate.geometry(rng, large)
    extra = {"mask": generate.mask_for(rng, shape)}
    if op == "avg":
        extra["count_include_pad"] = bool(rng.integers(2))
    if op == "lp":
        extra["p"] = pick(rng, [0.7, 1, 2, 2, 3, math.inf])
    function = functools.partial(getattr(jaxops, f"{op}_pool"), **options, **extra)
    taps = reference.windows(shape, **options)
    return shape, function, functools.partial(reference.pool, op, taps=taps, **extra)


@pytest.mark.parametrize("seed", seeds(8))
@pytest.mark.parametrize("op", [*OPS, "max_again"])
def test_values_and_gradients(op, seed):
    rng = generate.generator(op, seed)
    op = op.removesuffix("_again")
    shape, function, expect = random_case(op, rng, large=seed % 2)
    x = generate.data(rng, shape, hostile=op not in ("prod", "lp") and seed % 4 < 2)
    generate.check_values_and_gradient(function, x, lambda g: expect(x, cotangent=g), rng)


@pytest.mark.parametrize("seed", seeds(6))
@pytest.mark.parametrize("op", ["max", "min"])
def test_indices_and_empty(op, seed):
    rng = generate.generator("indices", op, seed)
    shape, function, expect = random_case(op, rng, large=seed % 2)
    x = generate.data(rng, shape, hostile=True)
    expected = expect(x)

    def total(x):
        values, indices = function(x, empty=7, return_indices=True)
        return values.sum(), (values, indices)

    gradient, (values, indices) = jax.jit(jax.grad(total, has_aux=True))(x)
    assert indices.dtype == np.int32
    np.testing.assert_array_equal(indices, expected.indices)
    assert_close(values, np.where(expected.indices < 0, 7, expected.values))
    assert_close(gradient, expected.gradient)


@pytest.mark.parametrize("dtype", generate.DTYPES)
@pytest.mark.parametrize("op", OPS)
def test_dtypes(op, dtype):
    rng = generate.generator(op, dtype)
    shape, function, expect = random_case(op, rng, large=bool(rng.integers(2)))
    is_float = dtype in generate.TOLERANCES
    x = generate.data(rng, shape, dtype, hostile=True)
    x = np.sign(x) if op == "prod" and dtype != "bool" else x
    expected = expect(x).values
    with jax.enable_x64("64" in dtype):
        if op in ("max", "min") and not is_float:
            limits = (0, 1) if dtype == "bool" else (np.iinfo(dtype).min, np.iinfo(dtype).max)
            expected = expected.clip(*map(float, limits))
        if is_float or op in ("max", "min"):
            result_dtype = dtype
        elif op in ("sum", "prod"):
            result_dtype = jnp.sum(x).dtype
        else:
            result_dtype = "float64" if dtype == "int64" else "float32"
        for result in generate.under_each_method(function, x):
            assert result.dtype == result_dtype
            assert_close(result, expected)


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
@pytest.mark.parametrize("op", ["max", "avg", "lp"])
def test_half_precision_gradients(op, dtype):
    rng = generate.generator("half", op, dtype)
    shape, function, expect = random_case(op, rng, large=False)
    x = generate.data(rng, shape, dtype)
    generate.check_values_and_gradient(function, x, lambda g: expect(x, cotangent=g), rng)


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
@pytest.mark.parametrize("op", ["max", "avg", "lp"])
def test_extreme_geometries(op, shape, window, stride, padding, dilation):
    rng = generate.generator(shape)
    options = {"window": [window], "strides": [stride], "padding": [padding]}
    options |= {"dilation": [dilation], "ceil_mode": False, "axes": [1]}
    x = generate.data(rng, shape)
    x = np.where(x < 1, -np.inf, x) if op == "max" else x
    taps = reference.windows(shape, **options)
    function = functools.partial(getattr(jaxops, f"{op}_pool"), **options)
    generate.check_values_and_gradient(
        function, x, lambda g: reference.pool(op, x, taps, cotangent=g), rng
    )


@pytest.mark.parametrize("op", ["avg", "sum", "prod", "lp"])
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
    for sums in generate.under_each_method(lambda x: jaxops.sum_pool(x, 1000, strides=1), x):
        np.testing.assert_array_equal(sums[1:], 1000)


@pytest.mark.parametrize(
    ("shape", "window"), [((1, 2000, 1), (501,)), ((1, 400, 400, 1), (301, 301))]
)
@pytest.mark.parametrize("op", ["max", "avg"])
def test_program_size_grows_with_the_logarithm_of_the_window(op, shape, window):
    def lines(window):
        pool = functools.partial(getattr(jaxops, f"{op}_pool"), strides=1, padding="same")
        gradient = jax.jit(jax.grad(lambda x: pool(x, window).sum()))
        return gradient.lower(jax.ShapeDtypeStruct(shape, "float32")).as_text().count("\n")

    assert lines(window) < 8 * lines((7,) * len(window))


@pytest.mark.parametrize(("window", "strides"), [(2, 2), (3, 2), (3, 1)])
def test_max_keeps_one_byte_per_output(window, strides):
    x = jax.ShapeDtypeStruct((2, 12, 12, 16), "float32")
    pool = functools.partial(jaxops.max_pool, window=window, strides=strides, padding="same")
    y, backward = jax.eval_shape(lambda x: jax.vjp(pool, x), x)
    assert sum(kept.size * kept.dtype.itemsize for kept in jax.tree.leaves(backward)) == y.size
