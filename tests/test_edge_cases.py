"""Small inputs that other libraries get wrong. The expected values are worked out by hand."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from compare import assert_close, under_each_method

import jaxops as jo

NAN = float("nan")
CEIL = {"strides": 2, "ceil_mode": True}
SIXES = [6, 12, 18, 24, 30, 36]


def column(values, dtype="float32"):
    return jnp.array(values, dtype).reshape(1, -1, 1)


@pytest.mark.parametrize(
    ("values", "op", "size", "options", "expected"),
    [
        ([3, 9, 1, 4, 7, 2], jo.max_pool, 3, CEIL, [9, 7, 7]),
        ([4, 1, 6, 2, 5], jo.max_pool, 2, CEIL | {"padding": 1}, [4, 6, 5]),
        (SIXES, jo.avg_pool, 3, CEIL | {"padding": 1}, [9, 18, 30, 36]),
        (SIXES, jo.avg_pool, 3, CEIL | {"padding": 1, "count_include_pad": True}, [6, 18, 30, 18]),
        ([3, 6, 9, 12], jo.avg_pool, 3, {"strides": 1, "padding": "same"}, [4.5, 6, 9, 10.5]),
        ([1, 2, 9, 3, 4, 5], jo.max_pool, 3, {"strides": 2, "padding": 1}, [2, 9, 5]),
        ([1, 2, 9, 3, 4, 5], jo.max_pool, 3, {"strides": 2, "padding": "same"}, [9, 9, 5]),
        ([-5, -2, -7, -3], jo.max_pool, 3, {"strides": 2, "padding": 1}, [-2, -2]),
        ([1, 2, 4, 8, 16], jo.adaptive_avg_pool, 3, {}, [1.5, 14 / 3, 12]),
        ([2, 6], jo.adaptive_avg_pool, 3, {}, [2, 4, 6]),
        ([-3, 4, -2, 1], jo.lp_pool, 2, {"p": 3}, [4.49794, 2.08008]),
        ([1, 2, 3], jo.pad, (-1, 2), {}, [2, 3, 0, 0]),
    ],
)
def test_values(values, op, size, options, expected):
    for result in under_each_method(lambda x: op(x, size, axes=1, **options), column(values)):
        assert_close(result, column(expected))


@pytest.mark.parametrize(
    ("values", "op", "expected"),
    [
        ([0, 0, 3, 4], lambda x: jo.lp_pool(x, 2), [0, 0, 0.6, 0.8]),
        ([5, 5, 2, 5], lambda x: jo.max_pool(x, 4), [1, 0, 0, 0]),
        ([5, 5, 2, 5], jo.reduce_max, [1, 0, 0, 0]),
        ([2, 0, 4, 3], lambda x: jo.prod_pool(x, 2), [0, 2, 3, 4]),
        ([3, 0, 5], jo.reduce_prod, [0, 15, 0]),
        ([3, 0, 0], jo.reduce_prod, [0, 0, 0]),
    ],
)
def test_gradients(values, op, expected):
    for gradient in under_each_method(jax.grad(lambda x: op(x).sum()), column(values)):
        assert_close(gradient, column(expected))


@pytest.mark.parametrize(
    ("values", "dtype", "op", "expected", "result_dtype"),
    [
        ([50, 60], "float16", jo.gem_pool, [55.4375], "float16"),
        (
            [1] * 1024,
            "bfloat16",
            lambda x: jo.avg_pool(x.reshape(1, 32, 32, 1), 32),
            [1],
            "bfloat16",
        ),
        ([200, 250, 7, 3], "uint8", lambda x: jo.avg_pool(x, 2), [225, 5], "float32"),
        ([-100, -120, -7], "int8", lambda x: jo.max_pool(x, 2, padding="same"), [-100, -7], "int8"),
    ],
)
def test_dtypes(values, dtype, op, expected, result_dtype):
    for result in under_each_method(op, column(values, dtype)):
        assert result.dtype == result_dtype
        assert result.ravel().tolist() == expected


@pytest.mark.parametrize("length", [4094, 4096, 65536])
def test_nan_is_kept_at_every_size(length):
    def extremes(x):
        pools = [jo.max_pool(x, length), jo.min_pool(x, 2), jo.adaptive_max_pool(x, 3)]
        reductions = [jo.reduce_max(x), jo.reduce_min(x, 1), jo.global_max_pool(x)]
        return [jnp.isnan(y).sum() for y in pools + reductions]

    for counts in under_each_method(extremes, column(np.ones(length)).at[0, 77].set(NAN)):
        assert counts == [1] * 6


def test_masks():
    x, mask = column([-4, -2, 0, NAN]), [[1, 1, 0, 0]]
    assert jo.reduce_mean(x, 1, mask=mask) == -3
    assert jo.reduce_max(x, 1, mask=mask, return_indices=True) == (-2, 1)
    assert jo.avg_pool(x, 4, mask=mask) == -3
    assert jo.max_pool(x, 4, mask=mask, return_indices=True) == (-2, 1)


def test_a_gap_reads_as_nan():
    x = column([4, NAN, NAN, 6])
    options = {"strides": 1, "padding": "causal", "mask": ~jnp.isnan(x), "empty": NAN}
    for include in (False, True):
        means = jo.avg_pool(x, 2, count_include_pad=include, **options)
        assert_close(means, column([2 if include else 4, 4, NAN, 6]))


def test_a_deviation_beside_a_large_mean():
    x = column([5000.3, 5000.3, 5000.3, 5000.4, 5000.5])
    for y in under_each_method(lambda x: jo.std_pool(x, 3, strides=1), x):
        assert y[0, 0] == 0
        np.testing.assert_allclose(y.ravel(), [0, 0.047, 0.082], atol=5e-4)


def test_a_mask_is_not_pooled_across_the_batch():
    mask = jo.pool_mask([[1, 0, 0, 0], [1, 1, 1, 1]], (2, 4, 5), (3,), strides=1, padding="same")
    np.testing.assert_array_equal(mask, np.array([[1, 1, 0, 0], [1, 1, 1, 1]], bool), strict=True)
