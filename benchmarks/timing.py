"""Interleaved timing, so that a slow spell on the machine hits every contender alike."""

import statistics
import time
from collections.abc import Callable, Mapping
from typing import TypeVar

from rich import box
from rich.table import Column, Table

Name = TypeVar("Name")

ROUNDS = 7
SECONDS_PER_TURN = 0.03


def race(contenders: Mapping[Name, Callable[[], object]]) -> dict[Name, float]:
    """Median milliseconds per call. Each contender must wait for its own result."""
    samples: dict[Name, list[float]] = {name: [] for name in contenders}
    for _ in range(ROUNDS):
        for name, run in contenders.items():
            time.sleep(0.01)  # let the last contender's threads stop spinning
            run()  # warm the caches and the allocator
            deadline = time.perf_counter() + SECONDS_PER_TURN
            turn = []
            while (start := time.perf_counter()) < deadline:
                run()
                turn.append(time.perf_counter() - start)
            samples[name].append(statistics.median(turn))
    return {name: 1e3 * statistics.median(times) for name, times in samples.items()}


def table(title: str, *figures: str) -> Table:
    """A table that prints as Markdown."""
    return Table(title, *(Column(name, justify="right") for name in figures), box=box.MARKDOWN)
