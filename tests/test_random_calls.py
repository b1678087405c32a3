"""Every op under every method, on random geometries, with ties, zeros, NaN and masks."""

import functools

import catalogue
import formulas
import generate
import jax
import jax.numpy as jnp
import kinds
import numpy as np
import pytest
from catalogue import NAMES, OPS
from compare import assert_values, check_values_and_gradient, under_each_method
from generate import seeds

import jaxops

# The gradients of these are not defined beside NaN or inf.
CURVED = (formulas.product, formulas.norm, formulas.power_mean, formulas.variance)
CURVED += (formulas.deviation,)
# These have tests of their own for NaN and inf.
FINITE_ONLY = ("roi_align", "segment_softmax")


def random_call(name, rng, large):
    shape, options = catalogue.random_call(name, rng, large)
    function = functools.partial(getattr(jaxops, name), **options)
    return shape, function, functools.partial(catalogue.expect, name, **options)


def data(name, rng, shape, dtype="float32", *, hostile):
    x = generate.data(rng, shape, dtype, hostile=hostile and name not in FINITE_ONLY)
    if OPS[name].formula is formulas.product and dtype != "bool":
        # Few enough zeros that most gradients are not, and integers that do not wrap.
        x = np.where((x == 0) & (rng.random(shape) < 0.9), np.ones_like(x), x)
        x = x if dtype in generate.FLOATS else np.sign(x)
    return x


@pytest.mark.parametrize("seed", seeds(2))
@pytest.mark.parametrize("name", NAMES)
def test_values_and_gradients(name, seed):
    rng = generate.generator(name, seed)
    shape, function, expect = random_call(name, rng, large=seed % 2)
    x = data(name, rng, shape, hostile=OPS[name].formula not in CURVED and rng.integers(2))
    check_values_and_gradient(function, x, lambda g: expect(x, cotangent=g), rng)


@pytest.mark.parametrize("seed", seeds(1))
@pytest.mark.parametrize("name", NAMES)
def test_half_precision_gradients(name, seed):
    rng = generate.generator("half", name, seed)
    shape, function, expect = random_call(name, rng, large=False)
    x = data(name, rng, shape, generate.pick(rng, ["float16", "bfloat16"]), hostile=False)
    check_values_and_gradient(function, x, lambda g: expect(x, cotangent=g), rng)


def result_dtype(name, x):
    kind, formula = OPS[name][:2]
    if formula in (formulas.total, formulas.product) or kind is kinds.Overlaps:
        return jax.eval_shape(jnp.sum, x).dtype
    copies = formula is None and name not in FINITE_ONLY
    if copies or formula in (formulas.maximum, formulas.minimum):
        return x.dtype
    return jax.eval_shape(jnp.mean, x).dtype


@pytest.mark.parametrize("seed", seeds(1))
@pytest.mark.parametrize("name", NAMES)
def test_dtypes_and_indices(name, seed):
    """Every dtype is traced. Each seed runs two of them."""
    rng = generate.generator("dtypes", name, seed)
    shape, function, expect = random_call(name, rng, large=bool(rng.integers(2)))
    indexed = {"return_indices": True} if name in catalogue.taking("return_indices") else {}
    run = generate.pick(rng, generate.FLOATS), generate.pick(rng, generate.DTYPES[4:])
    for dtype in generate.DTYPES:
        x = data(name, rng, shape, dtype, hostile=True)
        with jax.enable_x64("64" in dtype):
            assert jax.eval_shape(function, x).dtype == result_dtype(name, x)
            if dtype not in run:
                continue
            expected = expect(x)
            if indexed or name == "global_max_pool":
                expected = expected._replace(values=expected.values.clip(*limits(dtype)))
            for result in under_each_method(functools.partial(function, **indexed), x):
                assert_values(result[0] if indexed else result, expected)
                if indexed:
                    np.testing.assert_array_equal(
                        result[1], np.int32(expected.indices), strict=True
                    )


def limits(dtype):
    if dtype in generate.FLOATS:
        return -np.inf, np.inf
    return (0, 1) if dtype == "bool" else (float(np.iinfo(dtype).min), float(np.iinfo(dtype).max))
