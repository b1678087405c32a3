"""The dtypes that ops work in, and those that they return."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.typing import DTypeLike


def own_dtype(dtype: DTypeLike) -> np.dtype:
    """The dtype of a result that is one of the elements."""
    return np.dtype(dtype)


def mean_dtype(dtype: DTypeLike, *weights: DTypeLike) -> np.dtype:
    """The dtype of an average or a norm, which weights do not change."""
    dtype = np.dtype(dtype)
    if jnp.issubdtype(dtype, jnp.inexact):
        return dtype
    return np.dtype(np.float64 if dtype.itemsize == 8 else np.float32)


def real_dtype(dtype: DTypeLike, *weights: DTypeLike) -> np.dtype:
    """The dtype of a magnitude."""
    return jnp.finfo(mean_dtype(dtype)).dtype


def sum_dtype(dtype: DTypeLike, *weights: DTypeLike) -> np.dtype:
    """The dtype of a sum or a product: that of `jnp.sum(x * weights)`."""
    with jax.numpy_dtype_promotion("standard"):
        dtype = jnp.result_type(dtype, *weights)  # of which a Python type does not widen a float
    if not jnp.issubdtype(dtype, jnp.inexact):
        widest = np.uint64 if jnp.issubdtype(dtype, jnp.unsignedinteger) else np.int64
        return np.dtype(jax.dtypes.canonicalize_dtype(widest))
    return np.dtype(dtype)


def wide_dtype(dtype: DTypeLike) -> np.dtype:
    """The dtype that `dtype` accumulates in."""
    dtype = np.dtype(dtype)
    narrow = jnp.issubdtype(dtype, jnp.floating) and dtype.itemsize < 4
    return np.dtype(np.float32) if narrow else dtype


def float_dtype(dtype: DTypeLike) -> np.dtype:
    """The dtype that an average accumulates in."""
    return wide_dtype(mean_dtype(dtype))


def widened(x: Array) -> Array:
    return lax.convert_element_type(x, wide_dtype(x.dtype))


def difference(a: Array, b: Array, dtype: np.dtype) -> Array:
    """`a - b` for integers, as a float. They are subtracted before that would round them."""
    if a.dtype.itemsize < 4:
        return a.astype(dtype) - b.astype(dtype)
    distance = (jnp.maximum(a, b) - jnp.minimum(a, b)).astype(f"uint{8 * a.dtype.itemsize}")
    return jnp.where(a < b, -distance.astype(dtype), distance.astype(dtype))
