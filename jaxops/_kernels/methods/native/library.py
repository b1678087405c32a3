"""Loading the compiled kernels, and calling one."""

import contextlib
import ctypes
import functools
import math
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxops._kernels.core.indexing import full_along, varying_alike
from jaxops._kernels.core.monoids import Parts
from jaxops._plan.plans import Plan
from jaxops._plan.windows import Window

TARGET = "jaxops_kernel"
BUILDS = ("baseline", "avx2", "avx512")


@functools.cache
def is_loaded() -> bool:
    if os.getenv("JAXOPS_NATIVE") == "0":
        return False
    with contextlib.suppress(OSError, RuntimeError):  # it was not built, or this JAX refuses it
        library = _open(builds()[-1])
        jax.devices("cpu")  # or JAX would put a refusal off until its backend starts, and fail that
        jax.ffi.register_ffi_target(TARGET, jax.ffi.pycapsule(library[TARGET]), platform="cpu")
        return True
    return False


def builds() -> Sequence[str]:
    """Those that this processor can run, the widest last."""
    return BUILDS[: 1 + _open(BUILDS[0]).jaxops_wider_builds()]


def _open(build: str) -> ctypes.CDLL:
    return ctypes.CDLL(str(Path(__file__).with_name(f"{build}.so")))


def takes(plan: Plan, dtype: np.dtype) -> bool:
    return dtype in (np.float32, np.float64) and 0 not in (*plan.shape, *plan.pooled_shape)


def call(
    kernel: str,
    groups: str,
    plan: Plan,
    axes: range,
    dtypes: Sequence[Any],
    elements: Sequence[Array | None],
    window: Window | None = None,
    *,
    ranks: Sequence[Array] = (),
    ddof: int = 0,
    least: int = 0,
) -> Parts:
    """Run a kernel along neighbouring `axes`, on arrays of elements and any ranks for each group.

    It sees each as (rows, positions, columns), with length 1 where that broadcasts.
    """
    spans = range(axes.start), axes, range(axes.stop, len(plan.shape))

    def flat(shape: Sequence[int]) -> tuple[int, ...]:
        return tuple(math.prod(shape[axis] for axis in span) for span in spans)

    def operand(a: Array | None, shape: tuple[int, ...]) -> Array:
        a = jnp.ones((1,) * len(shape), bool) if a is None else a
        full = [axis for span in spans if any(a.shape[axis] > 1 for axis in span) for axis in span]
        a = full_along(a, shape, full)
        a = a.astype(np.uint8) if a.dtype == bool else a  # XLA writes `x == x` faster as numbers
        return a.reshape(flat(a.shape))

    length = flat(plan.shape)[1]
    size, stride, lo = (window.size, window.stride, window.lo) if window else (length, 1, 0)
    types = [jax.ShapeDtypeStruct(flat(plan.pooled_shape), dtype) for dtype in dtypes]
    found = jax.ffi.ffi_call(TARGET, types, vmap_method="expand_dims")(
        *(operand(a, plan.shape) for a in elements),
        *(operand(y, plan.pooled_shape) for y in ranks),
        kernel=kernel,
        groups=groups,
        **{
            "length": length,
            "size": size,
            "stride": stride,
            "lo": lo,
            "ddof": ddof,
            "least": least,
        },
    )
    found = varying_alike([*found, *jax.tree.leaves(elements)])[: len(found)]
    return tuple(y.reshape(plan.pooled_shape) for y in found)
