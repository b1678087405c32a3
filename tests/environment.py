"""Importing this sets JAX up for the tests and the hunt, before it starts a backend.

There are four CPU devices, and `select_and_scatter` is as StableHLO specifies it, so that the TPU
method can be run on them. XLA's own emulation visits a padded window out of order, moving ties.
"""

import gc
import os

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.extend.core import ClosedJaxpr, jaxpr_as_fun
from jax.interpreters import mlir

from jaxops._kernels.core.settings import enable_x64

jax.config.update("jax_num_cpu_devices", 4)
# XLA would compile each program as many modules in parallel, but the other workers have the cores.
os.environ["XLA_FLAGS"] = "--xla_cpu_parallel_codegen_split_count=1 " + os.getenv("XLA_FLAGS", "")
# Collecting garbage, and writing each op's stack into its program, take a seventh of a test's time.
gc.set_threshold(100_000, 20, 100)
jax.config.update("jax_traceback_in_locations_limit", 0)
jax.enable_x64 = enable_x64  # which JAX has from 0.8 on


def _select_and_scatter(x, g, _, *, select_jaxpr, window_dimensions, window_strides, padding, **__):
    keeps = jnp.vectorize(lambda *pair: jaxpr_as_fun(ClosedJaxpr(select_jaxpr, ()))(*pair)[0])
    taps = jnp.asarray(list(np.ndindex(*window_dimensions)), np.int32)
    numbers = jnp.arange(x.size, dtype=np.int32).reshape(x.shape)
    numbers = jnp.pad(numbers, padding, constant_values=-1)
    spans = [(n - 1) * stride + 1 for n, stride in zip(g.shape, window_strides, strict=True)]

    def visit(held, tap):
        new = lax.dynamic_slice(numbers, tap, spans)
        new = lax.slice(new, [0] * x.ndim, spans, window_strides)
        stays = (new < 0) | ((held >= 0) & keeps(x.ravel()[held], x.ravel()[new]))
        return jnp.where(stays, held, new), None

    winners, _ = lax.scan(visit, lax.full_like(g, -1, np.int32), taps)
    return jnp.zeros(x.size, g.dtype).at[winners].add(g).reshape(x.shape)


mlir.register_lowering(lax.select_and_scatter_p, mlir.lower_fun(_select_and_scatter, False), "cpu")
