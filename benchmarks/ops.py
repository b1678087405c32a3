"""The race between jaxops and its peers, one op at a time."""

from collections.abc import Callable, Sequence
from statistics import geometric_mean
from typing import Any, NamedTuple

import jax
import numpy as np
from rich.table import Table

from benchmarks.steps import timed_call, training_step
from benchmarks.timing import race, table
from benchmarks.workloads import Workload

PEERS = ("stock", "PyTorch", "ONNX Runtime")


class Row(NamedTuple):
    name: str
    milliseconds: dict[str, float]

    def speedup(self, *peers: str) -> float:
        best = min(self.milliseconds[peer] for peer in peers if peer in self.milliseconds)
        return best / self.milliseconds["jaxops"]


def measure(workload: Workload, *, training: bool, with_peers: bool, dtype: str) -> Row:
    inputs = workload.inputs()
    inputs[0] = inputs[0].astype(dtype)
    output = jax.eval_shape(workload.ours, *inputs)
    cotangent = np.random.default_rng(1).standard_normal(output.shape).astype(dtype)

    def jax_call(function: Callable[..., Any]) -> Callable[[], Any]:
        if training:
            return timed_call(training_step(function), cotangent, *inputs)
        return timed_call(lambda *arrays: [function(*arrays)], *inputs)

    calls = {("jaxops", 0): jax_call(workload.ours), ("stock", 0): jax_call(workload.stock)}
    results = [calls["stock", 0]()]
    if with_peers:
        from benchmarks import peers

        on_cpu = jax.default_backend() == "cpu"
        device = "cpu" if on_cpu else "cuda"
        entries = {
            "PyTorch": peers.torch_entries(
                workload, inputs, cotangent if training else None, device
            ),
            "ONNX Runtime": peers.onnx_entries(workload, inputs) if on_cpu and not training else [],
        }
        for peer, variants in entries.items():
            for number, entry in enumerate(variants):
                calls[peer, number] = entry.run
                results.append(entry.to_numpy(entry.run()))
    if dtype == "float32":  # in half precision, stock's sums are wrong
        _compare(workload.name, calls["jaxops", 0](), results)
    del results

    calls["floor", 0] = _floor(inputs[0], cotangent, training)
    times = race(calls)
    best = {name: min(t for (n, _), t in times.items() if n == name) for name, _ in times}
    return Row(workload.name, best)


def _compare(name: str, ours: Sequence[Any], others: Sequence[Sequence[Any]]) -> None:
    for theirs in others:
        for a, b in zip(ours, theirs, strict=True):
            np.testing.assert_allclose(a, b, rtol=1e-3, atol=1e-4, err_msg=name)


def _floor(x: np.ndarray, y: np.ndarray, training: bool) -> Callable[[], Any]:
    """An elementwise loop that moves as many bytes as the op must: `x` and `y`, once each way."""
    count = (x.size + y.size) // 2
    return timed_call(
        lambda *arrays: [-array for array in arrays],
        *(np.ones(count, x.dtype) for _ in range(1 + training)),
    )


def report(title: str, rows: Sequence[Row]) -> Table:
    names = [n for n in ("jaxops", *PEERS, "floor") if any(n in row.milliseconds for row in rows)]
    ratios: dict[str, Callable[[Row], float]] = {
        "vs stock": lambda row: row.speedup("stock"),
        "vs best peer": lambda row: row.speedup(*PEERS),
        "over floor": lambda row: 1 / row.speedup("floor"),
    }
    result = table(title, *(f"{name} ms" for name in names), *ratios)
    for row in rows:
        times = [f"{row.milliseconds[n]:.2f}" if n in row.milliseconds else "" for n in names]
        result.add_row(row.name, *times, *(f"{ratio(row):.2f}x" for ratio in ratios.values()))
    means = (f"{geometric_mean(map(ratio, rows)):.2f}x" for ratio in ratios.values())
    result.add_row("geometric mean", *[""] * len(names), *means)
    return result
