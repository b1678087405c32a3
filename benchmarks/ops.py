"""The race between jaxops and its peers, one op at a time."""

from collections.abc import Callable, Mapping, Sequence
from statistics import median
from typing import Any, NamedTuple

import jax
import numpy as np
from rich.table import Table

from benchmarks.steps import Entry, jax_entry, timed_call
from benchmarks.timing import SECONDS_PER_RACE, race, table
from benchmarks.workloads import Workload

PEERS = ("stock", "PyTorch", "ONNX Runtime")


class Row(NamedTuple):
    name: str
    milliseconds: dict[str, float]

    @property
    def peers(self) -> list[str]:
        return [who for who in self.milliseconds if who != "jaxops"]

    def speedup(self, *peers: str) -> float:
        best = min(self.milliseconds[peer] for peer in peers if peer in self.milliseconds)
        return best / self.milliseconds["jaxops"]


def fastest_forms(
    name: str,
    forms: Mapping[str, Sequence[Entry]],
    *,
    compare: bool = True,
    seconds: float = SECONDS_PER_RACE,
) -> Row:
    """Race every form of each contender, and keep its fastest."""
    entries = {(who, i): entry for who in forms for i, entry in enumerate(forms[who])}
    ours = entries["jaxops", 0].run()
    for (who, _), (run, to_numpy) in entries.items():
        for a, b in zip(ours, to_numpy(run()), strict=False) if compare else ():
            np.testing.assert_allclose(a, b, rtol=1e-3, atol=2e-4, err_msg=f"{name}, {who}")
    del ours
    times = race({key: entry.run for key, entry in entries.items()}, seconds)
    return Row(name, {who: min(t for key, t in times.items() if key[0] == who) for who, _ in times})


def measure(workload: Workload, *, training: bool, with_peers: bool, dtype: str) -> Row:
    inputs = workload.inputs()
    inputs[0] = inputs[0].astype(dtype)
    output = jax.eval_shape(workload.ours, *inputs)
    cotangent = np.random.default_rng(1).standard_normal(output.shape).astype(dtype)
    g = cotangent if training else None
    forms = {
        "jaxops": [jax_entry(workload.ours, inputs, g)],
        "stock": [jax_entry(form, inputs, g) for form in workload.stock_forms()],
        "floor": [_floor(inputs[0], cotangent, training)],
    }
    if with_peers:
        from benchmarks import peers

        on_cpu = jax.default_backend() == "cpu"
        forms["PyTorch"] = peers.torch_entries(workload, inputs, g, "cpu" if on_cpu else "cuda")
        if on_cpu and not training:
            forms["ONNX Runtime"] = peers.onnx_entries(workload, inputs)
    # In half precision, stock's sums are wrong.
    return fastest_forms(workload.name, forms, compare=dtype == "float32")


def _floor(x: np.ndarray, y: np.ndarray, training: bool) -> Entry:
    """An elementwise loop that moves as many bytes as the op must: `x` and `y`, once each way."""
    arrays = [np.ones((x.size + y.size) // 2, x.dtype) for _ in range(1 + training)]
    return Entry(timed_call(lambda *arrays: [-array for array in arrays], *arrays), lambda _: [])


def report(title: str, rows: Sequence[Row]) -> Table:
    names = [n for n in ("jaxops", *PEERS, "floor") if any(n in row.milliseconds for row in rows)]
    ratios: dict[str, Callable[[Row], float]] = {
        "vs stock": lambda row: row.speedup("stock"),
        "vs best peer": lambda row: row.speedup(*PEERS),
    }
    result = table(title, *(f"{name} ms" for name in names), *ratios)
    summaries: dict[str, Any] = {"**median**": median, "**worst**": min}
    for label, summarise in summaries.items():
        figures = (f"**{summarise(map(ratio, rows)):.2f}x**" for ratio in ratios.values())
        result.add_row(label, *[""] * len(names), *figures)
    for row in rows:
        times = [f"{row.milliseconds[n]:.2f}" if n in row.milliseconds else "" for n in names]
        result.add_row(row.name, *times, *(f"{ratio(row):.2f}x" for ratio in ratios.values()))
    return result
