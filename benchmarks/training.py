"""What it costs to train a statistic, beside its own forward pass."""

import functools
import time
from collections.abc import Callable, Iterator
from statistics import geometric_mean
from typing import Any

import jax
import numpy as np
from rich.table import Table

import jaxops
from benchmarks.steps import training_step
from benchmarks.timing import race, table

LAYOUTS = {"one series": ((1_000_000,), 0), "axis 0": ((4000, 256), 0), "axis 1": ((256, 4000), 1)}
rng = np.random.default_rng(0)
Case = tuple[str, Callable[..., Any], list[Any]]


def _of_series(shape: tuple[int, ...], axis: int) -> Iterator[Case]:
    x, other = rng.standard_normal((2, *shape), np.float32)
    gappy, done = np.where(rng.random(shape) < 0.05, np.nan, x), rng.random(shape) < 0.01

    def along(function: Any, *arguments: Any, **options: Any) -> Callable[..., Any]:
        return lambda x, **more: function(x, *arguments, axis, **options, **more)

    for name in ("mean", "std"):
        yield f"exponential {name}", along(jaxops.ewm, name, halflife=20), [gappy]
    returns = along(jaxops.cumulative, "sum", decay=0.99, reverse=True)
    yield "returns", lambda x, done: returns(x, resets=done), [x, done]
    for name in ("sum", "max"):
        yield f"cumulative {name}", along(jaxops.cumulative, name), [x]
    yield "cumulative product", along(jaxops.cumulative, "prod"), [1 + x / 1000]
    for name in ("mean", "std", "max", "median"):
        yield f"rolling {name}", along(jaxops.rolling, name, 60, min_count=30), [gappy]
    yield "rolling correlation", lambda *pair: along(jaxops.rolling, "corr", 60)(pair), [x, other]


def _cases() -> Iterator[Case]:
    for label, layout in LAYOUTS.items():
        yield from ((f"{name}: {label}", *rest) for name, *rest in _of_series(*layout))  # type: ignore[misc]
    for shape in ((1_000_000, 1), (32_000, 32)):
        x, count = rng.standard_normal(shape, np.float32), shape[0] // 100
        ids = rng.integers(0, count, len(x), np.int32)
        for name in ("mean", "std", "max"):
            yield f"{name} by group: {shape}", functools.partial(_grouped, name, count), [x, ids]


def _grouped(name: str, count: int, x: Any, ids: Any) -> Any:
    return jaxops.segment_reduce(x, name, ids, count)


def _figures(function: Callable[..., Any], inputs: list[Any]) -> tuple[float, ...]:
    cotangent = rng.standard_normal(jax.eval_shape(function, *inputs).shape, np.float32)
    arguments = jax.device_put([cotangent, *inputs])
    forward = jax.jit(function).lower(*arguments[1:]).compile()
    jax.clear_caches()
    start = time.perf_counter()
    step: Any = jax.jit(training_step(function)).lower(*arguments).compile()
    seconds = time.perf_counter() - start
    calls = {
        "forward": lambda: jax.block_until_ready(forward(*arguments[1:])),
        "training": lambda: jax.block_until_ready(step(*arguments)),
    }
    alone, both = race(calls, seconds=0.3).values()
    memory = step.memory_analysis().temp_size_in_bytes / inputs[0].nbytes
    return alone, both, both / alone, memory, seconds


def report() -> Table:
    rows = {name: _figures(function, inputs) for name, function, inputs in _cases()}
    columns = "forward ms", "training ms", "ratio", "temporary / input", "compiling s"
    result, mean = table("Statistic", *columns), geometric_mean(row[2] for row in rows.values())
    result.add_row("**geometric mean**", "", "", f"**{mean:.2f}**")
    for name, figures in rows.items():
        result.add_row(name, *(f"{figure:.2f}" for figure in figures))
    return result
