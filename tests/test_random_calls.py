"""Every op under every method, on random geometries, with ties, zeros, NaN and masks."""

import catalogue
import generate
import pytest
from calls import CURVED, data, random_call
from catalogue import CHECKED, COVER, OPS
from compare import check_values_and_gradient
from generate import seeds

QUICK = catalogue.few_cells(0)


@pytest.mark.parametrize(
    ("name", "seed"),
    [
        pytest.param(name, seed, marks=[] if name in QUICK and not number else pytest.mark.wide)
        for name in CHECKED
        for number, seed in enumerate(seeds(1 + (name in COVER)))
    ],
)
def test_values_and_gradients(name, seed):
    rng = generate.generator(name, seed)
    shape, function, expect = random_call(name, rng, large=seed % 2)
    x = data(name, rng, shape, hostile=OPS[name].formula not in CURVED and rng.integers(2))
    check_values_and_gradient(
        function, x, lambda g: expect(x, cotangent=g), rng, catalogue.methods(name)
    )
