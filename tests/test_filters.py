"""Footprints, tap weights and padding that copies, beside SciPy's filters."""

import functools

import catalogue
import generate
import jax
import numpy as np
import pytest
from compare import assert_close, check_derivatives, check_values_and_gradient
from flax import nnx
from scipy import ndimage

import jaxops
import jaxops.linen
import jaxops.nnx

pytestmark = pytest.mark.usefixtures("compiled_plainly")

MODES = {"reflect": "symmetric", "mirror": "reflect", "nearest": "edge", "wrap": "wrap"}
LOPSIDED = np.array([[1, 0, 0, 1], [1, 1, 0, 0], [0, 1, 0, 1]], bool)
IMAGE = generate.normal(7, 9)


def as_scipy(mode):
    return {"strides": 1, "padding": "same_lower", "padding_mode": MODES[mode], "axes": (0, 1)}


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize(
    "footprint", [LOPSIDED, np.kron(LOPSIDED, np.ones((3, 3), int))], ids=["small", "large"]
)
def test_scipys_rank_filters(mode, footprint):
    ours = functools.partial(
        jaxops.pool, IMAGE, window=footprint.shape, footprint=footprint, **as_scipy(mode)
    )
    for reduction, theirs in (("max", ndimage.maximum_filter), ("min", ndimage.minimum_filter)):
        assert_close(ours(reduction), theirs(IMAGE, footprint=footprint, mode=mode))
    expected = ndimage.median_filter(IMAGE, footprint=footprint, mode=mode)
    assert_close(ours("median", method="higher"), expected)


@pytest.mark.parametrize("mode", MODES)
def test_scipys_linear_filters(mode):
    weights, bell = generate.normal(4, 3, seed=1), np.exp(-0.5 * np.arange(-4, 5) ** 2)
    y = jaxops.sum_pool(IMAGE, (4, 3), tap_weights=weights, **as_scipy(mode))
    assert_close(y, ndimage.correlate(IMAGE, weights, mode=mode), terms=4)
    y = jaxops.avg_pool(IMAGE, 9, tap_weights=bell, **as_scipy(mode))
    assert_close(y, ndimage.gaussian_filter(IMAGE, 1, mode=mode), terms=1)
    y = jaxops.std_pool(IMAGE, (3, 4), footprint=LOPSIDED, **as_scipy(mode))
    assert_close(y, ndimage.generic_filter(IMAGE, np.std, footprint=LOPSIDED, mode=mode))


def test_a_blur_skips_what_is_missing():
    seen, bell = IMAGE > -0.5, np.exp(-0.5 * np.arange(-4, 5) ** 2)
    blur = functools.partial(ndimage.gaussian_filter, sigma=1, mode="constant")
    options = {"tap_weights": bell, "mask": seen, "strides": 1, "padding": "same", "axes": (0, 1)}
    y = jaxops.avg_pool(np.where(seen, IMAGE, np.nan), 9, **options)
    assert_close(y, blur(IMAGE * seen) / blur(np.float32(seen)), terms=1)


def test_a_footprint_keeps_nan_out_and_a_weight_of_zero_does_not():
    x = np.float32([1, np.nan, 4])
    assert jaxops.sum_pool(x, 3, footprint=[1, 0, 1]) == 5
    assert np.isnan(jaxops.sum_pool(x, 3, tap_weights=[1, 0, 1]))


def test_ties_and_indices_go_by_the_order_of_the_taps():
    options = {"strides": 1, "padding": 1, "padding_mode": "wrap", "return_indices": True}
    assert jaxops.max_pool([7, 1, 7], 3, **options)[1].tolist() == [2, 0, 2]
    assert jaxops.pool([7, 1, 7], "last", 3, **options)[1].tolist() == [1, 2, 0]


@pytest.mark.parametrize("name", ["max_pool", "avg_pool", "median_pool", "pool:last", "var_pool"])
def test_a_large_footprint_with_its_axes_in_another_order(name):
    rng = generate.generator(name)
    x, footprint = generate.data(rng, (2, 21, 5)), rng.random((4, 19)) < 0.8
    options = {"window": (4, 19), "strides": (1, 2), "padding": "same", "axes": (2, 1)}
    options |= {"footprint": footprint, "mask": rng.random(x.shape) < 0.9}
    check_values_and_gradient(
        functools.partial(catalogue.function(name), **options),
        x,
        lambda g: catalogue.expect(name, x, cotangent=g, **options),
        rng,
        ["cpu"],
    )


@pytest.mark.parametrize("reduction", ["sum", "mean", "var"])
@pytest.mark.parametrize("shape", [(3,), (3, 3)])
@pytest.mark.wide
def test_derivatives_of_the_tap_weights(reduction, shape):
    def op(x, taps):
        options = {"strides": (1, 2), "padding": "same", "axes": (0, 1), "mask": IMAGE[:4] > -1}
        return jaxops.pool(x, reduction, 3, tap_weights=taps, **options)

    check_derivatives(op, np.float64(IMAGE[:4]), catalogue.sample(1, shape, "float64"))


@pytest.mark.parametrize("reduction", ["max", "mean", "median", "std"])
def test_memory_does_not_grow_with_the_taps(reduction):
    def loss(x, taps):
        more = {"tap_weights": taps} if reduction in ("mean", "std") else {}
        footprint = np.eye(31) == 0
        return jaxops.pool(x, reduction, (31, 31), strides=1, footprint=footprint, **more).sum()

    x, taps = (jax.ShapeDtypeStruct((n, n), "float32") for n in (256, 31))
    step = jax.jit(jax.grad(loss, (0, 1))).lower(x, taps).compile()
    assert step.memory_analysis().temp_size_in_bytes < 100 * 4 * x.size


@pytest.mark.parametrize("module", [jaxops.nnx, jaxops.linen])
def test_a_layer_holds_them_as_constants(module):
    options = {"footprint": LOPSIDED, "tap_weights": generate.normal(3, 4), **as_scipy("wrap")}
    layer = module.SumPool((3, 4), **options)
    found = layer(IMAGE) if module is jaxops.nnx else layer.apply({}, IMAGE)
    assert_close(found, jaxops.sum_pool(IMAGE, (3, 4), **options))
    assert module is jaxops.linen or not jax.tree.leaves(nnx.state(layer))
    expected = ndimage.maximum_filter(IMAGE > 1, footprint=LOPSIDED, mode="wrap")
    np.testing.assert_array_equal(layer.output_mask(IMAGE > 1, IMAGE.shape), expected)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"footprint": np.zeros((3, 4), int)}, "footprint is all 0"),
        ({"footprint": LOPSIDED.T}, r"footprint has shape \(4, 3\); give it the window's"),
        ({"footprint": np.ones((3, 4))}, "not an array of bools or integers"),
        ({"tap_weights": np.ones(3)}, r"tap_weights has shape \(3,\)"),
        ({"tap_weights": np.ones((3, 4)), "reduction": "max"}, "no option tap_weights="),
        ({"padding_mode": "constant"}, "use one of reflect, symmetric, edge, wrap"),
        ({"padding_mode": "mirror"}, "use padding_mode='reflect'"),
    ],
)
def test_refusals(options, message):
    options = {"reduction": "sum", "window": (3, 4)} | options
    for call in (functools.partial(jaxops.pool, IMAGE), jaxops.nnx.Pool):
        with pytest.raises((ValueError, TypeError), match=message):
            call(**options)
