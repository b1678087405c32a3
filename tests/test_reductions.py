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

OPS = {
    "max": jaxops.reduce_max,
    "min": jaxops.reduce_min,
    "sum": jaxops.reduce_sum,
    "avg": jaxops.reduce_mean,
    "prod": jaxops.reduce_prod,
    "gem": lambda x, axis, **options: jaxops.gem_pool(x, axes=axis, **options),
}


def random_case(op, rng, large):
    count = pick(rng, [1, 1, 2, 3])
    lengths = [pick(rng, [1, 2, 5, 8, 13, 67, 80][: 9 - 2 * count]) for _ in range(count)]
    shape, axes = generate.shape_around(rng, lengths, large)
    extra = {"mask": generate.mask_for(rng, shape)}
    if op == "gem":
        extra |= {"p": pick(rng, [0.5, 1, 3]), "eps": 0.125}
    function = functools.partial(OPS[op], axis=axes, keepdims=bool(rng.integers(2)), **extra)
    taps = reference.whole(shape, axes)
    return shape, function, functools.partial(reference.pool, op, taps=taps, **extra)


@pytest.mark.parametrize("seed", seeds(6))
@pytest.mark.parametrize("op", OPS)
def test_values_and_gradients(op, seed):
    rng = generate.generator("reduce", op, seed)
    shape, function, expect = random_case(op, rng, large=seed % 2)
    x = generate.data(rng, shape, hostile=op not in ("prod", "gem") and seed % 4 < 2)
    if op == "prod":  # few enough zeros that most gradients are not
        x = np.where((x == 0) & (rng.random(shape) < 0.9), 2, x)
    generate.check_values_and_gradient(function, x, lambda g: expect(x, cotangent=g), rng)


@pytest.mark.parametrize("dtype", generate.DTYPES)
@pytest.mark.parametrize("op", ["max", "min"])
def test_indices_and_empty(op, dtype):
    rng = generate.generator("reduce indices", op, dtype)
    shape, function, expect = random_case(op, rng, large=bool(rng.integers(2)))
    x = generate.data(rng, shape, dtype, hostile=True)
    expected = expect(x)
    with jax.enable_x64("64" in dtype):
        indexed = functools.partial(function, return_indices=True, empty=1)
        for values, indices in generate.under_each_method(indexed, x):
            assert (values.dtype, indices.dtype) == (dtype, "int32")
            np.testing.assert_array_equal(np.ravel(indices), expected.indices.ravel())
            filled = np.where(expected.indices < 0, 1, expected.values)
            assert_close(values, filled.reshape(values.shape))


@pytest.mark.parametrize("dtype", generate.DTYPES)
@pytest.mark.parametrize(("op", "like"), [("sum", jnp.sum), ("avg", jnp.mean), ("prod", jnp.prod)])
def test_dtypes(op, like, dtype):
    rng = generate.generator("reduce", op, dtype)
    shape, function, expect = random_case(op, rng, large=bool(rng.integers(2)))
    x = generate.data(rng, shape, dtype, hostile=True)
    x = np.sign(x) if op == "prod" and dtype != "bool" else x
    with jax.enable_x64("64" in dtype):
        for result in generate.under_each_method(function, x):
            assert result.dtype == jax.eval_shape(like, x).dtype
            assert_close(result, expect(x).values.reshape(result.shape))


@pytest.mark.parametrize(
    ("op", "value"),
    [("max", -np.inf), ("min", np.inf), ("sum", 0), ("avg", 0), ("prod", 1), ("gem", 0)],
)
def test_no_elements(op, value):
    for x, mask in [(jnp.ones((2, 0)), None), (jnp.full((2, 9), jnp.nan), np.zeros((2, 9), int))]:
        function = functools.partial(OPS[op], axis=1, mask=mask)
        y, backward = jax.vjp(function, x)
        np.testing.assert_array_equal(y, [value, value])
        np.testing.assert_array_equal(backward(jnp.ones(2))[0], np.zeros(x.shape))
    assert OPS[op](jnp.ones((0, 9)), 1).shape == (0,)


@pytest.mark.parametrize("op", ["max", "sum", "avg", "prod"])
def test_scalars_and_no_axes(op):
    assert OPS[op](2.5) == 2.5
    assert jax.grad(OPS[op])(2.5) == 1
    np.testing.assert_array_equal(OPS[op](jnp.arange(3.0), ()), [0, 1, 2])


@pytest.mark.parametrize("shape", [(3, 4, 3, 4, 3, 4, 3), (2, 3, 4, 3, 2, 3, 4, 3)])
@pytest.mark.parametrize("op", ["max", "sum"])
def test_high_rank(op, shape):
    rng = generate.generator(shape)
    x, axes = generate.data(rng, shape), tuple(range(0, len(shape), 2))
    generate.check_values_and_gradient(
        functools.partial(OPS[op], axis=axes),
        x,
        lambda g: reference.pool(op, x, reference.whole(shape, axes), cotangent=g),
        rng,
    )


PRODUCTS = [jaxops.reduce_prod, lambda x: jaxops.prod_pool(x, x.size)[0]]


@pytest.mark.parametrize("product", PRODUCTS)
@pytest.mark.parametrize("zeros", [[], [4], [0, 10], [1, 2, 3]])
def test_product_hessian_at_zeros(product, zeros):
    x = np.linspace(0.5, 2, 11, dtype=np.float32)
    x[zeros] = 0
    expected = [[(i != j) * np.delete(x, [i, j]).prod() for i in range(11)] for j in range(11)]
    assert_close(jax.jit(jax.hessian(product))(x), expected)


@pytest.mark.parametrize("product", PRODUCTS)
def test_product_gradient_when_only_the_whole_underflows(product):
    x = np.ones(20, np.float32)
    x[[3, 17]] = 1e-30, 2e-30
    value, gradient = jax.value_and_grad(product)(x)
    assert value == 0
    np.testing.assert_allclose(gradient[np.array([3, 17])], [2e-30, 1e-30], rtol=1e-6)


def test_global_pools_take_an_attention_mask():
    x = np.arange(24, dtype=np.float32).reshape(2, 4, 3)
    mask = np.array([[1, 1, 0, 0], [2**32, 1, 1, 0]])
    assert_close(jaxops.global_avg_pool(x, mask=mask), [x[0, :2].mean(0), x[1, :3].mean(0)])
    assert_close(jaxops.global_max_pool(x, mask=mask), [x[0, 1], x[1, 2]])
    assert_close(jaxops.gem_pool(x, mask=mask, p=math.inf), [x[0, 1], x[1, 2]])
