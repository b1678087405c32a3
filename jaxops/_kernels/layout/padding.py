"""Padding and cropping."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxops._kernels.core.dtypes import widened
from jaxops._kernels.core.indexing import padded, positions, take
from jaxops._kernels.methods.borders import Borders
from jaxops._kernels.routines.derivatives import Linear
from jaxops._kernels.routines.dispatch import kernel
from jaxops._plan.padding import Border, PadPlan
from jaxops._plan.sizes import Size, known


@kernel
def pad(plan: PadPlan, x: Array, value: Array | None) -> Array:
    if plan.mode == "constant":
        # Cropping comes last, so that it may eat into the other side's fill.
        return _cropped(plan.borders, _surrounded(plan.borders, x, value))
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


def _surrounded(borders: tuple[Border, ...], x: Array, value: Array | None) -> Array:
    amounts = {b.axis: (_added(b.lo), _added(b.hi)) for b in borders}
    if value is None or (isinstance(value, np.ndarray) and not value.ndim):
        return padded(x, 0 if value is None else value, amounts)
    # `lax.pad` takes one number, and fails to differentiate with respect to it alone.
    inside = jnp.ones([n if axis in amounts else 1 for axis, n in enumerate(x.shape)], bool)
    value = lax.broadcast_to_rank(value, x.ndim)
    return jnp.where(padded(inside, False, amounts), padded(x, 0, amounts), value)


class Extend(Linear):
    def forward(self, method: Borders, x: Array) -> Array:
        return method.extend(x)

    def backward(self, method: Borders, g: Array) -> Array:
        return method.gather_in(widened(g)).astype(g.dtype)
