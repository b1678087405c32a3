"""A barrier to XLA's fusion."""

import jax
import jax.numpy as jnp
from jax import Array, lax


def fence(x: Array) -> Array:
    """Return `x`, computed once and stored. Its tangent and cotangent are fenced too.

    Left alone, XLA recomputes one stage inside every tap of the next.
    """
    if not jnp.issubdtype(x.dtype, jnp.inexact):
        return _store(x)
    # A loop cannot be transposed, but a linear solve can: this one solves `identity @ y = x`.
    return lax.custom_linear_solve(lambda y: y, x, lambda _, y: _store(y), symmetric=True)


def read_once(x: Array) -> Array:
    """Return `x`, stored, for a kernel that compares two reads of it.

    XLA may compute an unstored value once for each reader, and round it differently each time.
    """
    return fence(x) if jnp.issubdtype(x.dtype, jnp.inexact) else x


@jax.custom_jvp
def fence_tangent(x: Array) -> Array:
    """Return `x`, with only its tangent and cotangent fenced."""
    return x


fence_tangent.defjvp(lambda primals, tangents: (primals[0], fence(tangents[0])))


@jax.jit  # traced once per shape
def _store(x: Array) -> Array:
    return lax.platform_dependent(x, cpu=_idle_loop, default=lax.optimization_barrier)


def _idle_loop(x: Array) -> Array:
    # The CPU compiler drops barriers before it fuses, yet too late to remove a loop that one
    # kept it from seeing through. The loop never runs, and unlike a `cond` it copies nothing.
    return lax.while_loop(lambda _: lax.optimization_barrier(jnp.bool_(False)), jnp.zeros_like, x)
