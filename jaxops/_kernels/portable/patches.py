"""Windows copied out whole, and added back, by gathers along one axis at a time."""

import functools
import math

import jax.numpy as jnp
from jax import Array, lax

from jaxops._kernels.algebra import Op
from jaxops._kernels.indexing import along, as_index, positions, split_axis, take
from jaxops._kernels.portable.base import Method
from jaxops._kernels.portable.taps import spanned
from jaxops._plan.patches import PatchPlan
from jaxops._plan.sizes import ceil_div, resized
from jaxops._plan.windows import Window

# Up to this many windows over one element are added in one loop. More take a reduction.
MAX_COVERS = 16


class Patches(Method):
    plan: PatchPlan

    def _tap_axes(self) -> list[int]:
        """Where each axis of taps is while it stands behind its axis of windows."""
        return [axis + self.plan.axes.index(axis) + 1 for axis in self.plan.order]

    def cut(self, x: Array) -> Array:
        x = spanned(x, self.plan.pool.windows, 0)
        for w in reversed(self.plan.pool.windows):
            at = positions(w.outputs)[:, None] * w.stride + positions(w.size)[None] * w.dilation
            x = split_axis(take(x, at.ravel(), w.axis), w.axis, *at.shape)
        return jnp.moveaxis(x, self._tap_axes(), range(len(self.plan.shape), x.ndim))

    def overlap(self, windows: Array) -> Array:
        x = jnp.moveaxis(windows, range(len(self.plan.shape), windows.ndim), self._tap_axes())
        for w in self.plan.pool.windows:
            x = x.reshape(*x.shape[: w.axis], w.outputs * w.size, *x.shape[w.axis + 2 :])
            x = self.store(_overlap_axis(x, w))
        return x


def _overlap_axis(x: Array, w: Window) -> Array:
    """Each element looks up its taps, so the order of the sum is fixed."""
    if 0 in x.shape or w.length == 0:
        return lax.full_like(x, 0, shape=resized(x.shape, {w.axis: w.length}))
    # Taps that land on one element are `period` apart, and the first is before that.
    common = math.gcd(w.stride, w.dilation)
    period, at = w.stride // common, positions(w.length) + as_index(w.lo)
    first = _times_modulo(at // common % period, pow(w.dilation // common, -1, period), period)
    tap = first[:, None] + positions(ceil_div(w.size, period))[None] * period
    window = (at[:, None] - tap * w.dilation) // w.stride
    lands = (at % common == 0)[:, None] & (tap < w.size)
    lands &= (window >= 0) & (window < as_index(w.outputs))

    def read(index: Array, lands: Array) -> Array:
        return Op.SUM.masked(take(x, index, w.axis), along(lands, w.axis, x.ndim))

    index = window * w.size + tap
    if tap.shape[1] <= MAX_COVERS:
        return functools.reduce(lax.add, map(read, index.T, lands.T))
    covers = split_axis(read(index.ravel(), lands.ravel()), w.axis, *tap.shape)
    return covers.sum(w.axis + 1, dtype=x.dtype)


def _times_modulo(x: Array, factor: int, modulus: int) -> Array:
    """By doubling, which stays within 32 bits."""
    product = jnp.zeros_like(x)
    for bit in f"{factor:b}":
        for addend in (product, x)[: 1 + int(bit)]:
            product = (product - (modulus - addend)) % modulus
    return product
