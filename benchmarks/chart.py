"""The race as a picture."""

from collections.abc import Mapping, Sequence
from typing import Any

import matplotlib.pyplot as plt
import numpy as np

from benchmarks.ops import PEERS, Row


def draw(races: Mapping[str, Sequence[Row]], path: str) -> None:
    figure, panels = plt.subplots(
        1, len(races), figsize=(10, 5.5), sharey=True, layout="constrained"
    )
    for panel, (title, rows) in zip(panels, races.items(), strict=True):
        at = -np.arange(len(rows))
        for shift, label, peers in (
            (0.2, "over stock JAX", PEERS[:1]),
            (-0.2, "over the best peer", PEERS),
        ):
            speedups = np.array([row.speedup(*peers) for row in rows])
            panel.barh(at + shift, speedups - 1, 0.4, left=1, label=label)
        panel.set(title=title)
        _label(panel, rows, [0.3, 1, 3, 10, 30, 100], "speed-up of jaxops")
    panels[0].legend(loc="lower right")
    figure.savefig(path, dpi=90)


def draw_statistics(rows: Sequence[Row], path: str) -> None:
    figure, panel = plt.subplots(figsize=(8, 7.5), layout="constrained")
    at, speedups = -np.arange(len(rows)), np.array([row.speedup(*row.peers) for row in rows])
    panel.barh(at, speedups - 1, 0.7, left=1)
    _label(panel, rows, [0.3, 1, 3, 10], "speed-up of jaxops over the best peer")
    figure.savefig(path, dpi=90)


def _label(panel: Any, rows: Sequence[Row], ticks: Sequence[float], label: str) -> None:
    panel.set(xscale="log", xlabel=label)
    panel.set_xticks(ticks, [f"{tick}x" for tick in ticks])
    panel.set_yticks(-np.arange(len(rows)), [row.name for row in rows])
    panel.minorticks_off()
    panel.axvline(1, color="black", linewidth=0.8)
