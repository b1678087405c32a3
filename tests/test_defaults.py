"""Calls that could only give a wrong answer are errors, which name the cause and the fix."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from compare import assert_close
from generate import normal
from test_cells import FIRST_THREE, each_kind

import jaxops
from jaxops.compat import flax as drop_in

IMAGES = normal(2, 8, 6, 3)
GUESSING = {
    "max_pool": lambda x, **o: jaxops.max_pool(x, 2, **o),
    "pool": lambda x, **o: jaxops.pool(x, "std", 2, **o),
    "global_avg_pool": jaxops.global_avg_pool,
    "adaptive_avg_pool": lambda x, **o: jaxops.adaptive_avg_pool(x, 2, **o),
    "sliding_windows": lambda x, **o: jaxops.sliding_windows(x, 2, **o),
    "resize": lambda x, **o: jaxops.resize(x, scale=2, **o),
    "pad": lambda x, **o: jaxops.pad(x, 1, **o),
    "pad_to_multiple": lambda x, **o: jaxops.pad_to_multiple(x, 5, **o),
    "pad_to_size": lambda x, **o: jaxops.pad_to_size(x, 9, **o),
}


@pytest.mark.parametrize(
    "wrap", [lambda f: f, jax.jit, jax.checkpoint], ids=["bare", "jit", "remat"]
)
@pytest.mark.parametrize("name", GUESSING)
def test_axes_are_not_guessed_for_a_mapped_image(name, wrap):
    op = GUESSING[name]
    with pytest.raises(ValueError, match=r"axes=\(-3, -2\).*axes=-2"):
        jax.vmap(wrap(op))(IMAGES)
    assert_close(jax.vmap(lambda x: op(x, axes=(-3, -2)))(IMAGES), op(IMAGES))


def test_what_is_no_guess_under_vmap_stays():
    def pool(x):
        return jaxops.avg_pool(x, 2)

    assert jax.vmap(pool)(IMAGES[:, :1]).shape == (2, 1, 3, 3)
    assert jax.vmap(pool)(IMAGES[:, None]).shape == (2, 1, 4, 3, 3)
    assert jax.vmap(lambda x: jaxops.avg_pool(x, (2, 2)))(IMAGES).shape == (2, 4, 3, 3)
    assert jax.vmap(lambda s: s * pool(IMAGES[0]))(jnp.ones(5)).shape == (5, 8, 3, 3)
    assert jax.vmap(lambda x: drop_in.avg_pool(x, (2,), (2,)))(IMAGES).shape == (2, 8, 3, 3)
    assert_close(jax.jacfwd(pool)(IMAGES[0]), jax.jacrev(pool)(IMAGES[0]))
    assert jax.hessian(lambda x: (pool(x) ** 2).sum())(IMAGES[0]).shape == (8, 6, 3) * 2


def test_a_host_id_that_is_too_large():
    months, x = np.arange(1, 13), np.ones(12)
    for ids in (months, months.tolist()):
        with pytest.raises(ValueError, match=r"holds 12, but num_segments=12.*-1 to leave"):
            jaxops.segment_mean(x, ids, 12)
    assert jaxops.segment_sum(x, months, 12, mask=months < 12).sum() == 11
    assert jaxops.segment_sum(x, jnp.asarray(months), 12).sum() == 11
    assert jax.jit(lambda: jaxops.segment_sum(x, jnp.asarray(months), 12))().sum() == 11


@pytest.mark.parametrize(
    "function",
    [
        lambda groups, x: groups.reduce(x / x.max(), "mean"),
        lambda groups, x: groups.reduce(x - x.mean(), "max"),
        lambda groups, x: groups.reduce(jnp.cumsum(x, -1), "sum"),
        lambda groups, x: groups.reduce(jnp.sort(x), "first"),
        lambda groups, x: groups.reduce(x, "sum") / groups.reduce(x, "sum").sum(),
        lambda groups, x: groups.reduce(jax.nn.softmax(x), "max"),
    ],
)
@each_kind
def test_a_function_that_mixes_groups(first, function):
    with pytest.raises((ValueError, TypeError), match=r"groups\.reduce"):
        first(jnp.arange(5.0), function)


@pytest.mark.parametrize("mode", ["reflect", "symmetric", "wrap"])
def test_causal_padding_never_reads_the_future(mode):
    x = np.arange(5.0)
    with pytest.raises(ValueError, match="causal"):
        jaxops.sum_pool(x, 3, strides=1, padding="causal", padding_mode=mode)
    explicit = jaxops.sum_pool(x, 3, strides=1, padding=[(2, 0)], padding_mode=mode)
    assert_close(explicit, np.convolve(np.pad(x, (2, 0), mode), np.ones(3), "valid"))


def test_a_min_count_that_no_window_can_meet():
    with pytest.raises(ValueError, match="min_count=4 is more than the 3 taps"):
        jaxops.avg_pool(np.ones(9), 3, min_count=4)
    with pytest.raises(ValueError, match="min_count=3 is more than the 2 taps"):
        jaxops.avg_pool(np.ones(9), 3, footprint=[1, 0, 1], min_count=3)


@each_kind
@pytest.mark.parametrize(
    ("reduction", "options"), [("var", {}), ("std", {}), ("median", {"method": "inverted_cdf"})]
)
def test_a_negative_frequency(first, reduction, options):
    x, weights = np.float32([1, 5, 2, 7, 3]), np.float32([2, -1, 2, 1, 1])
    with pytest.raises(ValueError, match=r"weights holds -1\.0, which is negative"):
        first(x, reduction, weights=weights, **options)
    assert np.isnan(first(x, reduction, weights=jnp.asarray(weights), **options))
    for given in (weights, jnp.asarray(weights)):
        assert np.isfinite(first(x, reduction, weights=given, mask=weights > 0, **options))


@pytest.mark.parametrize("size", [2, (2, 2)])
def test_unpooling_to_the_size_of_a_window(size):
    values, indices = jaxops.max_pool(normal(1, 16, 16, 1), 2, return_indices=True)
    with pytest.raises(ValueError, match="max_unpool: output_size"):
        jaxops.max_unpool(values, indices, size)


@pytest.mark.parametrize("kind", FIRST_THREE)
@pytest.mark.parametrize("method", ["lower", "higher", "nearest", "inverted_cdf"])
def test_a_quantile_that_picks_an_integer_keeps_it(kind, method):
    x, first = np.int32([1, 5, 3, 0, 0]) + 2**30, FIRST_THREE[kind]
    found = first(x, "median", method=method)
    np.testing.assert_array_equal(found, np.int32(2**30 + 3), strict=True)
    with pytest.raises(ValueError, match="would round"):
        first(x, "median", method=method, empty=np.nan)
    assert first(x - 2**30, "median", method=method, empty=np.nan).dtype == "float32"


def test_integers_beyond_32_bits_are_not_sent_to_floats():
    with pytest.raises((ValueError, TypeError), match=r"jax_enable_x64.*subtract|subtract.*x64"):
        jaxops.reduce_std(np.array([2**40, 2**40 + 2]))
