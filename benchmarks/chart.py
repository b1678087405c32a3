"""The race as a picture."""

from collections.abc import Mapping, Sequence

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
        ticks = [0.3, 1, 3, 10, 30, 100]
        panel.set(title=title, xscale="log", xlabel="speed-up of jaxops")
        panel.set_xticks(ticks, [f"{tick}x" for tick in ticks])
        panel.set_yticks(at, [row.name for row in rows])
        panel.minorticks_off()
        panel.axvline(1, color="black", linewidth=0.8)
    panels[0].legend(loc="lower right")
    figure.savefig(path, dpi=90)
