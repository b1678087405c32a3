"""Exponential statistics of series that are long enough for every method to cut them up.

The reference of the random calls writes each prefix out, so their series are short. Here only a
sample of the prefixes is written out, in long doubles, in which no weight underflows.
"""

import jax
import numpy as np
import pytest
from compare import kernels_at_any_size
from generate import generator, pick, seeds

import jaxops
from jaxops._kernels.core.settings import forced_method

pytestmark = pytest.mark.usefixtures("compiled_plainly")

LENGTH = 2100
# The shape of the series beside one another, and the axis of their steps.
LAYOUTS = {"two series": (2, 0), "rows": (9, 1), "panel": (37, 0)}


def series(rng, count, halflife):
    """Noise with gaps, and with either spikes, or long gaps and steps to another level."""
    x = rng.standard_normal((LENGTH, count))
    is_gap, has_spikes = rng.random(x.shape) < pick(rng, [0, 0.1]), rng.integers(2)
    for column in range(count):
        for at in rng.integers(2, LENGTH, 4):
            if has_spikes:
                x[at, column] = 1e12
            else:
                x[at:, column] += pick(rng, [0, 1e3])
                is_gap[at : at + int(halflife * pick(rng, [3, 30, 200])), column] = True
    is_gap[:2] = False
    return np.where(is_gap, np.nan, x).astype(np.float32)


def of_a_prefix(reduction, x, halflife, ddof):
    """The statistic of all of one series, its gradient, and the size of the terms of each."""
    (at,) = np.nonzero(x == x)
    weights = np.longdouble(0.5) ** ((at[-1] - at) / np.longdouble(halflife))
    total, values = weights.sum(), x[at].astype(np.longdouble)
    shifted = values - values[-1]
    deviations = shifted - weights @ shifted / total
    gradient = np.zeros(len(x))
    if reduction == "mean":
        gradient[at] = weights / total
        return weights @ values / total, weights @ abs(values) / total, gradient
    # W ** 2 - V is twice the sum over pairs, which does not cancel.
    divisor = 2 * weights[1:] @ np.cumsum(weights)[:-1] / total if ddof else total
    y = np.sqrt(weights @ deviations**2 / divisor)
    gradient[at] = weights * deviations / (divisor * y)
    return y, y + 1e-3 * abs(values[-1]) + 1e-3, gradient


@pytest.mark.parametrize(
    ("method", "layout"),
    [
        *(("native", layout) for layout in LAYOUTS),
        *(pytest.param(m, "two series", marks=pytest.mark.wide) for m in ("cpu", "gpu")),
    ],
)
@pytest.mark.parametrize(("reduction", "ddof"), [("mean", 0), ("std", 1)])
def test_values_and_gradients(reduction, ddof, method, layout):
    (count, axis), options = LAYOUTS[layout], {"ddof": ddof} if ddof else {}

    def step(x, halflife, g):
        def op(x):
            return jaxops.ewm(
                x.swapaxes(0, axis), reduction, axis, halflife=halflife, **options
            ).swapaxes(0, axis)

        return op(x), jax.vjp(op, x)[1](g)[0]

    x = np.zeros((LENGTH, count), np.float32)
    with forced_method(method), kernels_at_any_size():
        compiled = jax.jit(step).lower(x, np.float32(1), x).compile()
    for seed in seeds(12):
        rng = generator(reduction, layout, seed)
        halflife = np.float32(pick(rng, [0.7, 1, 2, 5, 300]))
        x, g = series(rng, count, halflife), np.zeros_like(x)
        samples = np.arange(rng.integers(2, 40), LENGTH, 37), rng.permutation(count)[:2]
        g[np.ix_(*samples)] = 1
        y, dx = map(np.asarray, compiled(x, halflife, g))
        for column in samples[1]:
            expected, sizes = np.zeros(LENGTH), np.zeros(LENGTH)
            for at in samples[0]:
                value, size, gradient = of_a_prefix(reduction, x[: at + 1, column], halflife, ddof)
                assert abs(y[at, column] - value) <= 2e-5 * size, (seed, at, column)
                expected[: at + 1] += gradient
                sizes[: at + 1] += abs(gradient).max()
            np.testing.assert_array_less(abs(dx[:, column] - expected), 2e-5 * sizes + 1e-30)


@pytest.mark.parametrize("method", ["native", "cpu", "gpu"])
@pytest.mark.parametrize(("dtype", "spike"), [("float32", 1e30), ("float64", 1e200)])
def test_a_spike_is_forgotten_wherever_it_lies(dtype, spike, method):
    """Neither the floor under the decay of a gap, nor that under a product, may keep it alive."""
    x = np.resize(np.array([1, -1], dtype), 6000)
    with jax.enable_x64(dtype == "float64"), forced_method(method), kernels_at_any_size():
        spread = jax.jit(lambda x: jaxops.ewm(x, "std", halflife=1, ddof=1))
        for at in range(240, 290):
            y = np.asarray(spread(np.where(np.arange(len(x)) == at, spike, x).astype(dtype)))
            # The weights halve, so W is 2, V is 4/3, and the mean is a third of the last element.
            np.testing.assert_allclose(y[2500:], (4 / 3) ** 0.5, rtol=1e-5)
