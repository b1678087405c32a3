"""Interleaved timing, so that a slow spell on the machine hits every contender alike."""

import ctypes
import random
import statistics
import time
from collections.abc import Callable, Mapping
from typing import TypeVar

from rich import box
from rich.table import Column, Table

Name = TypeVar("Name")

# Many short turns measure identical programs closer to level than a few long ones.
MIN_ROUNDS, MAX_ROUNDS = 7, 41
SECONDS_PER_TURN = 0.005
SECONDS_PER_RACE = 5
# A contender that is this many times slower than the fastest runs three rounds only.
HOPELESS = 10


def keep_freed_pages() -> None:
    """Stop glibc from returning memory, so that no call pays for page faults in its outputs."""
    trim_threshold, mmap_max, arena_max = -1, -4, -8
    for option, value in ((trim_threshold, 2**31 - 1), (mmap_max, 0), (arena_max, 1)):
        ctypes.CDLL(None).mallopt(option, value)


def race(
    contenders: Mapping[Name, Callable[[], object]], seconds: float = SECONDS_PER_RACE
) -> dict[Name, float]:
    """Median milliseconds per call. Each contender must wait for its own result."""
    samples: dict[Name, list[float]] = {name: [] for name in contenders}
    names, order = list(contenders), random.Random(0)
    deadline = time.perf_counter() + seconds
    for number in range(1, MAX_ROUNDS + 1):
        order.shuffle(names)  # whoever follows a rival that empties the cache can lose a third
        for name in names:
            samples[name].append(_turn(contenders[name]))
        if number == 3:
            limit = max(HOPELESS * min(map(min, samples.values())), SECONDS_PER_TURN)
            names = [name for name in names if min(samples[name]) <= limit]
        if number >= MIN_ROUNDS and time.perf_counter() > deadline:
            break
    return {name: 1e3 * statistics.median(times) for name, times in samples.items()}


def _turn(run: Callable[[], object]) -> float:
    time.sleep(0.01)  # let the last contender's threads stop spinning
    run()  # warm the caches and the allocator
    times, deadline = [], time.perf_counter() + SECONDS_PER_TURN
    while (start := time.perf_counter()) < deadline:
        run()
        times.append(time.perf_counter() - start)
    return statistics.median(times)


def table(title: str, *figures: str) -> Table:
    """A table that prints as Markdown."""
    return Table(title, *(Column(name, justify="right") for name in figures), box=box.MARKDOWN)
