"""A barrier to fusion that XLA's CPU compiler respects."""

import jax
import jax.numpy as jnp
from jax import Array, lax


def fence(x: Array) -> Array:
    """Return `x`, computed once and stored.

    XLA fuses nothing across a loop. This one never runs, and the barrier hides that until fusion
    is over. Unlike a `cond`, it copies nothing.
    """
    return _idle_loop(x)


@jax.jit  # traced once per shape
def _idle_loop(x: Array) -> Array:
    return lax.while_loop(lambda _: lax.optimization_barrier(jnp.bool_(False)), jnp.zeros_like, x)
