"""Every op under every method, on random geometries, with ties, zeros, NaN and masks."""

import catalogue
import generate
import pytest
from calls import CURVED, data, random_call
from catalogue import CHECKED, COVER, OPS
from compare import check_values_and_gradient
from generate import seeds


@pytest.mark.parametrize(
    ("name", "seed"), [(name, seed) for name in CHECKED for seed in seeds(1 + (name in COVER))]
)
def test_values_and_gradients(name, seed):
    rng = generate.generator(name, seed)
    shape, function, expect = random_call(name, rng, large=seed % 2)
    x = data(name, rng, shape, hostile=OPS[name].formula not in CURVED and rng.integers(2))
    check_values_and_gradient(
        function, x, lambda g: expect(x, cotangent=g), rng, catalogue.methods(name)
    )
