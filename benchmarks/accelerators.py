"""Memory traffic on TPU and GPU, by their compilers' figures. Traffic is not time."""

import argparse
from collections.abc import Callable, Sequence
from statistics import geometric_mean
from typing import Any

from benchmarks.compilers import TARGETS, Cost, cost  # isort: skip

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax import Array, lax
from rich.console import Console
from rich.table import Table

from benchmarks.beside_twins import modelled_report
from benchmarks.pairs import PAIRS
from benchmarks.steps import training_step
from benchmarks.timing import table
from benchmarks.workloads import OTHER_SHAPES, WORKLOADS, Workload
from jaxops.compat import flax as drop_in

BATCH_FACTOR = 16
MB = 1e6
# Past this, the TPU compiler had not finished with stock after seven minutes.
MAX_STOCK_WINDOW = 256


def workload_cost(target: str, workload: Workload, contender: str, *, training: bool) -> Cost:
    function = getattr(workload, contender)
    x, *rest = workload.inputs()
    inputs = [
        jax.ShapeDtypeStruct((len(a) * BATCH_FACTOR, *a.shape[1:]), dtype)
        for a, dtype in [(x, jnp.bfloat16), *((a, a.dtype) for a in rest)]
    ]
    if not training:
        return cost(target, function, *inputs)
    return cost(target, training_step(function), jax.eval_shape(workload.ours, *inputs), *inputs)


def stem_cost(max_pool: Callable[..., Array]) -> Cost:
    """A ResNet's convolution, relu, max pool and next convolution, in training on TPU."""

    def conv(x: Array, kernel: Array, stride: int) -> Array:
        layout = ("NHWC", "HWIO", "NHWC")
        return lax.conv_general_dilated(x, kernel, (stride, stride), "SAME", None, None, layout)

    def loss(kernels: Any, x: Array) -> Array:
        x = max_pool(nn.relu(conv(x, kernels[0], 2)), (3, 3), (2, 2), [(1, 1), (1, 1)])
        return jnp.square(conv(x, kernels[1], 1)).sum()

    shapes = (7, 7, 3, 64), (3, 3, 64, 64), (128, 224, 224, 3)
    *kernels, x = (jax.ShapeDtypeStruct(shape, jnp.bfloat16) for shape in shapes)
    return cost("tpu", jax.value_and_grad(loss), kernels, x)


def _cells(ours: Cost, stock: Cost) -> list[str]:
    return [
        f"{ours.traffic / MB:.0f} / {stock.traffic / MB:.0f}",
        f"{ours.traffic / stock.traffic:.2f}",
        f"{ours.temporary / MB:.0f} / {stock.temporary / MB:.0f}",
        f"{ours.seconds:.1f} / {stock.seconds:.1f}",
    ]


def report(target: str, workloads: Sequence[Workload], *, training: bool) -> Table:
    title = f"{TARGETS[target]}, {'training' if training else 'forward'}: jaxops / stock"
    result, ratios = table(title, "traffic MB", "ratio", "temporary MB", "compile s"), []
    for w in workloads:
        if target == "tpu" and w.size > MAX_STOCK_WINDOW * w.stride:
            alone = workload_cost(target, w, "ours", training=training)
            result.add_row(w.name, f"{alone.traffic / MB:.0f} / not compiled")
            continue
        ours, stock = (workload_cost(target, w, c, training=training) for c in ("ours", "stock"))
        ratios.append(ours.traffic / stock.traffic)
        result.add_row(w.name, *_cells(ours, stock))
    result.add_row("geometric mean", "", f"{geometric_mean(ratios):.2f}")
    if training and target == "tpu":
        result.add_row(
            "a whole ResNet stem", *_cells(*map(stem_cost, (drop_in.max_pool, nn.max_pool)))
        )
    return result


def main() -> None:
    everything = {w.name: w for w in WORKLOADS + OTHER_SHAPES}
    parser = argparse.ArgumentParser("python -m benchmarks.accelerators", description=__doc__)
    parser.add_argument("--rows", nargs="+", choices=everything, metavar="NAME")
    parser.add_argument("--other-shapes", action="store_true")
    parser.add_argument("--targets", nargs="+", choices=TARGETS, default=TARGETS)
    parser.add_argument("--twins", action="store_true", help="model each op beside its twin")
    options = parser.parse_args()
    if options.twins:
        return Console(width=140).print(modelled_report(list(PAIRS.values())))
    workloads = OTHER_SHAPES if options.other_shapes else WORKLOADS
    workloads = tuple(everything[name] for name in options.rows or ()) or workloads
    for target in options.targets:
        for training in (False, True):
            Console(width=140).print(report(target, workloads, training=training))


if __name__ == "__main__":
    main()
