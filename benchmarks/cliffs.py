"""Random ops at real sizes, to find those far slower than their bytes and taps explain."""

import functools
import math
import time
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import numpy as np
from rich.table import Table

import jaxops
from benchmarks.steps import training_step
from benchmarks.timing import race, table

ELEMENTS = 2**20
MERGING = ("sum", "mean", "max", "prod", "var", "std", "lp", "gem", "logsumexp", "first")
RANKING = ("median", "mode")
# A call is listed if it takes this many times its estimate, or compiles for this many seconds.
TOO_SLOW, TOO_LONG = 20, 3


class Call(NamedTuple):
    function: str
    reduction: str
    shape: tuple[int, ...]
    options: dict[str, Any]  # those that are arrays become arguments of the program
    passes: float  # over the input, that a good method would make

    def __str__(self) -> str:
        shown = {
            k: f"array{v.shape}" if hasattr(v, "shape") else v for k, v in self.options.items()
        }
        options = ", ".join(f"{key}={value}" for key, value in shown.items())
        return f"{self.function}({self.shape}, {self.reduction!r}, {options})"


def _between(rng: np.random.Generator, least: float, most: float) -> int:
    """A size, of which each order of magnitude is as likely."""
    return round(least * (most / least) ** rng.random())


def draw(seed: int) -> Call:
    rng = np.random.default_rng(seed)
    function = str(rng.choice(["pool", "reduce", "segment_reduce", "adaptive_pool", "cumulative"]))
    reduction = str(rng.choice(MERGING + RANKING * (function != "cumulative")))
    length = _between(rng, 8, ELEMENTS)
    columns = _between(rng, 1, ELEMENTS // length) if rng.random() < 0.7 else 1
    shape = ELEMENTS // length // columns, length, columns
    options: dict[str, Any] = {"axis": 1}
    taps, reads = length, 1.0  # of a group, and of an element
    if function == "pool":
        # A mode sorts every window, so a long one would run for minutes.
        taps = _between(rng, 2, min(length, 32 if reduction == "mode" else 2000))
        stride = 1 if rng.random() < 0.5 else _between(rng, 1, taps)
        options, reads = {"window": taps, "strides": stride, "padding": "same"}, taps / stride
    elif function == "adaptive_pool":
        options = {"output_size": _between(rng, 1, length)}
        taps = length // options["output_size"]
    elif function == "segment_reduce":
        count = _between(rng, 1, length)
        ids, taps = rng.integers(0, count, shape[:2], np.int32), length // count
        options = {"segment_ids": ids, "num_segments": count}
    if rng.random() < 0.3:
        options["mask"] = rng.random(shape) < 0.9
    passes = reads if reduction == "mode" else 1 + math.log2(reads)
    passes *= 1 + math.log2(taps) * (reduction in RANKING)
    return Call(function, reduction, shape, options, passes)


def _timed(function: Callable[..., Any], *arguments: Any) -> tuple[float, float]:
    """The milliseconds of a call, and the seconds of compiling it."""
    arguments, start = jax.device_put(arguments), time.perf_counter()
    compiled = jax.jit(function).lower(*arguments).compile()
    seconds, start = time.perf_counter() - start, time.perf_counter()
    jax.block_until_ready(compiled(*arguments))
    first = 1e3 * (time.perf_counter() - start)
    if first > 100:  # which is too slow for noise to matter
        return first, seconds
    return race({0: lambda: jax.block_until_ready(compiled(*arguments))}, seconds=0)[0], seconds


def measure(call: Call, *, training: bool) -> tuple[float, float]:
    arrays = {key: value for key, value in call.options.items() if isinstance(value, np.ndarray)}

    def op(x: Any, arrays: dict[str, Any]) -> Any:
        return getattr(jaxops, call.function)(x, call.reduction, **call.options | arrays)

    normal = functools.partial(np.random.default_rng(0).standard_normal, dtype=np.float32)
    x = np.exp(0.01 * normal(call.shape))
    if not training:
        return _timed(op, x, arrays)
    return _timed(training_step(op), normal(jax.eval_shape(op, x, arrays).shape), x, arrays)


def report(first: int, count: int) -> Table:
    """Odd seeds are timed in training, which is estimated at three times the passes."""
    one_pass, _ = _timed(jax.numpy.exp, np.zeros(ELEMENTS, np.float32))
    rows = []
    for seed in range(first, first + count):
        call, training = draw(seed), seed % 2 == 1
        milliseconds, seconds = measure(call, training=training)
        excess = milliseconds / (one_pass * call.passes * (3 if training else 1))
        if excess > TOO_SLOW or seconds > TOO_LONG:
            rows.append((excess, milliseconds, seconds, f"{seed}: {call}{', training' * training}"))
    result = table(f"{len(rows)} of {count} calls", "over its estimate", "ms", "compiling s")
    for *figures, name in sorted(rows, reverse=True):
        result.add_row(name, *(f"{figure:.1f}" for figure in figures))
    return result
