import functools

import generate
import jax
import jax.numpy as jnp
import numpy as np
import pytest
import reference
from generate import assert_close, pick, seeds

import jaxops


def random_case(rng, large=False):
    count = pick(rng, [1, 2, 2, 3])
    lengths = [pick(rng, [1, 4, 6, 7, 12, 41, 131][: 9 - 2 * count]) for _ in range(count)]
    shape, axes = generate.shape_around(rng, lengths, large)
    sizes = [pick(rng, [None, 1, 2, 3, 5, 9, 70][: 8 - count]) for _ in axes]
    return shape, {"output_size": sizes, "axes": axes}, reference.bins(shape, sizes, axes)


@pytest.mark.parametrize("seed", seeds(8))
@pytest.mark.parametrize("op", ["avg", "max"])
def test_values_and_gradients(op, seed):
    rng = generate.generator("adaptive", op, seed)
    shape, options, bins = random_case(rng, large=seed % 2)
    x = generate.data(rng, shape, hostile=seed % 4 < 2)
    function = functools.partial(getattr(jaxops, f"adaptive_{op}_pool"), **options)
    generate.check_values_and_gradient(
        function, x, lambda g: reference.pool(op, x, bins, cotangent=g), rng
    )


@pytest.mark.parametrize(("length", "count"), [(101, 2), (3, 100)])
@pytest.mark.parametrize("op", ["avg", "max"])
def test_wide_bins(op, length, count):
    rng = generate.generator("wide", op)
    x, bins = generate.data(rng, (2, length, 3)), reference.bins((2, length, 3), [count], [1])
    function = functools.partial(getattr(jaxops, f"adaptive_{op}_pool"), output_size=count)
    generate.check_values_and_gradient(
        function, x, lambda g: reference.pool(op, x, bins, cotangent=g), rng
    )


@pytest.mark.parametrize("dtype", generate.DTYPES)
def test_dtypes_and_indices(dtype):
    rng = generate.generator("adaptive", dtype)
    shape, options, bins = random_case(rng)
    x = generate.data(rng, shape, dtype, hostile=True)
    with jax.enable_x64("64" in dtype):
        values, indices = jaxops.adaptive_max_pool(x, **options, return_indices=True)
        means = jaxops.adaptive_avg_pool(x, **options)
        assert (values.dtype, indices.dtype) == (dtype, "int32")
        assert means.dtype == jax.eval_shape(jnp.mean, x).dtype
    expected = reference.pool("max", x, bins)
    assert_close(values, expected.values)
    np.testing.assert_array_equal(indices, expected.indices)
    assert_close(means, reference.pool("avg", x, bins).values)


@pytest.mark.parametrize("dtype", generate.DTYPES)
def test_unpool_with_repeats_and_strays(dtype):
    rng = generate.generator("unpool", dtype)
    shape, axes = generate.shape_around(rng, rng.integers(2, 5, rng.integers(1, 4)), False)
    sizes = {axis % len(shape): int(rng.integers(1, 5)) for axis in axes}
    values = generate.data(rng, shape, dtype, hostile=True)
    indices = rng.integers(-2, np.prod(list(sizes.values())) + 2, shape)
    ascending = sorted(sizes)
    expected, source = reference.unpool(values, indices, [sizes[a] for a in ascending], ascending)
    unpool = functools.partial(
        jaxops.max_unpool, indices=indices, output_size=list(sizes.values()), axes=axes
    )
    with jax.enable_x64("64" in dtype):
        assert unpool(values).dtype == dtype
        assert_close(unpool(values), expected.astype(float))
        if dtype in generate.TOLERANCES:
            cotangent, gradient = generate.data(rng, expected.shape, dtype), np.zeros(shape)
            for target, at in source.items():
                gradient[at] = cotangent[target]
            assert_close(jax.vjp(unpool, values)[1](cotangent)[0], gradient)


def test_unpool_takes_the_whole_input_shape_beside_axes():
    x = jnp.arange(1.0, 41.0).reshape(1, 2, 4, 5)
    values, indices = jaxops.max_pool(x, 2, axes=(2, 3), return_indices=True)
    restored = jaxops.max_unpool(values, indices, x.shape, axes=(2, 3))
    np.testing.assert_array_equal(restored, np.where(np.isin(x, values), x, 0))


def test_unpool_skips_indices_that_would_wrap_into_range():
    restored = jaxops.max_unpool(np.ones(2), np.array([2**32 + 1, 2]), 3)
    np.testing.assert_array_equal(restored, [0, 0, 1])
