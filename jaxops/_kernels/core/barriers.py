"""Compiler barriers, which make XLA compute an array once and keep it in memory.

Left alone, XLA copies a cheap producer into each consumer. That repeats the work, and each copy may
be rounded differently.
"""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxops._kernels.core.workarounds import DROPS_NAN


class NoBarrier:
    """Leaves it all to XLA, and can be differentiated."""

    drops_nan = False

    def __call__(self, x: Array) -> Array:
        """`x`, computed once and kept in memory."""
        return x

    def with_materialized(self, function: Callable[[Any], Any], x: Any) -> Any:
        """`function(x)`, in which every read of `x` gives the very same numbers."""
        return function(jax.tree.map(self, x))

    def told_apart(self, arrays: Any) -> Any:
        """The arrays, of which XLA no longer sees that two are equal."""
        return arrays


class Barrier(NoBarrier):
    def __call__(self, x: Array) -> Array:
        return lax.optimization_barrier(x)

    def told_apart(self, arrays: Any) -> Any:
        return lax.optimization_barrier(arrays)


class Fence(Barrier):
    """The barrier for CPU compilers that remove an `optimization_barrier` before they fuse.

    They fuse nothing across a loop or a branch, so this puts the array through a loop that never
    runs. If XLA could see that, it would delete the loop. So the condition, which is always false,
    is itself behind an `optimization_barrier`, which lasts until XLA has stopped simplifying.
    """

    drops_nan = DROPS_NAN

    def __call__(self, x: Array) -> Array:
        return _idle_loop(x)

    def with_materialized(self, function: Callable[[Any], Any], x: Any) -> Any:
        # A loop may overwrite what it carries, so XLA would copy an `x` that something else also
        # reads. A branch only reads its operand, which it must still find in memory.
        function = jax.jit(function)

        def nothing(x: Any) -> Any:
            # The call is dropped. It gives each result its type, which under `shard_map` includes
            # the axes that it varies over.
            return jax.tree.map(lambda y: lax.full_like(y, 0), function(x))

        return lax.cond(_never(), nothing, function, x)


def _never() -> Array:
    return lax.optimization_barrier(jnp.bool_(False))


@jax.jit  # traced once per shape
def _idle_loop(x: Array) -> Array:
    return lax.while_loop(lambda _: _never(), jnp.zeros_like, x)
