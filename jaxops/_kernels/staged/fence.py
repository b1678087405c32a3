"""A barrier to fusion that XLA's CPU compiler respects.

That compiler drops an `optimization_barrier` just before it fuses, but fuses nothing across control
flow. So here the barrier only hides a constant condition, until it is too late to simplify.
"""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxops._kernels.storage import Storage


class Fence(Storage):
    def __call__(self, x: Array) -> Array:
        return _idle_loop(x)

    def reading(self, function: Callable[[Array], Any], x: Array) -> Any:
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
