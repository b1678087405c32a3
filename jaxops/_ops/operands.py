"""Checks on the arguments that are arrays, or may be."""

import cmath
import contextlib
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxops._kernels.algebra import Op
from jaxops._plan import arguments
from jaxops._plan.axes import check_mask
from jaxops._plan.errors import BadType, BadValue, show
from jaxops._plan.reductions import ReducePlan
from jaxops._plan.sizes import MAX_SIZE, check_indices_fit
from jaxops._plan.windows import WindowPlan


def array(name: str, value: Any) -> Array:
    if isinstance(value, Array):
        if jnp.issubdtype(value.dtype, jax.dtypes.extended):
            raise BadType(f"{name} has dtype {value.dtype}; pass an array of numbers")
        return value
    # JAX would read a string as a dtype, and would expand a range of any length.
    if not any(isinstance(leaf, (str, bytes, range)) for leaf in jax.tree.leaves(value)):
        with contextlib.suppress(TypeError, ValueError, OverflowError):
            return jnp.asarray(value)
    raise BadType(f"{show(name, value)} is not an array; pass an array of numbers")


def ordered(value: Any) -> Array:
    """The input of an op that compares its elements."""
    x = array("x", value)
    if x.dtype.kind == "c":
        raise BadType(f"x has dtype {x.dtype}, which has no order; pass abs(x) or x.real")
    return x


def mask(value: Any, plan: WindowPlan | ReducePlan) -> Array | None:
    if value is None:
        return None
    if isinstance(value, np.ndarray) and value.dtype.kind in "iu":
        value = value != 0  # before JAX narrows it to 32 bits
    keep = array("mask", value)
    if keep.dtype.kind not in "biu":
        raise BadType(f"mask has dtype {keep.dtype}; pass bools or integers, such as mask != 0")
    check_mask(keep.shape, plan.shape, plan.axes)
    return keep


def indices(value: Any, values: Array) -> Array:
    if isinstance(value, np.ndarray) and value.dtype.kind in "iu" and value.dtype.itemsize > 4:
        value = np.where((value < 0) | (value > MAX_SIZE), -1, value.astype(np.int64))
    at = array("indices", value)
    if at.dtype.kind not in "iu":
        raise BadType(f"indices has dtype {at.dtype}; pass the integers that the pool returned")
    if at.shape != values.shape:
        raise BadValue(
            f"indices has shape {at.shape} but values has shape {values.shape}; "
            "pass one index per value"
        )
    return at


def scalar(name: str, value: Any, parse: Callable[[Any], float]) -> Any:
    """A real number, checked by `parse` unless it is traced."""
    if not isinstance(value, jax.core.Tracer):
        return parse(value)
    _check_traced(name, value, np.dtype(np.float32))
    return value


def fill(name: str, value: Any, dtype: np.dtype) -> Any:
    """A number that stands in for elements of `dtype`, which must be able to hold it."""
    if isinstance(value, jax.core.Tracer):
        _check_traced(name, value, dtype)
        return value.astype(dtype)
    number = arguments.number(name, value)
    try:
        with np.errstate(all="ignore"):
            stored = np.array(number, dtype)
        if dtype.kind in "biu":
            fits = stored.item() == number
        else:
            fits = cmath.isfinite(stored.item()) == cmath.isfinite(number)
    except (TypeError, ValueError, OverflowError):
        fits = False
    if not fits:
        raise BadValue(
            f"{show(name, number)} does not fit the input's dtype, {dtype}; "
            "use a number that it can hold, or cast the input"
        )
    return stored


def _check_traced(name: str, value: Any, dtype: np.dtype) -> None:
    if value.shape:
        raise BadValue(f"{name} has shape {value.shape}; use a scalar, and vmap for several")
    loses_fraction = dtype.kind in "biu" and value.dtype.kind not in "biu"
    if loses_fraction or (value.dtype.kind == "c" and dtype.kind != "c"):
        raise BadType(f"{name} has dtype {value.dtype}, which does not fit {dtype}; cast it first")


def wants_indices(return_indices: Any, shape: Any, axes: tuple[int, ...]) -> bool:
    wanted = arguments.flag("return_indices", return_indices)
    if wanted:
        check_indices_fit("return_indices=True", shape, axes)
    return wanted


def extreme(
    kernel: Callable[..., Any], op: Op, options: Any, x: Any, keep: Any, empty: Any, indexed: Any
) -> Any:
    """Check what every max and min takes, and call its kernel."""
    x = ordered(x)
    plan = options.plan(x.shape)
    empty = None if empty is None else fill("empty", empty, x.dtype)
    indexed = wants_indices(indexed, x.shape, plan.axes)
    return kernel(plan, x, mask(keep, plan), empty, op=op, indexed=indexed)


def numeric_dtype(value: Any) -> np.dtype:
    try:
        found = jnp.dtype(value.lower() if isinstance(value, str) else value)
    except (TypeError, ValueError):
        found = None
    if (
        value is None
        or found is None
        or not (found.kind == "b" or jnp.issubdtype(found, jnp.number))
    ):
        raise BadValue(f"{show('dtype', value)} is not a dtype of numbers; use one like 'float32'")
    return found
