"""Random calls under every method: in other dtypes, in forward mode, and beside spoilt input."""

import functools

import catalogue
import formulas
import generate
import jax
import jax.numpy as jnp
import kinds
import numpy as np
import pytest
from calls import CURVED, FINITE_ONLY, data, random_call
from catalogue import COVER, OPS
from compare import assert_close, assert_values, check_values_and_gradient, under_each_method
from generate import seeds


@pytest.mark.parametrize("seed", seeds(1))
@pytest.mark.parametrize("name", COVER)
def test_half_precision_gradients(name, seed):
    rng = generate.generator("half", name, seed)
    shape, function, expect = random_call(name, rng, large=False)
    x = data(name, rng, shape, generate.pick(rng, ["float16", "bfloat16"]), hostile=False)
    check_values_and_gradient(
        function, x, lambda g: expect(x, cotangent=g), rng, catalogue.methods(name)
    )


@pytest.mark.parametrize("seed", seeds(1))
@pytest.mark.parametrize("name", [name for name in COVER if OPS[name].formula in CURVED])
@pytest.mark.usefixtures("unoptimised")
def test_tangents(name, seed):
    """These have a forward mode of their own. Against any cotangent, it must equal the gradient."""
    rng = generate.generator("tangents", name, seed)
    shape, function, expect = random_call(name, rng, large=False)
    x, direction = (data(name, rng, shape, hostile=False) for _ in range(2))
    cotangent = rng.integers(-4, 5, jax.eval_shape(function, x).shape)
    expected = expect(x, cotangent=cotangent)
    wanted, terms = (expected.gradient * direction).sum(), expected.gradient_terms * abs(direction)
    for _, tangent in under_each_method(
        lambda *v: jax.jvp(function, v[:1], v[1:]), x, direction, methods=catalogue.methods(name)
    ):
        assert_close(np.float32((np.float64(tangent) * cotangent).sum()), wanted, terms.sum())


def call_that_leaves_elements_out(name, rng, masked):
    while True:
        shape, options = catalogue.random_call(name, rng, large=False)
        options["mask"] = options["mask"] if masked else None
        grouping = {
            key: options[key] for key in options if key not in (*catalogue.CHOICES, "weights")
        }
        sums = functools.partial(OPS[name].kind.expect, formulas.total, np.ones(shape), **grouping)
        is_read = sums(cotangent=np.ones_like(sums().values)).gradient > 0
        if is_read.any() and not is_read.all():
            return is_read, options


@pytest.mark.parametrize("seed", seeds(1))
@pytest.mark.parametrize(
    ("name", "masked", "more"),
    [(name, True, {}) for name in catalogue.taking("mask") if OPS[name].formula in CURVED]
    + [
        (name, False, more)
        for name in COVER
        for more in ([{"p": 2}, {"p": 3}] if name == "lp_pool" else [{}])
        if OPS[name].formula in CURVED and OPS[name].kind in (kinds.Windows, kinds.Segments)
    ],
)
@pytest.mark.usefixtures("unoptimised")
def test_an_element_that_is_left_out_may_hold_anything(name, masked, more, seed):
    rng = generate.generator("left out", name, seed)
    is_read, options = call_that_leaves_elements_out(name, rng, masked)
    function = functools.partial(catalogue.function(name), **options | more)
    expect = functools.partial(catalogue.expect, name, **options | more)
    x = data(name, rng, is_read.shape, hostile=False)
    spoilt = np.where(is_read, x, np.resize(np.float32([np.nan, np.inf, -np.inf, 3e38]), x.shape))
    check_values_and_gradient(
        function, spoilt, lambda g: expect(x, cotangent=g), rng, catalogue.methods(name)
    )


def result_dtype(name, x):
    kind, formula = OPS[name][:2]
    if formula in (formulas.total, formulas.product) or kind is kinds.Overlaps:
        return jax.eval_shape(jnp.sum, x).dtype
    copies = formula is None and name not in FINITE_ONLY
    if copies or formula in (formulas.maximum, formulas.minimum):
        return x.dtype
    return jax.eval_shape(jnp.mean, x).dtype


@pytest.mark.parametrize("seed", seeds(1))
@pytest.mark.parametrize("name", COVER)
@pytest.mark.usefixtures("unoptimised")
def test_dtypes_and_indices(name, seed):
    """Every dtype is traced. Each seed runs two of them."""
    rng = generate.generator("dtypes", name, seed)
    shape, function, expect = random_call(name, rng, large=bool(rng.integers(2)))
    indexed = {"return_indices": True} if "return_indices" in catalogue.parameters(name) else {}
    run = generate.pick(rng, generate.FLOATS), generate.pick(rng, generate.DTYPES[4:])
    for dtype in generate.DTYPES:
        x = data(name, rng, shape, dtype, hostile=True)
        with jax.enable_x64("64" in dtype):
            assert jax.eval_shape(function, x).dtype == result_dtype(name, x)
            if dtype not in run:
                continue
            expected = expect(x)
            if indexed:
                expected = expected._replace(values=expected.values.clip(*limits(dtype)))
            for result in under_each_method(
                functools.partial(function, **indexed), x, methods=catalogue.methods(name)
            ):
                assert_values(result[0] if indexed else result, expected)
                if indexed:
                    np.testing.assert_array_equal(
                        result[1], np.int32(expected.indices), strict=True
                    )


def limits(dtype):
    if dtype in generate.FLOATS:
        return -np.inf, np.inf
    return (0, 1) if dtype == "bool" else (float(np.iinfo(dtype).min), float(np.iinfo(dtype).max))
