"""The summary's training total, beside XLA's own analysis of a compiled training step."""

from typing import Any

import flax.linen as nn
import optax
from rich.table import Table

import jaxops.linen as layers
from benchmarks.timing import table


def _networks() -> dict[str, tuple[list[Any], tuple[int, ...]]]:
    images = [
        layer for n in (32, 64, 128) for layer in (nn.Conv(n, (3, 3)), nn.relu, layers.MaxPool(2))
    ]
    series = [layer for n in (64, 64) for layer in (nn.Conv(n, (9,)), nn.relu, layers.AvgPool(4))]
    dense = [layer for n in (2048, 2048) for layer in (nn.Dense(n), nn.relu)]
    return {
        "2-D convolutions, max pools": ([*images, layers.GlobalAvgPool()], (32, 64, 64, 3)),
        "1-D convolutions, average pools": ([*series, layers.GlobalMaxPool()], (64, 1024, 8)),
        "Dense layers": (dense, (128, 784)),
    }


def against_xla() -> Table:
    result, adam = table("Network", "summary MB", "XLA MB", "ratio"), optax.adam(1e-3)
    for name, (body, shape) in _networks().items():
        model = nn.Sequential([*body, nn.Dense(10)])
        summary = layers.summary(model, shape, optimizer=adam)
        ours, xla = summary.training_bytes, summary.compiled_bytes(training=True)
        result.add_row(name, f"{ours / 1e6:.1f}", f"{xla / 1e6:.1f}", f"{ours / xla:.2f}")
    return result
