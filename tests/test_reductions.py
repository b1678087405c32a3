import functools
import math

import catalogue
import generate
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from compare import assert_close, check_values_and_gradient

import jaxops

OPS = {
    "max": jaxops.reduce_max,
    "min": jaxops.reduce_min,
    "sum": jaxops.reduce_sum,
    "avg": jaxops.reduce_mean,
    "prod": jaxops.reduce_prod,
    "var": jaxops.reduce_var,
    "std": jaxops.reduce_std,
    "gem": lambda x, axis, **options: jaxops.gem_pool(x, axes=axis, **options),
}


@pytest.mark.parametrize(
    ("op", "value"),
    [(op, {"max": -np.inf, "min": np.inf, "prod": 1}.get(op, 0)) for op in OPS],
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
    check_values_and_gradient(
        functools.partial(OPS[op], axis=axes),
        x,
        lambda g: catalogue.expect(f"reduce_{op}", x, axis=axes, cotangent=g),
        rng,
    )


def test_global_pools_take_an_attention_mask():
    x = np.arange(24, dtype=np.float32).reshape(2, 4, 3)
    mask = np.array([[1, 1, 0, 0], [2**32, 1, 1, 0]])
    assert_close(jaxops.global_avg_pool(x, mask=mask), [x[0, :2].mean(0), x[1, :3].mean(0)])
    assert_close(jaxops.global_max_pool(x, mask=mask), [x[0, 1], x[1, 2]])
    assert_close(jaxops.gem_pool(x, mask=mask, p=math.inf), [x[0, 1], x[1, 2]])


def test_weights_and_their_gradient():
    rng = generate.generator("weights")
    x, w = rng.uniform(1, 2, (2, 3, 5, 4)).astype(np.float32)
    w, mask = w[..., 0], np.arange(5) != np.arange(3)[:, None]
    w[0, 3], x[1, 1] = 0, np.nan  # the NaN is masked

    def total(x, w):
        return jaxops.global_avg_pool(x, weights=w, mask=mask).sum()

    kept, clean = (w * mask)[..., None].astype(float), np.where(mask[..., None], x, 0)
    weight = kept.sum(1, keepdims=True)
    means = (kept * clean).sum(1, keepdims=True) / weight
    value, (by_x, by_w) = jax.value_and_grad(total, (0, 1))(x, w)
    assert_close(value, means.sum())
    assert_close(by_x, np.broadcast_to(kept / weight, x.shape))
    assert_close(by_w, ((clean - means) / weight).sum(2) * mask, terms=1)


@pytest.mark.parametrize("dtype", ["bool", "uint8", "bfloat16", "float32"])
def test_weights_that_sum_to_zero_give_empty(dtype):
    x, w = np.float32([[1, 3], [5, 9]]), jnp.array([[1, 1], [0, 0]], dtype)
    assert jaxops.reduce_mean(x, 1, weights=w).tolist() == [2, 0]
    assert jaxops.reduce_mean(x, 1, weights=w, empty=-1).tolist() == [2, -1]
    assert jaxops.reduce_mean(x, 1, weights=w[:, :1], empty=-1).tolist() == [2, -1]
