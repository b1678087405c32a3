"""Groups of millions of elements, and integers beyond what a float holds."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from compare import assert_close, under_each_method
from generate import normal
from test_native import ALL, raw

import jaxops


def one_segment(reduction, x, count=1, **options):
    return jaxops.segment_reduce(x, reduction, np.zeros(len(x), np.int32), count, **options)[0]


@pytest.mark.parametrize("count", [1, 64])
@pytest.mark.parametrize(
    ("reduction", "length", "value", "expected"),
    [
        ("mean", 10**6, 1000.1, 1000.1),
        ("sum", 3 * 10**6, 0.1, 3e5),
        ("sum", 2 * 10**7, 0.1, 2e6),
        ("mean", 2 * 10**7, 1, 1),
        ("lp", 10**6, 0.3, 300),
        ("logsumexp", 2 * 10**7, 0, np.log(2e7)),
    ],
)
def test_a_long_segment_keeps_its_accuracy(reduction, length, value, expected, count):
    found = one_segment(reduction, np.full(length, value, np.float32), count)
    np.testing.assert_allclose(found, expected, rtol=1e-4)


def test_a_long_softmax_sums_to_one():
    x = np.float32(np.arange(3 * 10**6) == 0)
    y = jaxops.segment_softmax(x, np.zeros(len(x), np.int32), 1)
    np.testing.assert_allclose(np.sum(np.float64(y)), 1, rtol=1e-4)


@pytest.mark.parametrize("at", [0, 777, -1])
@pytest.mark.parametrize(("mean", "noise"), [(0, 1), (1e4, 1), (1000.1, 0)])
def test_the_variance_of_a_long_segment_with_an_outlier(mean, noise, at):
    x = np.float32(mean + noise * normal(10**6))
    x[at] += 1000
    expected, ids = x.var(dtype=float), np.zeros(len(x), np.int32)
    np.testing.assert_allclose(one_segment("var", x), expected, rtol=1e-4)
    # With many segments a scatter adds one by one, as it does for the plain two passes.
    centre = jax.ops.segment_sum(x, ids, 100)[0] / len(x)
    plain = jax.ops.segment_sum((x - centre) ** 2, ids, 100)[0] / len(x)
    error = abs(one_segment("var", x, 100) - expected)
    assert error <= 1.05 * abs(plain - expected) + 1e-5 * expected


@pytest.mark.parametrize("count", [1, 100])
@pytest.mark.parametrize("value", [1000.1, 3e38])
def test_a_long_constant_segment_has_no_variance(value, count):
    assert one_segment("var", np.full(10**6, value, np.float32), count) == 0


VARIANCES = {
    "reduce": jaxops.reduce_var,
    "pool": lambda x, **more: jaxops.var_pool(x, 3, strides=1, padding=[(0, 1)], **more)[0],
    "bins": lambda x, **more: jaxops.adaptive_pool(
        jnp.resize(x, 5), "var", 2, **{key: np.resize(v, 5) for key, v in more.items()}
    )[0],
    "segment": lambda x, **more: one_segment("var", x, **more),
}


@pytest.mark.parametrize("more", [{}, {"weights": np.ones(3)}], ids=["plain", "weighted"])
@pytest.mark.parametrize("variance", VARIANCES.values(), ids=VARIANCES)
def test_integers_are_subtracted_before_they_are_rounded(variance, more):
    for x in (
        np.int32(1700000000 + np.array([0, 10, 20])),
        np.int32([2**31 - 1, 2**31 - 2, 2**31 - 4]),
        np.int32([-(2**31), 2**31 - 1, 5]),
        np.uint32([4000000020, 4000000000, 4000000010]),
    ):
        assert_close(variance(x, **more), (np.int64(x) - int(x[0])).var())


@pytest.mark.parametrize(("factor", "expected"), [(1e-37, 0), (1e37, np.inf)])
def test_the_exponent_of_a_long_product_does_not_wrap(factor, expected):
    x = jnp.full(2 * 10**7, factor)
    assert jaxops.reduce_prod(x) == expected
    y, gradient = jax.value_and_grad(jaxops.reduce_prod)(x)
    assert y == gradient[0] == expected


def test_a_long_product_comes_back_from_far_away():
    assert jaxops.reduce_prod(jnp.repeat(jnp.array([2.0**-120, 2.0**120]), 10**7)) == 1


@pytest.mark.parametrize("q", [0.1, 0.75, np.pi / 4])
def test_the_rank_of_a_quantile_is_not_rounded(q):
    x = np.arange(10**6 + 4, dtype=np.float32) - np.floor(q * 10**6)
    found = jax.jit(lambda mask: jaxops.reduce(x, "quantile", q=q, mask=mask))(x < x[-1])
    np.testing.assert_allclose(found, np.quantile(np.float64(x[:-1]), q), atol=1e-5)


def test_a_product_over_segments_that_span_many_blocks():
    rng = np.random.default_rng(0)
    ids = rng.choice([-1, 0, 1, 3, 4], 3000, p=[0.1, 0.8, 0.001, 0.029, 0.07])
    x = np.float32(2.0 ** rng.integers(-1, 2, (3000, 2)))
    expected = [np.float64(x[ids == segment]).prod(0) for segment in range(5)]
    for y in under_each_method(lambda x: jaxops.segment_prod(x, ids, 5), x):
        assert_close(y, expected)


def test_the_program_of_a_segment_product_does_not_grow():
    def lines(length):
        step = jax.jit(jax.grad(lambda x, ids: jaxops.segment_prod(x, ids, 100).sum()))
        specs = (
            jax.ShapeDtypeStruct((length, 8), "float32"),
            jax.ShapeDtypeStruct((length,), "int32"),
        )
        return step.lower(*specs).as_text().count("\n")

    assert lines(10**6) <= 1.1 * lines(100)


def after_a_spike(length, columns):
    x = np.full((length, columns), 0.337, np.float32)
    x[0] = 1e6
    return x, np.float64(x[:, 0]).var()


@pytest.mark.parametrize("columns", [1, 4, 9])
def test_a_very_long_segment_that_starts_with_a_spike(columns):
    """With so many segments, a kernel takes all the elements in one chunk."""
    x, expected = after_a_spike(2**22, columns)
    y = jaxops.segment_var(x, np.zeros(len(x), np.int32), len(x) // 8)
    assert_close(y[0], [expected] * columns)


@pytest.mark.skipif(not jaxops.has_native_kernels(), reason="it calls a kernel")
def test_many_very_long_axes_that_start_with_a_spike():
    """So many rows need no chunks to fill the threads. The kernel reads one row for them all."""
    x, expected = after_a_spike(2**22, 1)
    (y,) = raw("moments", "axes", [x[None], ALL], [((256, 1, 1), "float32")], length=len(x))
    assert_close(y.ravel(), [expected] * 256)
