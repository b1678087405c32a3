"""Whatever adds over a segment is accurate at any length, under every method."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from compare import under_each_method
from generate import normal
from jax.sharding import Mesh, NamedSharding, PartitionSpec

import jaxops

LENGTH, COUNT = 1_000_000, 65
IDS, TENTHS = np.zeros(LENGTH, np.int32), np.full(LENGTH, 0.1, np.float32)
ALTERNATING = np.arange(LENGTH) % 2
METHODS = "plain", "cpu", "gpu", "native"


def assert_accurate(found, expected):
    np.testing.assert_allclose(np.asarray(found, np.result_type(expected)), expected, rtol=1e-4)


def first(reduction, **options):
    return lambda x, ids: jaxops.segment_reduce(x, reduction, ids, COUNT, **options)[0]


def tangent_of_a_variance(x, ids):
    return jax.jvp(lambda x: first("var")(x, ids), [x], [x])[1]


def gradient_of_a_lookup(x, ids):
    """A user's function sends a result to the elements, and its gradient adds over them."""

    def total(scale):
        def scaled(groups, x):
            return groups.reduce(x * groups.expand(groups.reduce(x, "max") * scale), "sum")

        return first(scaled)(x, ids)

    return jax.grad(total)(jnp.float32(1))


CASES = {
    "sum": (first("sum"), TENTHS, 1e5),
    "mean": (first("mean"), TENTHS, 0.1),
    "weighted mean": (first("mean", weights=TENTHS), TENTHS, 0.1),
    "complex mean": (first("mean"), TENTHS * np.complex64(1 + 1j), 0.1 + 0.1j),
    "float16 mean": (first("mean"), np.full(LENGTH, 1.0996, np.float16), 1.0996),
    "variance of integers": (first("var"), np.int32(np.arange(LENGTH) % 5 == 0), 0.16),
    "variance of bools": (first("var"), np.arange(LENGTH) % 5 == 0, 0.16),
    "lp": (first("lp", p=1.5), TENTHS * (1 + np.float32(ALTERNATING)), None),
    "gem": (first("gem", p=4), np.float32(0.7 + 0.3 * ALTERNATING), (0.5 + 0.7**4 / 2) ** 0.25),
    "softmax": (
        lambda x, ids: jaxops.segment_softmax(x, ids, COUNT)[1],
        np.float32(ALTERNATING),
        2 / LENGTH / (1 + np.exp(-1)),
    ),
    "tangent": (tangent_of_a_variance, TENTHS * np.float32(3 * ALTERNATING), 2 * 0.15**2),
    "gradient": (gradient_of_a_lookup, TENTHS, 1e4),
}


@pytest.mark.parametrize("case", CASES)
def test_one_long_segment_among_many(case):
    function, x, expected = CASES[case]
    expected = np.linalg.norm(np.float64(x), 1.5) if expected is None else expected
    for y in under_each_method(function, x, IDS, methods=METHODS):
        assert_accurate(y, expected)


@pytest.mark.parametrize("count", [3, 65, 5000])
def test_twenty_million_elements(count):
    ids = np.arange(20_000_000, dtype=np.int32) % count

    def sums(ids):
        return jaxops.segment_sum(jnp.full(ids.shape, 0.1, "float32"), ids, count)

    for y in under_each_method(sums, ids, methods=METHODS[1:]):
        assert_accurate(y, 0.1 * np.bincount(ids))


def test_a_symbolic_number_of_elements():
    specs = [jax.ShapeDtypeStruct(n, d) for n in [jax.export.symbolic_shape("n")] for d in "fi"]
    assert_accurate(jax.export.export(jax.jit(first("mean")))(*specs).call(TENTHS, IDS), 0.1)


def test_sharded_elements():
    split = NamedSharding(Mesh(jax.devices("cpu"), "a"), PartitionSpec("a"))
    assert_accurate(jax.jit(first("mean"))(*jax.device_put((TENTHS, IDS), split)), 0.1)


def test_what_is_added_to_a_sum_stays_out_of_it():
    def raised(x, ids):
        return 1e6 + jaxops.segment_sum(x, ids, 2)

    for y in under_each_method(raised, np.full((1000, 8), 0.03, "float32"), IDS[:1000]):
        assert y[0].tolist() == [1e6 + 30] * 8


@pytest.mark.parametrize("variance", [first("var"), lambda x, _: jaxops.reduce_var(x)])
def test_the_gradient_of_a_variance_whose_first_element_is_a_spike(variance):
    x = np.r_[np.float32(1e6), normal(LENGTH - 1)]
    expected = 2 * (np.float64(x) - x.mean(dtype=float)) / LENGTH
    for gradient in under_each_method(jax.grad(variance), x, IDS, methods=METHODS):
        np.testing.assert_allclose(gradient, expected, rtol=1e-5, atol=1e-6 * 2 / LENGTH * 10)
