"""`cumulative`, `rolling` and `ewm`, beyond what the random calls hold them to."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from compare import assert_close, check_derivatives, under_each_method
from generate import normal
from scipy.signal import lfilter

import jaxops

pytestmark = pytest.mark.usefixtures("compiled_plainly")

NAN = np.nan
METHODS = "plain", "cpu", "native"
DECAYING = "sum", "mean", "var", "std", "cov", "corr"
RUNNING = *DECAYING, "max", "prod", "lp", "gem", "logsumexp", "last"


def operand(reduction, x):
    return (x, jnp.sin(3 * x)) if reduction in ("cov", "corr") else x


def test_returns_forward_fill_and_positions():
    rewards, done = normal(50, 3), normal(50, 3, seed=1) > 1
    expected, later = np.zeros((50, 3)), 0
    for step in reversed(range(50)):
        expected[step] = later = rewards[step] + 0.99 * ~done[step] * np.float64(later)
    returns = jaxops.cumulative(rewards, "sum", 0, decay=0.99, resets=done, reverse=True)
    assert_close(returns, expected, terms=10)
    prices, traded = np.float32([9, 1, 9, 9, 4, 9]), [0, 1, 0, 0, 1, 0]
    assert_close(jaxops.cumulative(prices, "last", mask=traded, empty=NAN), [NAN, 1, 1, 1, 4, 4])
    backward = jaxops.cumulative(prices, "first", mask=traded, empty=NAN, reverse=True)
    assert_close(backward, [1, 1, 4, 4, 4, NAN])
    positions = jaxops.cumulative(np.ones((1, 5), int), "sum", 1, resets=[[1, 0, 0, 1, 0]]) - 1
    np.testing.assert_array_equal(positions, np.int32([[0, 1, 2, 0, 1]]), strict=True)


@pytest.mark.parametrize("decay", [0.9, -0.9, 1.01, 0.6 + 0.7j])
def test_a_decayed_sum_is_a_recursive_filter(decay):
    x = normal(700)
    expected, terms = (lfilter([1], [1, -d], v) for d, v in ((decay, x), (abs(decay), abs(x))))
    for y in under_each_method(
        lambda x: jaxops.cumulative(x, "sum", decay=decay), x, methods=METHODS
    ):
        assert y.dtype == (x * decay).dtype
        assert (abs(np.asarray(y) - expected) <= 1e-5 * terms).all()


@pytest.mark.parametrize("decay", [None, 1 - 1e-6])
def test_ten_million_elements(decay):
    x = np.full(10_000_000, 0.1, np.float32)
    expected = lfilter([1], [1, -(decay or 1)], np.float64(x))
    for y in under_each_method(
        lambda x: jaxops.cumulative(x, "sum", decay=decay), x, methods=METHODS[1:]
    ):
        assert (abs(np.asarray(y) - expected) <= 1e-5 * expected).all()


@pytest.mark.parametrize("reduction", RUNNING)
@pytest.mark.wide
def test_nan_crosses_no_reset_and_reaches_nothing_earlier(reduction):
    x, at = 1 + 0.1 * normal(30), np.arange(30)
    options = {"resets": at == 20, "empty": 0} | ({"decay": 0.9} if reduction in DECAYING else {})
    is_clean = (at < 10) | (at >= 20)

    def everything(x):
        def op(x):
            return jaxops.cumulative(operand(reduction, x), reduction, **options)

        y, backward = jax.vjp(op, x)
        found = y, backward(is_clean.astype(y.dtype))[0], jax.jvp(op, [x], [jnp.ones_like(x)])[1]
        return jnp.stack(found)[:, is_clean]

    both = jax.vmap(everything)
    for clean, spoilt in under_each_method(
        both, np.stack([x, np.where(at == 10, NAN, x)]), methods=METHODS
    ):
        assert np.isfinite(clean).all()
        assert_close(spoilt, clean, terms=0.1)


@pytest.mark.parametrize("reduction", ["sum", "mean", "std"])
@pytest.mark.wide
def test_derivatives_by_the_decay_and_the_weights(reduction):
    x, mask = np.float64(normal(11)), np.arange(11) % 4 != 2
    decay, weights = np.random.default_rng(0).uniform([[0.5], [1]], [[1], [2]], (2, 11))
    options = {"ddof": 1} if reduction in ("std", "cov") else {}

    def op(decay, weights):
        given = {"decay": decay, "weights": weights, "mask": mask, "resets": np.arange(11) == 7}
        return jaxops.cumulative(operand(reduction, x), reduction, **given, **options, empty=0)

    check_derivatives(op, decay, weights)


def test_a_sum_is_differentiable_at_a_decay_of_zero():
    def last(decay):
        return jaxops.cumulative(jnp.array([2.0, 3.0, 5.0]), "sum", decay=decay)[-1]

    assert under_each_method(jax.grad(last), np.float32(0), methods=METHODS) == [3] * 3


@pytest.mark.parametrize("reduction", DECAYING[1:])
def test_a_statistic_keeps_its_value_across_any_gap(reduction):
    x = np.r_[normal(9), np.full(3000, NAN, "f")]
    options = {"ddof": 1} if reduction == "std" else {}

    def op(x):
        return jaxops.ewm(operand(reduction, x), reduction, halflife=2, **options)

    for y in under_each_method(op, x, methods=METHODS):
        assert np.isfinite(y[8])
        assert_close(y[9:], np.full(3000, y[8]))


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_a_half_life_of_a_million_steps(dtype):
    x = jnp.zeros(1_000_001, dtype).at[0].set(1)

    def last(x, halflife):
        return jaxops.ewm(x, "sum", halflife=1e6)[-1], jaxops.ewm(x, "sum", halflife=halflife)[-1]

    for found in under_each_method(last, x, np.float32(1e6), methods=METHODS[1:]):
        assert_close(jnp.stack(found), [0.5, 0.5])


def test_a_half_life_for_each_series_is_learned():
    x = np.float64(normal(9, 2))
    check_derivatives(lambda h: jaxops.ewm(x, "std", 0, halflife=h), np.array([[2.0, 5.0]]))


def test_times_lose_nothing_to_float32():
    x, offsets = np.float32([4, 0, 8]), np.array([0, 1, 3])
    expected = [4, 2 / 1.5, (4 / 8 + 8) / (1 / 8 + 1 / 4 + 1)]
    dates = np.datetime64("2024-01-01") + offsets.astype("timedelta64[ms]")
    assert_close(jaxops.ewm(x, "mean", halflife=np.timedelta64(1, "ms"), times=dates), expected)
    assert_close(jaxops.ewm(x, "mean", halflife=1, times=1.7e9 + offsets), expected)
    assert_close(jaxops.ewm(x, "mean", halflife=1, times=jnp.array(offsets + 2**30)), expected)


def test_what_is_not_valid_on_a_device_gives_nan():
    x = jnp.arange(4.0)
    falling = jaxops.ewm(x, "mean", halflife=1, times=jnp.array([0, 2, 1, 3]))
    assert np.isnan(falling).tolist() == [False, False, True, True]
    assert np.isnan(jaxops.ewm(x, "mean", span=jnp.array(0.5))[1:]).all()
    assert np.isnan(jaxops.cumulative(x, "var", decay=jnp.array(-0.5))[1:]).all()


def test_rolling_gives_floats_where_it_needs_nan():
    x = np.int32([3, 1, 2])
    np.testing.assert_array_equal(jaxops.rolling(x, "max", 2), np.float32([NAN, 3, 2]), strict=True)
    assert jaxops.rolling(x, "max", 2, empty=0).dtype == "int32"
    assert jaxops.rolling(x, "max", 2, return_indices=True)[1].tolist() == [-1, 0, 2]
    assert_close(jaxops.rolling(x, lambda groups, x: groups.count(), 2), [NAN, 2, 2])
    assert_close(jaxops.rolling([1, np.inf, 2], "mean", 2), [NAN, np.inf, np.inf])


def test_a_globe_wraps_along_one_axis():
    x = normal(4, 6)
    found = jaxops.avg_pool(x, (3, 3), strides=1, padding="same", padding_mode=(None, "wrap"))
    padded = np.pad(np.pad(x, [(0, 0), (1, 1)], "wrap"), [(1, 1), (0, 0)], constant_values=NAN)
    windows = np.lib.stride_tricks.sliding_window_view(padded, (3, 3))
    assert_close(found, np.nanmean(windows, (2, 3)), terms=1)


PANEL = np.ones((4, 3))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: jaxops.cumulative(PANEL, "sum"), "^cumulative: .*axis"),
        (lambda: jaxops.cumulative(PANEL, "max", 0, decay=0.9), "'max' cannot decay"),
        (lambda: jaxops.cumulative(PANEL, "median", 0), "use rolling"),
        (lambda: jaxops.cumulative(PANEL, lambda groups, x: x, 0), "use rolling"),
        (lambda: jaxops.cumulative(PANEL, "mean", 0, decay=-0.5), "negative"),
        (lambda: jaxops.cumulative(PANEL, "sum", 0, decay=np.ones(3)), r"decay has shape \(3,\)"),
        (
            lambda: jaxops.cumulative(PANEL, "sum", 0, resets=np.ones(3, bool)),
            r"resets of shape \(3,\)",
        ),
        (lambda: jaxops.rolling(PANEL, "mean", 2), "^rolling: .*axis"),
        (lambda: jaxops.rolling(PANEL, "mean", 2, 0, min_count=3), "^rolling: min_count=3"),
        (lambda: jaxops.rolling(PANEL, "mean", 2, 0, strides=2), "use pool"),
        (lambda: jaxops.rolling([2**30 + 1, 0], "max", 2), "would round"),
        (lambda: jaxops.ewm(PANEL, "mean", 0), "^ewm: give exactly one of"),
        (lambda: jaxops.ewm(PANEL, "mean", 0, span=2, alpha=0.5), "not span and alpha"),
        (lambda: jaxops.ewm(PANEL, "max", 0, span=2), "cannot decay"),
        (lambda: jaxops.ewm(PANEL, "mean", 0, halflife=0), "above 0"),
        (lambda: jaxops.ewm(PANEL, "mean", 0, alpha=1.5), "up to 1"),
        (lambda: jaxops.ewm(PANEL, "mean", 0, span=PANEL), "one for each series"),
        (lambda: jaxops.ewm(PANEL, "mean", 0, span=2, times=np.arange(4)), "goes with halflife"),
        (lambda: jaxops.ewm(PANEL, "mean", 0, halflife=2, times=[0, 2, 1, 3]), "falls.* step 2"),
    ],
)
def test_refusals(call, message):
    with pytest.raises((TypeError, ValueError), match=message):
        call()


def test_weights_that_make_a_sum_a_float_also_give_it_their_dtype():
    x, weights = jnp.int8([1, 2, 3]), jnp.ones(3, "bfloat16")
    assert jaxops.ewm(x, "sum", span=3, weights=weights).dtype == "bfloat16"
    assert jaxops.rolling(x, "sum", 2, weights=weights).dtype == "bfloat16"


@pytest.mark.parametrize("decay", [0, -1, True, np.int32([2, 0, 1, -3] * 10)])
def test_a_whole_decay_keeps_a_sum_of_integers_exact(decay):
    x, expected = np.int32(2**24 + np.arange(40)), [0]
    for element, factor in zip(x.tolist(), np.broadcast_to(decay, 40).tolist(), strict=True):
        expected.append(factor * expected[-1] + element)
    for y in under_each_method(lambda x: jaxops.cumulative(x, "sum", decay=decay), x):
        assert y.dtype == np.int32
        assert y.tolist() == expected[1:]


@pytest.mark.parametrize("reduction", ["mean", "var", "std"])
@pytest.mark.parametrize("gap", [complex(9, np.nan), complex(np.nan, 9)])
def test_a_complex_number_is_a_gap_if_either_part_is_nan(gap, reduction):
    x = np.full(300, 1 + 2j, np.complex64)
    x[50] = gap
    expected = np.full(300, 1 + 2j if reduction == "mean" else 0)
    np.testing.assert_allclose(jaxops.ewm(x, reduction, halflife=3), expected, rtol=1e-6)
    np.testing.assert_allclose(jaxops.rolling(x, reduction, 20, min_count=1), expected, rtol=1e-6)
