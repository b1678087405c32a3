import dataclasses
import json
import math

import flax.linen as nn
import formulas
import generate
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
import reference
from compare import check_values_and_gradient
from flax import nnx

from jaxops.compat import bigdl, dl4j
from jaxops.compat.dl4j import (
    Divisor,
    InputType,
    Pooling2DConfig,
    Pooling2DType,
    ZeroPaddingLayer,
    pooling2d,
)

pytestmark = pytest.mark.usefixtures("compiled_plainly")

CONFIG = Pooling2DConfig(kh=3, kw=2, sh=2, sw=1, type="pnorm", extra=2.5, ph=1, virtual_width=7)
STORED = (
    '{"kH": 3, "kW": 2, "sH": 2, "sW": 1, "pH": 1, "pW": 0, "virtualHeight": 0, "virtualWidth": 7, '
    '"extra": 2.5, "type": "PNORM", "isSameMode": false, "dH": 1, "dW": 1, "isNHWC": false}'
)


def upstream_taps(n, k, s, p, d, same):
    extent = d * (k - 1) + 1
    out = math.ceil(n / s) if same else (n + 2 * p - extent) // s + 1
    lo = math.trunc(((out - 1) * s + extent - n) / 2) if same else p
    starts = range(-lo, out * s - lo, s)
    every = [[i if 0 <= i < n else -1 for i in range(at, at + extent, d)] for at in starts]
    return [reference.Taps([i for i in t if i >= 0], t, [i < 0 for i in t]) for t in every]


@pytest.mark.parametrize("seed", generate.seeds(18))
def test_pooling_against_a_loop(seed):
    rng = generate.generator("dl4j", seed)
    op, same, nhwc = ["max", "avg", "lp"][seed % 3], seed % 2 == 0, bool(rng.integers(2))
    (kh, kw), (sh, sw), (ph, pw), (dh, dw) = rng.integers(
        [[1], [1], [0], [1]], [[4], [7], [3], [3]], (4, 2)
    )
    shape, axes = tuple(rng.integers(5, 13, 4)), (1, 2) if nhwc else (2, 3)
    include, extra = bool(rng.integers(2)), rng.uniform(1, 4)
    config = Pooling2DConfig(
        kh=kh, kw=kw, sh=sh, sw=sw, ph=ph, pw=pw, dh=dh, dw=dw, is_same_mode=same, is_nhwc=nhwc,
        type=op.replace("lp", "PNorm"), extra=extra, divisor=list(Divisor)[include],
    )  # fmt: skip
    taps = {
        axes[0]: upstream_taps(shape[axes[0]], kh, sh, ph, dh, same),
        axes[1]: upstream_taps(shape[axes[1]], kw, sw, pw, dw, same),
    }
    x = generate.data(rng, shape, hostile=op == "max")

    def expect(cotangent):
        formula, options = {
            "max": (formulas.maximum, {}),
            "avg": (formulas.mean, {"count_include_pad": include}),
            "lp": (formulas.norm, {"p": int(extra)}),
        }[op]
        return reference.pool(formula, x, taps, cotangent=cotangent, **options)

    assert config.output_shape(shape) == expect(1).values.shape
    check_values_and_gradient(lambda x: pooling2d(x, config), x, expect, rng)
    assert Pooling2DConfig.from_properties(json.loads(json.dumps(config.to_properties()))) == config


def test_same_mode_is_not_clamped():
    config = Pooling2DConfig(kh=1, kw=1, sh=1, sw=4, type=Pooling2DType.MAX, is_same_mode=True)
    assert config(jnp.arange(4.0).reshape(1, 1, 1, 4)).item() == 1
    assert config.output_shape((None, 3, None, 9)) == (None, 3, None, 3)


def test_the_stored_format():
    assert json.dumps(CONFIG.to_properties()) == STORED
    assert Pooling2DConfig.from_properties(json.loads(STORED)) == CONFIG
    including = dataclasses.replace(CONFIG, divisor="include_padding")
    assert list(including.to_properties().items())[-1] == ("divisor", "INCLUDE_PADDING")
    assert len({CONFIG, including, dataclasses.replace(CONFIG)}) == 2


def test_properties_as_text():
    text = {key: str(value) for key, value in CONFIG.to_properties().items()}
    assert (
        Pooling2DConfig.from_properties(text | {"kH": " 3.0", "sH": 2.0, "isNHWC": "false"})
        == CONFIG
    )


@pytest.mark.parametrize("key", json.loads(STORED))
def test_bad_properties_are_named(key):
    stored = json.loads(STORED)
    missing = {k: v for k, v in stored.items() if k != key}
    malformed = [stored | {key: junk} for junk in ("three", None, "nan", [1])]
    for properties in (missing, stored | {f"{key}2": 1}, *malformed):
        with pytest.raises(ValueError, match=f"^Pooling2DConfig: .*{key}"):
            Pooling2DConfig.from_properties(properties)


@pytest.mark.parametrize(
    "change",
    [
        {"kh": 0},
        {"sw": -1},
        {"ph": -1},
        {"dh": 1.5},
        {"extra": 0.9},
        {"type": "sum"},
        {"divisor": 1},
    ],
)
def test_bad_configurations_are_refused_when_made(change):
    with pytest.raises(ValueError, match=f"^Pooling2DConfig: {next(iter(change))}="):
        dataclasses.replace(CONFIG, **change)


@pytest.mark.parametrize(("shape", "message"), [((1, 1, 5, 1), "kw=2"), ((5, 5, 5), "rank 3")])
def test_bad_inputs(shape, message):
    for call in (CONFIG.output_shape, lambda shape: CONFIG(jnp.ones(shape))):
        with pytest.raises(ValueError, match=message):
            call(shape)


