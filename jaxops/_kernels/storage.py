"""Making XLA compute an array once.

Left alone, it copies a cheap producer into each consumer. That repeats the work, and each copy may
be rounded differently.
"""

from collections.abc import Callable
from typing import Any

from jax import Array, lax


class Storage:
    """Leaves it all to XLA, and can be differentiated."""

    def __call__(self, x: Array) -> Array:
        """`x`, computed once and kept in memory."""
        return x

    def reading(self, function: Callable[[Array], Any], x: Array) -> Any:
        """`function(x)`, in which every read of `x` gives the very same numbers."""
        return function(self(x))


class Barrier(Storage):
    def __call__(self, x: Array) -> Array:
        return lax.optimization_barrier(x)
