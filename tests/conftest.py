"""`select_and_scatter` as StableHLO specifies it, so that the TPU method can be run on CPU.

XLA's own emulation for CPU visits a padded window out of order, which moves a tie.
"""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import settings
from jax import lax
from jax.extend.core import ClosedJaxpr, jaxpr_as_fun
from jax.interpreters import mlir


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

    winners, _ = lax.scan(visit, jnp.full(g.shape, -1, np.int32), taps)
    return jnp.zeros(x.size, g.dtype).at[winners].add(g).reshape(x.shape)


mlir.register_lowering(lax.select_and_scatter_p, mlir.lower_fun(_select_and_scatter, False), "cpu")

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=40)
settings.load_profile("seeded")


@pytest.fixture
def unoptimised():
    """LLVM's passes take a third of a test's time, and a test of logic has no need of them."""
    jax.config.update("jax_disable_most_optimizations", True)
    yield
    jax.config.update("jax_disable_most_optimizations", False)
