"""Padding and cropping."""

import functools
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxops._kernels.dispatch import kernel
from jaxops._kernels.fence import fence
from jaxops._kernels.indexing import as_index, pad_axis, positions, take, transposed
from jaxops._plan.padding import Border, PadPlan
from jaxops._plan.sizes import ceil_div, known, resized
from jaxops._plan.stages import is_innermost


@kernel
def pad(plan: PadPlan, x: Array, value: Array | None) -> Array:
    if plan.mode == "constant":
        # Here the order is free, and cropping last needs no empty array of symbolic length.
        return _cropped(plan.borders, _surrounded(plan.borders, x, value))
    x = _cropped(plan.borders, x)
    borders = tuple(
        Border(b.axis, x.shape[b.axis], max(b.lo, 0), max(b.hi, 0)) for b in plan.borders
    )
    # A symbolic length cannot be cut into pieces, so it keeps the gather's own derivative.
    extend = _extend if all(known(border.length) for border in borders) else _extend.fun
    return extend(plan.mode, borders, x)


def _cropped(borders: tuple[Border, ...], x: Array) -> Array:
    for axis, length, lo, hi in borders:
        lo, hi = min(lo, 0), min(hi, 0)
        if (lo or hi) and known(length):
            x = pad_axis(x, 0, lo, hi, axis)
        elif lo or hi:
            x = take(x, positions(x.shape[axis] + lo + hi) - lo, axis)
    return x


def _surrounded(borders: tuple[Border, ...], x: Array, value: Array | None) -> Array:
    added = {b.axis: (max(b.lo, 0), max(b.hi, 0), 0) for b in borders}
    amounts = resized(((0, 0, 0),) * x.ndim, added)
    padded = lax.pad(x, jnp.zeros((), x.dtype), amounts)
    if value is None:
        return padded
    # `lax.pad` fails to differentiate with respect to its value alone.
    return jnp.where(lax.pad(jnp.ones_like(x, bool), False, amounts), padded, value)


def _sources(mode: str, at: Array, length: Any) -> Array:
    """The input position that each position `at`, inside the input or not, copies."""
    if mode == "edge":
        return jnp.clip(at, 0, length - 1)
    if mode == "wrap":
        return at % length
    repeats_edge = int(mode == "symmetric")
    period = jnp.maximum(2 * (length - 1 + repeats_edge), 1)
    return jnp.minimum(at % period, period - repeats_edge - at % period)


def _copy_outward(mode: str, x: Array, border: Border) -> Array:
    def copies(start: Any, count: Any) -> Array:
        sources = _sources(mode, positions(count) + start, as_index(border.length))
        return take(x, sources, border.axis)

    if known(border.length) and is_innermost(x.shape, border.axis):
        pieces = [copies(-border.lo, border.lo), x, copies(border.length, border.hi)]
        return lax.concatenate(pieces, border.axis)
    return copies(-border.lo, border.outputs)


@functools.partial(jax.custom_jvp, nondiff_argnums=(0, 1))
def _extend(mode: str, borders: tuple[Border, ...], x: Array) -> Array:
    return functools.reduce(functools.partial(_copy_outward, mode), borders, x)


@_extend.defjvp
def _(mode: str, borders: tuple[Border, ...], primals: Any, tangents: Any) -> tuple[Array, Array]:
    y = fence(_extend(mode, borders, *primals))
    return y, transposed(functools.partial(_fold_inward, mode, borders), y.shape, *tangents)


def _fold_inward(mode: str, borders: tuple[Border, ...], g: Array) -> Array:
    """Add the cotangent of each copy to that of its source."""
    if not borders:
        return g
    (axis, length, lo, hi), rest = borders[0], borders[1:]
    total = _fold_inward(mode, rest, lax.slice_in_dim(g, lo, lo + length, axis=axis))
    for start, count in ((-lo, lo), (length, hi)):
        if count:
            strip = lax.slice_in_dim(g, lo + start, lo + start + count, axis=axis)
            for first, piece in _folded(mode, strip, start, length, axis):
                piece = fence(_fold_inward(mode, rest, piece))
                total += pad_axis(piece, 0, first, length - first - piece.shape[axis], axis)
    return total


def _folded(mode: str, strip: Array, start: int, length: int, axis: int) -> list[tuple[int, Array]]:
    """A border `strip` that begins at `start`, as pieces and the input positions they begin at."""
    if mode == "edge" or length == 1:
        return [(0 if start < 0 else length - 1, strip.sum(axis, keepdims=True))]
    repeats_edge = int(mode == "symmetric")
    period = length if mode == "wrap" else 2 * (length - 1 + repeats_edge)
    count = strip.shape[axis]
    if count > period:
        laps = ceil_div(count, period)
        strip = pad_axis(strip, 0, 0, laps * period - count, axis)
        shape = (*strip.shape[:axis], laps, period, *strip.shape[axis + 1 :])
        strip, count = strip.reshape(shape).sum(axis), period
    pieces, done = [], 0
    while done < count:
        phase = (start + done) % period
        size = min((length if phase < length else period) - phase, count - done)
        piece = lax.slice_in_dim(strip, done, done + size, axis=axis)
        if phase < length:
            pieces.append((phase, piece))
        else:
            pieces.append((period - repeats_edge - phase - size + 1, jnp.flip(piece, axis)))
        done += size
    return pieces
