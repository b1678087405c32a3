import catalogue
import jax
import jax.numpy as jnp
import kinds
import numpy as np
import pytest
from compare import assert_close, under_each_method

import jaxops

NAMES = [name for name in catalogue.CHECKED if catalogue.OPS[name].kind is kinds.Segments]


def pool(name, x, ids, count):
    options = catalogue.own_options(name, x.shape)
    return catalogue.function(name)(x, segment_ids=ids, num_segments=count, **options)


def test_softmax_does_not_overflow_and_leaves_out_what_takes_no_part():
    x = jnp.array([1e30, 1e30, -1e30, -jnp.inf, -jnp.inf, jnp.nan, jnp.nan, 5.0])
    ids, mask = np.array([0, 0, 0, 1, 1, -1, 2, 2]), np.arange(8) != 6

    def both(x):
        y, backward = jax.vjp(lambda x: jaxops.segment_softmax(x, ids, 3, mask=mask), x)
        return y, backward(jnp.arange(8.0))[0]

    for y, gradient in under_each_method(both, x):
        assert y.tolist() == [0.5, 0.5, 0, 0, 0, 0, 0, 1]
        assert gradient.tolist() == [-0.25, 0.25, 0, 0, 0, 0, 0, 0]


@pytest.mark.parametrize("length", [1, 41, 137])
def test_a_product_has_each_factor_once_however_its_segment_falls(length):
    rng = np.random.default_rng(length)
    # The first row is one segment. The others have segments of every size, and elements in none.
    ids = np.stack([np.ones(length, int), *rng.geometric([[0.5], [0.1]], (2, length)) - 2])
    x = rng.choice(np.array([3, 5, 7], np.int32), ids.shape)  # which stay odd as they wrap
    expected = [
        [row[own == i].prod(dtype=np.int32) for i in range(20)]
        for row, own in zip(x, ids, strict=True)
    ]
    for y in under_each_method(lambda x: jaxops.segment_prod(x, jnp.asarray(ids), 20), x):
        assert y.tolist() == expected


@pytest.mark.parametrize("dtype", ["int8", "uint8", "uint32", "int64"])
def test_ids_of_any_integer_dtype(dtype):
    ids = np.array([0, 100, 100, np.iinfo(dtype).max - 127], dtype)
    expected = np.bincount(np.minimum(ids.astype(int), 300), [1, 2, 4, 8], 301)[:300]
    with jax.enable_x64():
        assert_close(jaxops.segment_sum(np.float32([1, 2, 4, 8]), jnp.asarray(ids), 300), expected)


@pytest.mark.parametrize(("length", "count"), [(0, 2), (3, 0)])
@pytest.mark.parametrize("name", NAMES)
def test_no_elements_or_no_segments(name, length, count):
    x, ids = jnp.ones((length, 2)), jnp.zeros(length, int)
    y, backward = jax.vjp(lambda x: pool(name, x, ids, count), x)
    blank = getattr(catalogue.OPS[name].formula, "empty", 0)
    assert_close(y, np.full((length if "soft" in name else count, 2), blank))
    assert_close(backward(jnp.ones_like(y))[0], np.zeros(x.shape))


@pytest.mark.parametrize("name", NAMES)
def test_memory_grows_with_the_elements_plus_the_segments(name):
    def step(x, ids):
        return jax.grad(lambda x: (pool(name, x, ids, 2000) ** 2).sum())(x)

    x, ids = jax.ShapeDtypeStruct((2048, 4), "float32"), jax.ShapeDtypeStruct((2048,), "int32")
    used = jax.jit(step).lower(x, ids).compile().memory_analysis().temp_size_in_bytes
    assert used < 20 * 4 * (2048 + 2000) * 4
