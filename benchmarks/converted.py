"""Pools that jax2onnx has converted, timed in ONNX Runtime beside those converted from Flax."""

import contextlib
import functools
from collections.abc import Callable
from typing import Any

import flax.linen as nn
import jax2onnx
import numpy as np
import onnxruntime
from jax import Array
from rich.table import Table

import jaxops
from benchmarks.timing import race, table

# The pools of a ResNet, of a VGG and of a ResNet-D: the input, jaxops' form, and Flax's.
POOLS: dict[str, tuple[tuple[int, ...], Callable[[Array], Array], Callable[[Array], Array]]] = {
    "max 3x3, stride 2, same": (
        (8, 112, 112, 64),
        lambda x: jaxops.max_pool(x, 3, strides=2, padding="same"),
        lambda x: nn.max_pool(x, window_shape=(3, 3), strides=(2, 2), padding="SAME"),
    ),
    "max 2x2": (
        (8, 56, 56, 256),
        lambda x: jaxops.max_pool(x, 2),
        lambda x: nn.max_pool(x, window_shape=(2, 2), strides=(2, 2), padding="VALID"),
    ),
    "average 2x2": (
        (8, 56, 56, 256),
        lambda x: jaxops.avg_pool(x, 2),
        lambda x: nn.avg_pool(x, window_shape=(2, 2), strides=(2, 2), padding="VALID"),
    ),
    "global average": ((64, 7, 7, 2048), jaxops.global_avg_pool, lambda x: x.mean((1, 2))),
}


def converted(function: Callable[[Array], Array], x: np.ndarray, context: Any) -> Callable[[], Any]:
    with context:
        model = jax2onnx.to_onnx(function, [("B", *x.shape[1:])])
    options = onnxruntime.SessionOptions()
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    session = onnxruntime.InferenceSession(model.SerializeToString(), options)
    return functools.partial(session.run, None, {session.get_inputs()[0].name: x})


def report() -> Table:
    result = table("In ONNX Runtime", "jaxops ms", "Flax ms", "jaxops / Flax")
    for name, (shape, ours, flax) in POOLS.items():
        x = np.random.default_rng(0).standard_normal(shape, np.float32)
        calls = {
            "jaxops": converted(ours, x, jaxops.portable(target="onnx")),
            "Flax": converted(flax, x, contextlib.nullcontext()),
        }
        np.testing.assert_allclose(calls["jaxops"](), calls["Flax"](), atol=1e-5)
        a, b = race(calls).values()
        result.add_row(name, f"{a:.2f}", f"{b:.2f}", f"{a / b:.2f}")
    return result
