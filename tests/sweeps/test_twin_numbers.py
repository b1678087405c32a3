"""A twin is a fair measure only if it gives the numbers of its op."""

import jax
import numpy as np
import pytest

from benchmarks.pairs import PAIRS

pytestmark = pytest.mark.usefixtures("unoptimised")


@pytest.mark.parametrize("name", PAIRS)
def test_a_twin_gives_the_same_numbers(name):
    pair = PAIRS[name]
    batch = 120 if "segment" in pair.function else 1
    shape = (batch, *pair.shape[1:])
    x = np.exp(0.2 * np.random.default_rng(0).standard_normal(shape, np.float32))
    ours, twin = jax.jit(lambda *a: (pair.ours(*a), pair.twin(*a)))(x, *pair.others(shape))
    np.testing.assert_allclose(ours, twin, rtol=2e-3, atol=1e-4)
