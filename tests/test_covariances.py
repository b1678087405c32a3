"""Covariances and correlations, beyond what the random calls hold them to."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from compare import assert_close, check_derivatives, under_each_method
from generate import normal

import jaxops

pytestmark = pytest.mark.usefixtures("compiled_plainly")

LENGTH = 40
# Each takes the whole pair as one group.
WHOLE = {
    "pool": lambda x, r, **o: jaxops.pool(x, r, LENGTH, strides=1, padding="causal", **o)[-1],
    "reduce": jaxops.reduce,
    "segment_reduce": lambda x, r, **o: jaxops.segment_reduce(x, r, [0] * LENGTH, 2, **o)[0],
    "cumulative": lambda x, r, **o: jaxops.cumulative(x, r, **o)[-1],
}
each_kind = pytest.mark.parametrize("whole", WHOLE.values(), ids=WHOLE)
METHODS = "plain", "cpu", "native"
A, NOISE = normal(2, LENGTH)
B = A + NOISE


@each_kind
def test_a_constant_has_no_covariance_and_no_correlation(whole):
    def both(a, b):
        corr = jax.value_and_grad(lambda x: whole(x, "corr", empty=7))((a, b))
        return whole((a, b), "cov"), *corr

    for cov, corr, gradients in under_each_method(
        both, np.full(LENGTH, 0.1, "f"), B, methods=METHODS
    ):
        assert (cov, corr) == (0, 7)
        assert not np.any(gradients)
    assert np.isnan(whole((np.full(LENGTH, 0.1), np.full(LENGTH, 1.1)), "corr"))


@each_kind
def test_a_correlation_does_not_depend_on_scale(whole):
    scales = np.float32([[1, 1], [1e-15, 1e-15], [1e15, 1e15], [1e15, 1e-15]])
    step = jax.vmap(jax.value_and_grad(lambda x: whole(x, "corr")))
    pairs = A * scales[:, :1], B * scales[:, 1:]
    for y, (da, _) in under_each_method(step, pairs, methods=METHODS):
        assert_close(y, [np.corrcoef(A, B)[0, 1]] * 4)
        assert_close(da * scales[:, :1], [da[0]] * 4, terms=abs(da[0]).max())


@each_kind
def test_a_correlation_stays_within_one(whole):
    series = 1e10 * normal(50, LENGTH)
    itself = jax.vmap(lambda a: jnp.stack([whole((a, b), "corr") for b in (3 * a, -a)]))
    for y in under_each_method(itself, series, methods=METHODS):
        assert abs(y).max() <= 1
        assert_close(y, [[1, -1]] * 50)


@each_kind
def test_a_large_mean_costs_nothing(whole):
    a, b = np.float32(1e6) + A, np.int32(2**30 + 100 * B)
    expected = np.cov(np.float64(a), np.float64(b))[0, 1]
    for y in under_each_method(lambda x: whole(x, "cov", ddof=1), (a, b), methods=METHODS):
        assert_close(y, expected)


@each_kind
def test_an_infinity_in_either_series_gives_nan(whole):
    """At each place in turn, since its partner may lie on either side of the mean."""
    a = np.where(np.eye(LENGTH, dtype=bool), np.float32(np.inf), A)
    each = jax.vmap(lambda a, b: whole((a, b), "cov"))
    b = normal(LENGTH, LENGTH)
    for y in under_each_method(each, np.vstack([a, b]), np.vstack([b, -a]), methods=METHODS):
        assert np.isnan(y).all()


def test_a_spike_spoils_only_its_own_windows():
    a = np.where(np.arange(LENGTH) == 3, np.float32(1e30), A)
    expected = [np.corrcoef(A[i : i + 16], B[i : i + 16])[0, 1] for i in range(4, LENGTH - 15)]
    for y in under_each_method(lambda x: jaxops.pool(x, "corr", 16, strides=1), (a, B)):
        assert_close(y[4:], expected, terms=1)


@pytest.mark.wide
def test_derivatives_by_both_series_and_the_weights():
    def windows(a, b, weights):
        return jaxops.pool((a, b), "corr", 3, strides=2, axes=0, weights=weights)

    a, b, weights = np.float64(normal(3, 8, 2))
    check_derivatives(windows, a, b[:, :1], 1 + weights**2)


def test_the_pair_broadcasts():
    returns, market = normal(LENGTH, 3), A
    found = jaxops.reduce((returns, market[:, None]), "cov", 0, mask=np.arange(LENGTH) > 4)
    assert_close(found, [np.cov(r[5:], market[5:], ddof=0)[0, 1] for r in returns.T], terms=1)


def test_a_function_takes_a_covariance():
    def beta(groups, x):
        return groups.reduce(x, "cov") / groups.reduce(x[0], "var")

    assert_close(jaxops.reduce((A, B), beta), np.polyfit(np.float64(A), B, 1)[0])


@pytest.mark.parametrize(
    ("x", "options", "message"),
    [
        (A, {}, "pair"),
        ((A, B, B), {}, "pair"),
        ((A, B[:3]), {}, "broadcast"),
        ((A * 1j, B), {}, "complex"),
        ((A, B), {"ddof": 1}, "no option ddof="),
    ],
)
def test_refusals(x, options, message):
    with pytest.raises((TypeError, ValueError), match=f"^reduce: .*{message}"):
        jaxops.reduce(x, "corr", **options)
