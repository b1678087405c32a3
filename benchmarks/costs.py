"""Growth, memory, compile time and call overhead."""

import dataclasses
import functools
import time
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from rich.table import Table

import jaxops
from benchmarks.steps import timed_call, training_step
from benchmarks.timing import race, table
from benchmarks.workloads import WORKLOADS, Workload
from jaxops.compat import flax as drop_in

MB = 1e6


def _compiled(workload: Workload, function: Callable[..., Any]) -> tuple[Any, float]:
    """The compiled training step, and the seconds that tracing and compiling it took."""
    inputs = workload.inputs()
    cotangent = jax.eval_shape(workload.stock, *inputs)
    jax.clear_caches()
    start = time.perf_counter()
    compiled = jax.jit(training_step(function)).lower(cotangent, *inputs).compile()
    return compiled, time.perf_counter() - start


def _temporary_bytes(workload: Workload, function: Callable[..., Any]) -> int:
    return _compiled(workload, function)[0].memory_analysis().temp_size_in_bytes


def _kept_bytes_per_output(workload: Workload) -> float:
    """Beside the input itself."""

    def forward(x: Any, *rest: Any) -> Any:
        return jax.vjp(lambda x: workload.ours(x, *rest), x)

    x, *rest = workload.inputs()
    y, backward = jax.eval_shape(forward, x, *rest)
    kept = [a for a in jax.tree.leaves(backward) if (a.shape, a.dtype) != (x.shape, x.dtype)]
    return sum(a.size * a.dtype.itemsize for a in kept) / y.size


def memory_and_compile_time(workloads: Sequence[Workload]) -> Table:
    result = table("Training", "compile s", "kept B/output", "temporary MB", "stock's MB")
    wide = [
        Workload(f"301x301, {channels} channels,", (1, 400, 400, channels), op, 301, 1, 150)
        for op in ("max", "avg")
        for channels in (1, 8, 32)
    ]
    for workload in workloads:
        compiled, seconds = _compiled(workload, workload.ours)
        result.add_row(
            workload.name,
            f"{seconds:.2f}",
            f"{_kept_bytes_per_output(workload):.2f}",
            f"{compiled.memory_analysis().temp_size_in_bytes / MB:.1f}",
            f"{_temporary_bytes(workload, workload.stock) / MB:.1f}",
        )
    for workload in wide:
        result.add_row(
            f"{workload.name} {workload.op}", f"{_compiled(workload, workload.ours)[1]:.2f}"
        )
    return result


def _growth_cases() -> Iterator[tuple[str, Workload, Workload]]:
    for w in WORKLOADS:
        if w.name in ("resnet_stem", "spp", "peaks", "inception", "trend", "product"):
            # Both stay under the size at which the allocator maps fresh pages for every call.
            small = dataclasses.replace(w, shape=(max(w.shape[0] // 10, 1), *w.shape[1:]))
            yield f"{w.name}, 10 times the batch", small, small.batched(10)
    for op in ("max", "avg"):
        for shape in ((8, 4096, 64), (8, 50000, 1)):
            narrow, wide = (Workload("", shape, op, size, 1, size // 2) for size in (25, 250))
            yield f"{op} over {shape}, width 25 to 250", narrow, wide


def growth() -> Table:
    result = table("Growth", "forward time", "training time", "temporary memory")
    for name, *pair in _growth_cases():
        calls = {}
        for number, w in enumerate(pair):
            inputs = w.inputs()
            calls["forward", number] = timed_call(w.ours, *inputs)
            calls["training", number] = timed_call(training_step(w.ours), w.ours(*inputs), *inputs)
        times = race(calls)
        before, after = (_temporary_bytes(w, w.ours) for w in pair)
        ratios = [f"{times[kind, 1] / times[kind, 0]:.1f}x" for kind in ("forward", "training")]
        result.add_row(name, *ratios, f"{after / before:.1f}x" if before > 1e4 else "none")
    return result


def segment_growth() -> Table:
    def temporary_bytes(function: Callable[..., Any], scale: int) -> int:
        pool = functools.partial(function, num_segments=10_000 * scale)
        x = jax.ShapeDtypeStruct((100_000 * scale, 64), "float32")
        ids = jax.ShapeDtypeStruct(x.shape[:1], "int32")
        step = jax.jit(training_step(pool)).lower(jax.eval_shape(pool, x, ids), x, ids)
        used: Any = step.compile().memory_analysis()
        return used.temp_size_in_bytes

    result = table("Training, 100000 x 64 into 10000", "temporary MB", "at ten times both")
    for name in ("sum", "mean", "max", "prod", "var", "softmax"):
        sizes = (temporary_bytes(getattr(jaxops, f"segment_{name}"), scale) for scale in (1, 10))
        result.add_row(f"segment_{name}", *(f"{size / MB:.1f}" for size in sizes))
    return result


def accurate_sums() -> Table:
    """`segment_sum` beside the bare scatter of `jax.ops`, which adds one by one."""
    result, rng = (
        table("Rows x numbers into segments", "ms", "over jax.ops"),
        np.random.default_rng(0),
    )
    for length, width in ((1_000_000, 1), (200_000, 16), (60_000, 64)):
        for count in (length // 10, 8):
            x, ids = (
                rng.random((length, width), np.float32),
                rng.integers(0, count, length, np.int32),
            )
            sums: Any = {"ours": jaxops.segment_sum, "bare": jax.ops.segment_sum}
            calls = {
                name: timed_call(functools.partial(add, num_segments=count), x, ids)
                for name, add in sums.items()
            }
            ours, bare = race(calls, seconds=1).values()
            result.add_row(f"{length} x {width} into {count}", f"{ours:.2f}", f"{ours / bare:.2f}")
    return result


def deep_compile_time() -> Table:
    def seconds(pool: Callable[..., Any]) -> float:
        def loss(kernels: Any, x: Any) -> Any:
            for kernel in kernels:
                x = pool(nn.relu(x @ kernel), (3, 3), (1, 1), "SAME")
            return x.sum()

        kernel, x = (jax.ShapeDtypeStruct(s, "float32") for s in ((16, 16), (8, 28, 28, 16)))
        jax.clear_caches()
        start = time.perf_counter()
        jax.jit(jax.grad(loss)).lower([kernel] * 50, x).compile()
        return time.perf_counter() - start

    result = table("Compiling a training step", "jaxops s", "Flax s")
    times = (f"{seconds(pool):.1f}" for pool in (drop_in.max_pool, nn.max_pool))
    result.add_row("50 layers with a 3x3 max pool", *times)
    return result


def eager_overhead() -> Table:
    x = jnp.ones((1, 4, 4, 2))
    ops: dict[str, Callable[..., Any]] = {
        "max_pool": functools.partial(jaxops.max_pool, window=(3, 3), strides=2, padding="same"),
        "avg_pool": functools.partial(jaxops.avg_pool, window=2),
        "lp_pool": functools.partial(jaxops.lp_pool, window=2),
        "adaptive_avg_pool": functools.partial(jaxops.adaptive_avg_pool, output_size=3),
        "reduce_max": functools.partial(jaxops.reduce_max, axis=1),
        "global_avg_pool, masked": functools.partial(jaxops.global_avg_pool, mask=x[..., 0] > 0),
        "pad": functools.partial(jaxops.pad, padding=1),
    }
    calls = {"bare": jax.jit(jnp.negative), **ops}
    times = race({name: lambda f=f: f(x).block_until_ready() for name, f in calls.items()})
    result = table("Eager call", "microseconds over a bare jitted function")
    for name in ops:
        result.add_row(name, f"{1e3 * (times[name] - times['bare']):.0f}")
    return result
