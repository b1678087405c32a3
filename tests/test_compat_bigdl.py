"""`data/bigdl_recorded.json` holds what BigDL 2.4.0 returned for generated inputs."""

import json
import pathlib

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from compare import assert_close

from jaxops.compat.bigdl import AveragePooling1D, Max, Prod

pytestmark = pytest.mark.usefixtures("compiled_plainly")

CASES = json.loads((pathlib.Path(__file__).parent / "data" / "bigdl_recorded.json").read_text())


def build(case, **options):
    c = case["config"]
    if case["system"] == "bigdl_avgpool1d":
        return AveragePooling1D(c["poolLength"], c["stride"], c["borderMode"])
    if case["system"] == "zoo_max":
        return Max(c["dim"], c["numInputDims"], c["returnValue"], **{"keep_dim": False} | options)
    return Prod(c["axis"], c["keepDim"])


def array(case, key, shape):
    return np.array([float(v) for v in case[key]]).astype(case["dtype"]).reshape(case[shape])


@pytest.mark.parametrize("case", CASES, ids=lambda case: case["system"])
def test_recorded(case):
    x = array(case, "input", "input_shape")
    if "error" in case:
        with pytest.raises(ValueError, match=r"^(AveragePooling1D|Max|Prod): "):
            build(case)(x)
        return
    layer, expected = build(case), array(case, "expected", "expected_shape")
    assert layer.compute_output_shape(x.shape) == expected.shape
    # Where upstream skips a NaN, we differ: see test_nan_always_propagates.
    agreed_inputs, agreed = np.full(x.shape, True), np.full(expected.shape, True)
    if isinstance(layer, Max) and np.isnan(x).any():
        skipped = np.isnan(x).any(layer.dim, keepdims=True) & ~np.isnan(x.take([0], layer.dim))
        agreed_inputs, agreed = np.broadcast_to(~skipped, x.shape), ~skipped.squeeze(layer.dim)

    if "grad_output" in case and case["config"].get("returnValue", True):

        @jax.jit
        def both(x, cotangent):
            return layer(x), jax.vjp(layer, x)[1](cotangent)[0]

        y, gradient = both(x, array(case, "grad_output", "expected_shape"))
        recorded = array(case, "expected_grad", "input_shape")
        terms = np.zeros(x.shape)
        if isinstance(layer, AveragePooling1D):  # shares of either sign are summed
            terms = jax.vjp(layer, x)[1](abs(array(case, "grad_output", "expected_shape")))[0]
        assert_close(*(np.asarray(a)[agreed_inputs] for a in (gradient, recorded, terms)))
    else:
        y = layer(x)
    assert (y.dtype, y.shape) == (expected.dtype, expected.shape)
    np.testing.assert_allclose(
        np.asarray(y)[agreed], expected[agreed], rtol=1e-6 * (y.dtype != "int32"), atol=1e-6
    )

    if "declared_shape" in case and case["config"].get("numInputDims") != x.ndim - 1:
        declared = build(case, keep_dim=True).compute_output_shape(x.shape)
        assert declared == tuple(case["declared_shape"])


def test_pool_length_and_rank_are_checked():
    with pytest.raises(ValueError, match="pool_length=0"):
        AveragePooling1D(0, 1)
    with pytest.raises(ValueError, match="has rank 4"):
        AveragePooling1D(1)(jnp.ones((2, 4, 1, 2)))


def test_keep_dim_keeps_the_axis_really_reduced():
    x = jnp.ones((2, 3, 4))
    assert Max(1, num_input_dims=2)(x).shape == Max(-2)(x).shape == (2, 3, 1)


def test_indices_have_no_gradient():
    gradient = jax.grad(lambda x: Max(1, return_value=False)(x).sum())(jnp.eye(3))
    np.testing.assert_array_equal(gradient, np.zeros((3, 3)))


def test_nan_always_propagates():
    x = jnp.array([1.0, jnp.nan, 3.0])
    assert np.isnan(Max(0)(x))
    assert Max(0, return_value=False)(x) == 2


def test_prod_has_a_gradient():
    gradient = jax.grad(lambda x: Prod()(x).sum())(jnp.array([3.0, 0.0, 5.0]))
    np.testing.assert_array_equal(gradient, [0, 15, 0])


def test_dtypes():
    assert Prod()(jnp.array([100, 3], jnp.int8)).tolist() == [44]
    assert (
        Max(0, return_value=False)(jnp.arange(3000).astype("float32").astype("float16")).dtype
        == "float32"
    )
    with jax.enable_x64():
        assert Max(0, return_value=False)(np.ones(3)).dtype == "float64"


def test_input_shape_is_declared_and_checked():
    layer = AveragePooling1D(np.int64(3), border_mode="SAME", input_shape=[10, None])
    assert layer.output_shape == (None, 4, None)
    assert Max(1, input_shape=(5, 2)).output_shape == (None, 1, 2)
    assert Max(1).output_shape is None
    assert layer(jnp.ones((2, 10, 7))).shape == (2, 4, 7)
    with pytest.raises(ValueError, match=r"does not match input_shape=\(10, None\)"):
        layer(jnp.ones((2, 11, 7)))


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: Max(-1), "-2 is the last axis"),
        (lambda: Max(-1, 2, input_shape=(3,)), "-2 is the last axis"),
        (lambda: Max(1.5), "dim=1.5"),
        (lambda: AveragePooling1D(2, 0), "stride=0"),
        (lambda: AveragePooling1D(2, border_mode="causal"), "border_mode='causal'"),
        (lambda: AveragePooling1D(5, input_shape=(4, 1)), "pool_length=5"),
        (lambda: Prod(0), "axis=0"),
    ],
)
def test_bad_configurations_are_refused_when_made(make, message):
    with pytest.raises(ValueError, match=message):
        make()
