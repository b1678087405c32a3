import functools

import catalogue
import generate
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from compare import assert_close, check_values_and_gradient

import jaxops
import jaxops.nnx
from jaxops._kernels.methods import resampling_taps


def test_the_call_of_a_layer_may_give_the_size():
    layer, x = jaxops.nnx.Resize(scale=2, method="Nearest"), jnp.array([1, 2])
    assert layer(x).tolist() == [1, 1, 2, 2]
    assert (
        layer(x, size=3).tolist() == jaxops.nnx.Resize(method="nearest")(x, 3).tolist() == [1, 1, 2]
    )
    assert layer.output_shape((None, None, 5, 3)) == (None, None, 10, 3)
    assert layer.output_shape((None, None, 5, 3), size=7) == (None, 7, 7, 3)
    assert jaxops.nnx.summary(layer, (1, 4, 4, 1)).layers[0].receptive_field is None


@pytest.mark.parametrize(
    ("size", "options", "spoilt"),
    [
        (16, {}, [5, 6, 7, 8]),
        (8, {}, [3]),
        (16, {"method": "nearest"}, [6, 7]),
        (4, {"antialias": True}, [1, 2]),
    ],
)
def test_nan_reaches_only_the_outputs_with_a_tap_on_it(size, options, spoilt):
    y = jaxops.resize(jnp.ones(8).at[3].set(np.nan), size, **options)
    assert np.flatnonzero(np.isnan(y)).tolist() == spoilt


@pytest.mark.parametrize(("length", "size"), [(40_000, 70_000), (70_000, 3), (2, 70_000)])
def test_no_matrix_of_inputs_by_outputs(length, size):
    step = jax.jit(
        jax.value_and_grad(lambda x: jnp.sin(jaxops.resize(x, size, antialias=True)).sum())
    )
    used = step.lower(jnp.ones((length,))).compile().memory_analysis().temp_size_in_bytes
    assert used < 20 * 4 * (length + size)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({}, "give exactly one of them"),
        ({"size": 2, "scale": 2}, "give exactly one of them"),
        ({"scale": 0.1}, "leaves axis 0 of shape .* empty"),
        ({"scale": -1}, "is not a scale"),
        ({"size": 2, "method": "nearest", "antialias": True}, "does not go with method="),
        ({"size": 2, "align_corners": True, "antialias": True}, "does not go with antialias"),
    ],
)
def test_refusals(options, message):
    with pytest.raises((ValueError, TypeError), match=f"^resize: .*{message}"):
        jaxops.resize(jnp.ones(4), **options)


@pytest.mark.parametrize("size", [1_700_001, 5_300_000])
@pytest.mark.parametrize(
    "options", [{"antialias": True}, {"method": "cubic"}, {"method": "nearest"}]
)
def test_the_program_does_not_list_the_taps_of_a_long_axis(size, options):
    x = jax.ShapeDtypeStruct((5_000_000,), "float32")
    step = jax.value_and_grad(lambda x: jnp.sin(jaxops.resize(x, size, **options)).sum())
    assert len(jax.jit(step).lower(x).as_text()) < size


def test_a_position_far_along_an_axis_keeps_its_fraction():
    x, size = generate.normal(3_000_000), 1_100_003
    expected = np.interp((np.arange(size) + 0.5) * len(x) / size - 0.5, np.arange(len(x)), x)
    assert_close(jaxops.resize(x, size), expected, terms=1)


@pytest.mark.parametrize(("length", "size"), [(1, 5), (23, 1), (23, 7), (7, 23), (64, 16), (9, 36)])
@pytest.mark.parametrize(
    "options",
    [
        {"method": "nearest"},
        {"method": "nearest-exact"},
        {"method": "linear", "align_corners": True},
        {"method": "cubic"},
        {"method": "cubic", "antialias": True},
    ],
)
@pytest.mark.usefixtures("compiled_plainly")
def test_taps_that_the_program_places(monkeypatch, length, size, options):
    monkeypatch.setattr(resampling_taps, "MAX_LISTED_TAPS", 0)
    jax.clear_caches()
    x, options = generate.normal(length), options | {"size": size}
    check_values_and_gradient(
        functools.partial(jaxops.resize, **options),
        x,
        lambda g: catalogue.expect("resize", x, cotangent=g, **options),
        generate.generator(),
        ["cpu"],
    )
