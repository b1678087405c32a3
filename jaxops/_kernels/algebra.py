"""The operations that ops fold with, and the dtypes that they work in."""

import enum
import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.typing import DTypeLike


class Op(enum.Enum):
    MAX = "max"
    MIN = "min"
    SUM = "sum"
    PROD = "prod"

    @property
    def combine(self) -> Callable[[Array, Array], Array]:
        return {"max": lax.max, "min": lax.min, "sum": lax.add, "prod": lax.mul}[self.value]

    def may_drop_nan(self, dtype: DTypeLike) -> bool:
        """Whether XLA's reduction cannot be trusted with NaN.

        On JAX 0.10 for CPU, a max or a min drops it from 4096 elements up.
        """
        return self in (Op.MAX, Op.MIN) and jnp.issubdtype(dtype, jnp.floating)

    def identity(self, dtype: DTypeLike) -> Any:
        """The result over no elements."""
        if self in (Op.SUM, Op.PROD):
            return np.array(self is Op.PROD, dtype)
        if jnp.issubdtype(dtype, jnp.bool_):
            return np.array(self is Op.MIN)
        if jnp.issubdtype(dtype, jnp.integer):
            least, most = jnp.iinfo(dtype).min, jnp.iinfo(dtype).max
            return np.array(least if self is Op.MAX else most, dtype)
        # Some 8-bit floats have no infinity.
        largest = math.inf if np.isinf(np.array(math.inf, dtype)) else float(jnp.finfo(dtype).max)
        return np.array(-largest if self is Op.MAX else largest, dtype)

    def masked(self, x: Array, mask: Array | None) -> Array:
        """`x` with the elements that take no part made harmless."""
        return x if mask is None else jnp.where(mask, x, self.identity(x.dtype))


def mean_dtype(dtype: DTypeLike) -> np.dtype:
    """The dtype of an average or a norm."""
    dtype = np.dtype(dtype)
    if jnp.issubdtype(dtype, jnp.inexact):
        return dtype
    return np.dtype(np.float64 if dtype.itemsize == 8 else np.float32)


def sum_dtype(dtype: DTypeLike) -> np.dtype:
    """The dtype of a sum or a product."""
    return jax.eval_shape(jnp.sum, jax.ShapeDtypeStruct((1,), dtype)).dtype


def widened(x: Array, result: np.dtype) -> Array:
    """`x` in the dtype in which a `result` is accumulated."""
    narrow = jnp.issubdtype(result, jnp.floating) and result.itemsize < 4
    return lax.convert_element_type(x, np.float32 if narrow else result)
