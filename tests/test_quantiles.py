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