@pytest.mark.parametrize(
    ("given", "padding"),
    [([2], (2, 2, 2, 2)), ([1, 0], (1, 1, 0, 0)), ([1, 2, 3, 4], (1, 2, 3, 4))],
)
def test_zero_padding(given, padding):
    assert ZeroPaddingLayer(*given) == ZeroPaddingLayer(given) == ZeroPaddingLayer(np.array(given))
    assert ZeroPaddingLayer(given).padding == padding
    x, pairs = np.ones((2, 3, 4, 5)), [padding[:2], padding[2:]]
    np.testing.assert_array_equal(ZeroPaddingLayer(given)(x), np.pad(x, [(0, 0), (0, 0), *pairs]))
    nhwc = ZeroPaddingLayer(given, data_format="nhwc")
    np.testing.assert_array_equal(nhwc(x), np.pad(x, [(0, 0), *pairs, (0, 0)]))
    assert nhwc.output_shape(x.shape) == nhwc(x).shape


@pytest.mark.parametrize("given", [(), (1, 2, 3), (-1,), (1.5,), ((1, 1), (2, 2))])
def test_bad_padding(given):
    with pytest.raises(ValueError, match=r"^ZeroPaddingLayer: padding="):
        ZeroPaddingLayer(*given)


def test_input_types():
    layer = ZeroPaddingLayer(1, 2, 3, 4, name="border")
    image, flat = InputType.convolutional(5, 6, 2), InputType.convolutional_flat(5, 6, 2)
    assert (
        layer.get_output_type(image)
        == layer.get_output_type(flat)
        == InputType.convolutional(8, 13, 2)
    )
    assert layer.get_preprocessor_for_input_type(image) is None
    for other in (InputType.feed_forward(4), InputType.recurrent(4), InputType.recurrent(4, 9)):
        assert layer.get_preprocessor_for_input_type(other) is None
        with pytest.raises(ValueError, match=other.kind):
            layer.get_output_type(other)
    with pytest.raises(ValueError, match="border"):
        layer.get_preprocessor_for_input_type(None)
    with pytest.raises(ValueError, match="width=0"):
        InputType.convolutional(5, 0, 2)


@pytest.mark.parametrize(("data_format", "at"), [("NCHW", (0, 1, 2, 3)), ("NHWC", (0, 2, 3, 1))])
def test_the_preprocessor_reads_channel_major_rows(data_format, at):
    layer = ZeroPaddingLayer(0, data_format=data_format)
    to_images = layer.get_preprocessor_for_input_type(InputType.convolutional_flat(5, 6, 2))
    assert to_images(np.arange(60)[None])[at] == 1 * 30 + 2 * 6 + 3
    with pytest.raises(ValueError, match=r"pass \(batch, 60\)"):
        to_images(np.ones((2, 30)))


def test_the_memory_report():
    report = ZeroPaddingLayer(1).get_memory_report(InputType.convolutional(4, 4, 3))
    assert report.total_bytes(10, training=False) == 10 * 108 * 4
    assert report.total_bytes(10, training=True, dtype="bfloat16") == 10 * (108 + 48) * 2
    kinds = {kind: size for kind, size in report.by_kind(1, training=True).items() if size}
    assert kinds == {"activations": 432, "activation_gradients": 192}


@pytest.mark.parametrize("system", ["nnx", "linen"])
def test_all_five_classes_train_in_one_model(system):
    layers = [
        ZeroPaddingLayer(1, data_format="NHWC"),
        Pooling2DConfig(kh=3, kw=3, sh=1, sw=1, type="AVG", is_nhwc=True),
        bigdl.Max(1, keep_dim=False),
        bigdl.AveragePooling1D(4),
        bigdl.Prod(-1),
    ]
    x = jax.random.uniform(jax.random.key(0), (8, 4, 4, 3))
    if system == "nnx":
        graph, parameters = nnx.split(nnx.Sequential(nnx.Linear(3, 2, rngs=nnx.Rngs(0)), *layers))
        apply = lambda parameters, x: nnx.merge(graph, parameters)(x)  # noqa: E731
    else:
        model = nn.Sequential([nn.Dense(2), *layers])
        parameters, apply = jax.jit(model.init)(jax.random.key(1), x), model.apply

    @jax.jit
    def step(parameters):
        loss, gradients = jax.value_and_grad(lambda p: jnp.mean((apply(p, x) - 1) ** 2))(parameters)
        return loss, optax.apply_updates(parameters, jax.tree.map(lambda g: -0.1 * g, gradients))

    first, parameters = step(parameters)
    for _ in range(100):
        last, parameters = step(parameters)
    assert last < first / 10


@pytest.mark.parametrize("layer", [ZeroPaddingLayer(1, 2), ZeroPaddingLayer(1, 2, 3, 4)])
def test_a_repr_can_be_typed_back_in(layer):
    assert eval(repr(layer)) == layer == dataclasses.replace(layer)
    assert dataclasses.replace(layer, padding=(1, 2)) == ZeroPaddingLayer(padding=(1, 2))


@pytest.mark.parametrize(
    "layer",
    [
        Pooling2DConfig(kh=1, kw=2, sh=1, sw=1, type="AVG"),
        bigdl.AveragePooling1D(3),
        bigdl.Max(1),
        bigdl.Prod(),
    ],
)
def test_the_other_reprs_can_be_typed_back_in(layer):
    assert eval(repr(layer), vars(dl4j) | vars(bigdl)) == layer
