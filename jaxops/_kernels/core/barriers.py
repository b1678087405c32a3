"""Compiler barriers, which make XLA compute an array once and keep it in memory.

Left alone, XLA copies a cheap producer into each consumer. That repeats the work, and each copy may
be rounded differently.
"""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxops._kernels.core.library import DROPS_NAN

# Older CPU compilers drop an `optimization_barrier` just before they fuse.
CPU_NEEDS_FENCE = jax.__version_info__ < (0, 12, 1)
# Where two ops pad one sharded array alike, older partitioners give both the first op's fill. A
# barrier makes it two arrays.
CONFUSES_FILLS = jax.__version_info__ < (0, 12, 1)


class NoBarrier:
    """Leaves it all to XLA, and can be differentiated."""

    drops_nan = False

    def __call__(self, x: Array) -> Array:
        """`x`, computed once and kept in memory."""
        return x

    def with_materialized(self, function: Callable[[Array], Any], x: Array) -> Any:
        """`function(x)`, in which every read of `x` gives the very same numbers."""
        return function(self(x))


class Barrier(NoBarrier):
    def __call__(self, x: Array) -> Array:
        return lax.optimization_barrier(x)


class Fence(NoBarrier):
    """The barrier for older CPU compilers, which fuse nothing across control flow.

    Its `optimization_barrier` only hides a constant condition, until it is too late to simplify.
    """

    drops_nan = DROPS_NAN

    def __call__(self, x: Array) -> Array:
        return _idle_loop(x)

    def with_materialized(self, function: Callable[[Array], Any], x: Array) -> Any:
        # The loop would copy an `x` that is an argument or has other readers. A branch does not.
        function = jax.jit(function)

        def nothing(x: Array) -> Any:
            results = jax.eval_shape(function, x)
            return jax.tree.map(lambda y: lax.full_like(x, 0, y.dtype, y.shape), results)

        return lax.cond(_never(), nothing, function, x)


def _never() -> Array:
    return lax.optimization_barrier(jnp.bool_(False))


@jax.jit  # traced once per shape
def _idle_loop(x: Array) -> Array:
    return lax.while_loop(lambda _: _never(), jnp.zeros_like, x)
