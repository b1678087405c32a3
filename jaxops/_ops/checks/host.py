"""Checks on the values in *host arrays*, which are at hand without a device.

A list, or an array of NumPy or pandas, is a host array. The values of a JAX array may not exist
yet, so they are never checked.
"""

import contextlib
import functools
import warnings
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxops._plan.errors import BadType, BadValue


def values(value: Any) -> np.ndarray | None:
    """Those of a host array or of a Python number, and `None` for anything else."""
    if value is None or any(isinstance(leaf, Array) for leaf in jax.tree.leaves(value)):
        return None
    return np.asarray(value)


def taking_part(value: Any, mask: Any) -> np.ndarray | None:
    """The values that `mask` keeps, if both are on the host. They line up at their first axes."""
    found, keep = values(value), values(True if mask is None else mask)
    if found is None or keep is None:
        return None
    if mask is None:
        return found
    rank = max(found.ndim, keep.ndim)
    found, keep = (a.reshape(a.shape + (1,) * (rank - a.ndim)) for a in (found, keep != 0))
    # An entry that several elements share takes part if any of them does.
    shared = tuple(a for a in range(rank) if found.shape[a] == 1)
    return found[np.broadcast_to(keep.any(shared, keepdims=True), found.shape)]


def check_not_negative(name: str, value: Any, mask: Any, fix: str) -> None:
    found = taking_part(value, mask)
    if found is not None and (found < 0).any():
        raise BadValue(f"{name} holds {np.nanmin(found)}, which is negative; {fix}")


def check_ids(ids: Any, count: int, mask: Any) -> None:
    found = taking_part(ids, mask)
    if found is not None and found.size and int(found.max()) >= count:
        raise BadValue(
            f"segment_ids holds {found.max()}, but num_segments={count} has room only for ids "
            f"below {count}; count the ids from 0, or use -1 to leave an element out"
        )


def check_not_rounded(x: Any, mask: Any, dtype: np.dtype) -> None:
    """Refuse integers that would change in `dtype`, which they are given beside `empty=nan`."""
    found = taking_part(x, mask)
    if found is None or found.dtype.kind not in "iu":
        return
    with np.errstate(invalid="ignore"):  # the largest integers round up to what does not fit
        is_rounded = found.astype(dtype).astype(found.dtype) != found
    if is_rounded.any():
        raise BadValue(
            f"x holds {found[is_rounded][0]}, which {dtype} would round, and empty=nan makes the "
            "result a float; pass an integer for empty, subtract a base, or turn on jax_enable_x64"
        )


def is_nan(value: Any) -> bool:
    """Whether `empty` is NaN, or is a traced float, which may be."""
    if any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves(value)):
        return jnp.issubdtype(value.dtype, jnp.floating)
    return value is not None and np.ndim(value) == 0 and bool(value != value)


def without_gaps(series: Any, mask: Any) -> Any:
    """A host mask that also leaves out NaN, as far as the series are on the host."""
    arrays = [found for found in map(values, series) if found is not None]
    if len(arrays) < len(series) or (mask is not None and values(mask) is None):
        return mask
    keep = functools.reduce(np.logical_and, [a == a for a in arrays])
    own = np.asarray(True if mask is None else mask) != 0
    return keep & own.reshape(own.shape + (1,) * (keep.ndim - own.ndim))


def times(value: Any) -> np.ndarray | None:
    """`values`, with dates as `datetime64`, whatever library and time zone they came in."""
    found = values(value)
    if found is not None and found.dtype == object:
        # Aware dates give their instants in UTC, about which NumPy warns.
        with contextlib.suppress(TypeError, ValueError), warnings.catch_warnings(action="ignore"):
            found = found.astype("datetime64[ns]")
    if found is not None and found.dtype.kind not in "iufmM":
        raise BadType(f"times has dtype {found.dtype}; pass numbers or dates")
    return found
