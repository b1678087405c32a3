"""A routine is differentiated and lowered under the settings that held at its call."""

import catalogue
import jax
import numpy as np
import pytest
from catalogue import sample

import jaxops

pytestmark = pytest.mark.usefixtures("unoptimised")


def test_doubles_inside_a_program_of_singles():
    def tiny_difference(x):
        with jax.enable_x64():
            wide = x.astype("float64").at[1].add(1e-12)
            return (jaxops.std_pool(wide, 2, strides=1) * 1e12).astype("float32")

    np.testing.assert_allclose(jax.jit(tiny_difference)(np.ones(3, np.float32)), 0.5, rtol=1e-3)


def test_loops_stay_loops_when_lowered_under_disable_jit():
    x = sample(shape=(1, 20, 20, 1))
    traced = jax.jit(catalogue.op("median_pool", window=8, strides=1)).trace(x)
    with jax.disable_jit():
        assert traced.lower().as_text().count("\n") < 2000
