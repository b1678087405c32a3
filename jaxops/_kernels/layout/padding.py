"""Padding and cropping."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxops._kernels.core.indexing import positions, surrounded, take
from jaxops._kernels.groups.copying import Extend
from jaxops._kernels.routines.dispatch import op_program
from jaxops._plan.layout.padding import Border, PadPlan
from jaxops._plan.sizes import Size, known


@op_program
def pad(plan: PadPlan, x: Array, value: Array | None) -> Array:
    if plan.mode == "constant":
        amounts = {b.axis: (_added(b.lo), _added(b.hi)) for b in plan.borders}
        x = surrounded(x, np.zeros((), x.dtype) if value is None else value, amounts)
        return _cropped(plan.borders, x)  # last, so that it may eat into the other side's fill
    x = _cropped(plan.borders, x)
    borders = [Border(b.axis, x.shape[b.axis], _added(b.lo), _added(b.hi)) for b in plan.borders]
    return Extend()(PadPlan(x.shape, tuple(borders), plan.mode), x)


def _added(amount: Size) -> Size:
    return jax.core.max_dim(amount, 0)


def _cropped(borders: tuple[Border, ...], x: Array) -> Array:
    for axis, length, lo, hi in borders:
        lo, hi = lo - _added(lo), hi - _added(hi)
        if (lo, hi) == (0, 0):
            continue
        if known(length):
            x = lax.slice_in_dim(x, -lo, x.shape[axis] + hi, axis=axis)
        else:
            x = take(x, positions(x.shape[axis] + lo + hi) - jnp.asarray(lo, "int32"), axis)
    return x
