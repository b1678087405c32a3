"""Loading the compiled kernels, and calling one."""

import contextlib
import ctypes
import functools
import math
import os
import sys
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import jaxlib.version
import numpy as np
from jax import Array

from jaxops._kernels.core.indexing import full_along, varying_alike
from jaxops._kernels.core.monoids import Parts
from jaxops._plan.sizes import Shape

SYMBOL = "jaxops_kernel"
# The name changes with what a call means, so a stored executable never reaches other kernels.
TARGET = f"{SYMBOL}_3"
BUILDS = ("baseline", "avx2", "avx512")


# The versions of jaxlib that are known to accept the library.
ACCEPTING = (0, 10, 2), (0, 12, 2)


@functools.cache
def is_loaded() -> bool:
    """Register the kernels with JAX, unless they were not built, or are turned off or refused."""
    if os.getenv("JAXOPS_NATIVE") == "0" or sys.platform == "win32":
        return False
    with contextlib.suppress(OSError, RuntimeError):
        library = _open(builds()[-1])
        if not _is_sure_to_be_accepted():
            # Before its backend has started, JAX only queues a target. A refusal would then make
            # the start fail, and with it all of JAX. After the start, it is raised here.
            jax.devices("cpu")
        jax.ffi.register_ffi_target(TARGET, jax.ffi.pycapsule(library[SYMBOL]), platform="cpu")
        return True
    return False


def _is_sure_to_be_accepted() -> bool:
    return ACCEPTING[0] <= jaxlib.version.__version_info__ <= ACCEPTING[1]


def builds() -> Sequence[str]:
    """Those that this processor can run, the widest last."""
    return BUILDS[: 1 + _open(BUILDS[0]).jaxops_wider_builds()]


def _open(build: str) -> ctypes.CDLL:
    return ctypes.CDLL(str(Path(__file__).with_name(f"{build}.so")))


def call(
    kernel: str,
    groups: str,
    axes: range,
    shapes: tuple[Shape, Shape],
    dtypes: Sequence[Any],
    elements: Mapping[str, Array | None],
    others: Sequence[tuple[str, Array, Shape]] = (),
    **attributes: Any,
) -> Parts:
    """Run a kernel along neighbouring `axes`. `shapes` are those of the input and of a result.

    The arrays of `elements` broadcast to the input, and the `others` to the shapes beside them. The
    kernel sees each as (rows, positions, columns), with length 1 where that broadcasts.
    """
    shape, result_shape = shapes
    spans = range(axes.start), axes, range(axes.stop, len(shape))

    def flat(shape: Sequence[int]) -> tuple[int, ...]:
        return tuple(math.prod(shape[axis] for axis in span) for span in spans)

    def operand(a: Array, shape: Shape) -> Array:
        full = [axis for span in spans if any(a.shape[axis] > 1 for axis in span) for axis in span]
        a = full_along(a, shape, full)
        return a.reshape(flat(a.shape))

    given = {"mask": everything(shape)} | {k: a for k, a in elements.items() if a is not None}
    given["mask"] = given["mask"].astype(np.uint8)  # XLA writes `x == x` faster as numbers
    named = [*((name, a, shape) for name, a in given.items()), *others]
    length = flat(shape)[1]

    def run(names: Sequence[str], dtypes: Sequence[Any], *operands: Array) -> Sequence[Array]:
        types = [jax.ShapeDtypeStruct(flat(result_shape), dtype) for dtype in dtypes]
        return jax.ffi.ffi_call(TARGET, types, vmap_method="expand_dims")(
            *operands,
            kernel=kernel,
            groups=groups,
            names=" ".join(names),
            **{"length": length, "size": length, "stride": 1, "lo": 0} | attributes,
        )

    names, operands = [name for name, *_ in named], [operand(a, own) for _, a, own in named]
    found = (_sharing_a_search(run) if "rank" in names else run)(names, dtypes, *operands)
    found = varying_alike([*found, *(a for _, a, _ in named)])[: len(found)]
    return tuple(y.reshape(result_shape) for y in found)


def _sharing_a_search(run: Callable[..., Sequence[Array]]) -> Callable[..., Sequence[Array]]:
    """For a selection. A `vmap` of its ranks alone asks one call for them all.

    Otherwise the kernel would read and order the same elements anew for each example.
    """

    def select(names: Sequence[str], dtypes: Sequence[Any], *operands: Array) -> Sequence[Array]:
        plain, first = functools.partial(run, names, dtypes), names.index("rank")
        count = len(names) - first  # the ranks come last

        def mapped(size: int, is_mapped: list[bool], *operands: Array) -> tuple[Any, Any]:
            if any(is_mapped[:first]) or not all(is_mapped[first:]):
                found = jax.vmap(plain, [0 if each else None for each in is_mapped])(*operands)
                return found, [True] * len(found)
            ranks = [rank[example] for example in range(size) for rank in operands[first:]]
            kinds = [dtype for dtype in dtypes[::count] for _ in ranks]  # values, then any places
            found = run([*names[:first], *["rank"] * len(ranks)], kinds, *operands[:first], *ranks)
            starts = range(0, len(found), len(ranks))
            stacks = [
                found[at + n : at + len(ranks) : count] for at in starts for n in range(count)
            ]
            return list(map(jnp.stack, stacks)), [True] * len(stacks)

        function = jax.custom_batching.custom_vmap(plain)
        function.def_vmap(mapped)
        return function(*operands)

    return select


def everything(shape: Shape) -> Array:
    """The mask that keeps all."""
    return jnp.ones((1,) * len(shape), bool)


if _is_sure_to_be_accepted():
    is_loaded()  # a stored executable may call a kernel before this process has traced any op
