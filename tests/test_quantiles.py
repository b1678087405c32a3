import functools

import catalogue
import generate
import jax
import numpy as np
import pytest
from compare import assert_close, check_values_and_gradient
from numpy.lib.stride_tricks import sliding_window_view
from scipy import ndimage

import jaxops
import jaxops.nnx


@pytest.mark.parametrize("window", [(2, 2), (5, 5), (8, 9)])
def test_numpys_nanmedian(window):
    x = generate.normal(14, 15)
    x[x > 1.5] = np.nan
    expected = np.nanmedian(sliding_window_view(x, window), (2, 3))
    assert_close(jaxops.median_pool(x, window, strides=1, mask=~np.isnan(x)), expected, terms=1)


@pytest.mark.parametrize("size", [3, 5, 11])
def test_scipys_median_filter(size):
    x = generate.normal(14, 15)
    padded = jaxops.pad(x, size // 2, mode="symmetric", axes=(0, 1))
    ours = jaxops.median_pool(padded, (size, size), strides=1)
    np.testing.assert_array_equal(ours, ndimage.median_filter(x, size))


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
@pytest.mark.wide
def test_a_large_window_with_ties_nan_and_a_mask(dtype):
    rng = generate.generator("median", dtype)
    x = generate.data(rng, (2, 13, 30, 2), dtype)
    x[0, 2, 3], x[1, 8, 20], x[1, 0, :9] = np.nan, np.inf, -0.0
    options = {"window": (4, 19), "strides": (2, 3), "dilation": (2, 1), "padding": "same"}
    options["mask"] = rng.random(x.shape[:3]) < 0.8
    check_values_and_gradient(
        functools.partial(jaxops.median_pool, **options),
        x,
        lambda g: catalogue.expect("median_pool", x, cotangent=g, **options),
        rng,
    )


@pytest.mark.parametrize(("shape", "window"), [((200, 200), (31, 31)), ((40000,), (501,))])
def test_large_windows_are_not_held_in_memory(shape, window):
    pool = functools.partial(jaxops.median_pool, window=window, strides=1, padding="same")
    step = jax.jit(jax.grad(lambda x: pool(x).sum())).lower(jax.ShapeDtypeStruct(shape, "float32"))
    assert step.compile().memory_analysis().temp_size_in_bytes < 25 * 4 * 40000


METHODS = ["linear", "lower", "higher", "nearest", "midpoint", "inverted_cdf"]


@pytest.mark.parametrize("method", METHODS)
def test_numpys_methods_for_several_q(method):
    x, qs = generate.normal(14, 9), [0, 0.125, 0.25, 0.5, 0.8125, 1]
    mask = np.arange(9) <= np.arange(14)[:, None]
    expected = np.nanquantile(np.where(mask, x, np.nan), qs, 1, method=method)
    options = {"q": np.array(qs), "method": method.upper(), "mask": mask}
    assert_close(jaxops.reduce(x, "quantile", 1, **options), expected, terms=1)
    slid = jaxops.pool(x, "quantile", 9, strides=1, padding="causal", axes=1, **options)
    assert_close(slid[..., -1], expected, terms=1)


def test_numpys_weights():
    x, qs = generate.normal(20, 30), np.linspace(0, 1, 9)
    weights = np.random.default_rng(0).integers(0, 4, x.shape)
    options = {"q": qs, "method": "inverted_cdf", "weights": weights}
    assert_close(jaxops.reduce(x, "quantile", 1, **options), np.quantile(x, axis=1, **options))
    with pytest.raises(ValueError, match="pass method='inverted_cdf'"):
        jaxops.reduce(x, "median", weights=weights)


def test_several_q_share_one_sort():
    def sorts(q):
        traced = jax.jit(lambda x: jaxops.reduce(x, "quantile", q=q)).trace(np.ones(99))
        return traced.lower(lowering_platforms=("cuda",)).as_text().count("stablehlo.sort")

    assert sorts([0.1, 0.5, 0.9]) == sorts(0.5) == 1


def test_the_axis_of_several_q():
    assert jaxops.reduce([1, 3], "quantile", q=[0.5]).tolist() == [2]
    assert jaxops.nnx.Pool("quantile", 2, q=[0, 1]).output_shape((None, 8, 3)) == (2, None, 4, 3)
    assert jaxops.nnx.SegmentPool("quantile", q=(1,)).output_shape((9, 3), (9,), 4) == (1, 4, 3)
    with pytest.raises(ValueError, match="is empty"):
        jaxops.reduce([1, 3], "quantile", q=[])


@pytest.mark.parametrize("x64", [False, True])
def test_q_is_the_fraction_that_it_stands_for(x64):
    with jax.enable_x64(x64):
        assert jaxops.reduce(np.arange(100001.0), "quantile", q=0.70001) == 70001
        for method in METHODS[:5]:
            assert jaxops.reduce(np.arange(101.0), "quantile", q=0.07, method=method) == 7


@pytest.mark.parametrize("gap", [1e-9, 1e-13])
def test_a_tiny_share_of_an_infinite_neighbour(gap):
    assert jaxops.reduce([-np.inf, 1], "quantile", q=1 - gap) == -np.inf
    assert jaxops.reduce([1, np.inf], "quantile", q=gap) == np.inf


@pytest.mark.parametrize("window", [127, 128, 200])
def test_places_on_both_sides_of_what_a_byte_holds(window):
    x = np.arange(window + 1, dtype=np.float32)
    gradient = jax.grad(lambda x: jaxops.pool(x, "quantile", window, strides=1, q=1).sum())(x)
    assert np.flatnonzero(gradient).tolist() == [window - 1, window]


MANY = np.r_[np.arange(33) / 32, 2.0**-40, 1 - 2.0**-40, np.pi / 4]


@pytest.mark.parametrize("method", METHODS)
def test_many_q(method):
    x, mask = generate.normal(33, 40), np.arange(40) <= np.arange(33)[:, None]
    expected = np.nanquantile(np.where(mask, np.float64(x), np.nan), MANY, 1, method=method)
    found = jaxops.reduce(x, "quantile", 1, q=MANY, method=method, mask=mask)
    assert_close(found, expected, terms=1)


def test_many_q_with_weights_over_segments():
    x, weights = generate.normal(5, 30), np.random.default_rng(0).integers(1, 4, (5, 30))
    options = {"q": MANY, "method": "inverted_cdf"}
    ids = np.arange(150) // 30
    found = jaxops.segment_reduce(x.ravel(), "quantile", ids, 5, weights=weights.ravel(), **options)
    assert_close(found, np.quantile(x, axis=1, weights=weights, **options))


def test_the_program_does_not_grow_with_the_number_of_q():
    def lines(count):
        total = lambda x: jaxops.reduce(x, "quantile", q=np.linspace(0, 1, count)).sum()  # noqa: E731
        return jax.jit(jax.grad(total)).lower(np.ones(999)).as_text().count("\n")

    assert lines(1001) < 1.1 * lines(21)


def test_the_gradient_of_many_q_under_vmap():
    x, g = generate.normal(2, 300), generate.normal(len(MANY))
    expected = np.zeros((2, 300))
    for row, order in zip(expected, np.argsort(x), strict=True):
        lower, share = np.divmod(MANY * 299, 1)
        np.add.at(row, order[np.int32(lower)], g * (1 - share))
        np.add.at(row, order[np.int32(np.minimum(lower + 1, 299))], g * share)
    gradient = jax.grad(lambda x: jaxops.reduce(x, "quantile", q=MANY) @ g)
    assert_close(jax.vmap(gradient)(x), expected, terms=1)
