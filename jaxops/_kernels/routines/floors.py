"""A floor under a learned parameter, from which training can climb back but cannot run away."""

from typing import Any

import jax.numpy as jnp
from jax import Array, lax

from jaxops._kernels.core.settings import is_portable
from jaxops._kernels.methods.base import Method
from jaxops._kernels.routines.derivatives import Linear
from jaxops._kernels.routines.primitive import Spec


def at_least_one(p: Array) -> Array:
    """`max(p, 1)`. Below 1, a gradient passes only if a step against it leads back up."""
    fixed = lax.stop_gradient(p)
    moved = p if is_portable() else _UpwardsOnly()(None, p, fixed < 1)
    return jnp.maximum(fixed, 1) + (moved - fixed)


class _UpwardsOnly(Linear[Any, Method[Any]]):
    """`(p, is_below)`: the identity. Unlike a `custom_vjp`, it leaves forward mode working."""

    def forward(self, method: Method[Any], p: Array, is_below: Array) -> Array:
        return p

    def results(self, plan: None, *arrays: Any) -> Spec:
        return Spec(arrays[0].shape, arrays[0].dtype)

    def transpose(self, plan: None, cotangent: Array, *others: Any) -> Array:
        return jnp.where(others[0] & (cotangent > 0), 0, cotangent)
