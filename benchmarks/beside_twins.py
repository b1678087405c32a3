"""Each op's cost as a multiple of its twin's: timed and compiled here, or modelled for an H100."""

import math
import time
from collections.abc import Callable, Mapping, Sequence
from statistics import geometric_mean, median
from typing import Any

import jax
import numpy as np
from rich.table import Table

from benchmarks.gpu_model import Program
from benchmarks.pairs import EVERYDAY, PAIRS, Pair
from benchmarks.steps import training_step
from benchmarks.timing import race, table

MODELLED_BYTES = 60e6
COMPILE_LIMIT = 5
Costs = tuple[float, float]
"""That of the op, and that of its twin."""


def _programs(pair: Pair, inputs: Sequence[Any], training: bool) -> tuple[list[Any], list[Any]]:
    """The op and its twin, and their arguments. A cotangent is given as a shape."""
    functions: list[Callable[..., Any]] = [pair.ours, pair.twin]
    if not training:
        return functions, list(inputs)
    return list(map(training_step, functions)), [jax.eval_shape(pair.ours, *inputs), *inputs]


def timed(pair: Pair, *, training: bool) -> tuple[Costs, Costs]:
    """The milliseconds of a call, and the seconds that it takes to trace and compile."""
    functions, arguments = _programs(pair, pair.inputs(), training)
    if training:
        arguments[0] = np.random.default_rng(2).standard_normal(arguments[0].shape, np.float32)
    arguments, calls, seconds = jax.device_put(arguments), [], []
    for function in functions:
        jax.clear_caches()
        start = time.perf_counter()
        compiled = jax.jit(function).lower(*arguments).compile()
        seconds.append(time.perf_counter() - start)
        calls.append(lambda compiled=compiled: jax.block_until_ready(compiled(*arguments)))
    if not training:  # a twin is a fair measure only if it gives the numbers of its op
        np.testing.assert_allclose(calls[0](), calls[1](), 2e-3, 2e-3, err_msg=pair.name)
    ours, twin = race(dict(enumerate(calls)), seconds=0.6).values()
    return (ours, twin), (seconds[0], seconds[1])


def modelled(pair: Pair, *, training: bool) -> Costs:
    """Milliseconds on an H100, with a batch that makes the input about 60 MB."""
    from benchmarks.compilers import compile_for

    dtype = jax.numpy.dtype("float32" if "segment" in pair.function else "bfloat16")
    factor = round(MODELLED_BYTES / dtype.itemsize / math.prod(pair.shape))
    shape = (pair.shape[0] * factor, *pair.shape[1:])
    inputs = [jax.ShapeDtypeStruct(shape, dtype), *pair.others(shape)]
    functions, arguments = _programs(pair, inputs, training)
    programs = (Program(compile_for("gpu", f, *arguments).as_text()) for f in functions)
    ours, twin = (1e3 * program.seconds() for program in programs)
    return ours, twin


def at_least_the_median(costs: Mapping[str, Costs]) -> dict[str, Costs]:
    """A twin that compiles in next to no time counts as the median twin."""
    floor = median(twin for _, twin in costs.values())
    return {name: (ours, max(twin, floor)) for name, (ours, twin) in costs.items()}


def report(title: str, columns: Mapping[str, Mapping[str, Costs]]) -> Table:
    ratios = [{name: a / b for name, (a, b) in costs.items()} for costs in columns.values()]
    result, names = table(title, *columns), list(ratios[0])
    for label, rows in (("everyday ops", [n for n in names if n in EVERYDAY]), ("all ops", names)):
        if rows:
            means = (geometric_mean(column[name] for name in rows) for column in ratios)
            result.add_row(f"**{len(rows)} {label}**", *(f"**{mean:.2f}**" for mean in means))
    for name in names:
        result.add_row(name, *(f"{column[name]:.2f}" for column in ratios))
    lines = []
    for label, column in zip(columns, ratios, strict=True):
        limits = {n: COMPILE_LIMIT if "compiling" in label else PAIRS[n].limit for n in names}
        over = [f"{name} {column[name]:.2f}" for name in names if column[name] > limits[name]]
        lines.append(f"Over their limit, {label}: {', '.join(over) or 'none'}")
    result.caption, result.caption_justify = "\n".join(lines), "left"
    return result


def timed_report(pairs: Sequence[Pair]) -> Table:
    times, compiling = {}, {}
    for label in ("forward", "training"):
        found = {pair.name: timed(pair, training=label == "training") for pair in pairs}
        times[label] = {name: both[0] for name, both in found.items()}
        compiling[f"compiling {label}"] = at_least_the_median({n: b[1] for n, b in found.items()})
    return report("jaxops / twin", times | compiling)


def modelled_report(pairs: Sequence[Pair]) -> Table:
    columns = {
        label: {pair.name: modelled(pair, training=label == "training") for pair in pairs}
        for label in ("forward", "training")
    }
    return report("jaxops / twin, H100 model", columns)
