"""Every op as a plain NumPy loop over its outputs, in float64. Nothing here uses jaxops."""

import itertools
import math
from typing import NamedTuple

import numpy as np


class Taps(NamedTuple):
    """What one output reads along one axis."""

    real: list
    padding: int = 0


class Result(NamedTuple):
    values: np.ndarray
    indices: np.ndarray
    gradient: np.ndarray


def window_taps(n, k, s, d, padding, ceil_mode):
    e = d * (k - 1) + 1
    if padding in ("same", "same_lower"):
        total = max((math.ceil(n / s) - 1) * s + e - n, 0)
        lo = total // 2 if padding == "same" else total - total // 2
        hi, ceil_mode = total - lo, False
    elif padding == "causal":
        lo, hi, ceil_mode = e - 1, 0, False
    else:
        lo, hi = (0, 0) if padding == "valid" else padding
    out = (math.ceil if ceil_mode else math.floor)((n + lo + hi - e) / s) + 1
    if ceil_mode and (out - 1) * s >= n + lo:
        out -= 1
    taps = []
    for j in range(out):
        at = [j * s - lo + t * d for t in range(k)]
        real = [i for i in at if 0 <= i < n]
        taps.append(Taps(real, sum(i < n + hi for i in at) - len(real)))
    return taps


def windows(shape, window, strides, padding, dilation, ceil_mode, axes):
    """The taps of each pooled axis, from options that have one entry per axis."""
    paddings = [padding] * len(axes) if isinstance(padding, str) else padding
    return {
        axis % len(shape): window_taps(shape[axis], k, s, d, p, ceil_mode)
        for axis, k, s, d, p in zip(axes, window, strides, dilation, paddings, strict=True)
    }


def bins(shape, sizes, axes):
    def split(n, m):
        return [Taps(list(range(i * n // m, -(-(i + 1) * n // m)))) for i in range(m)]

    return {
        axis % len(shape): split(shape[axis], m or shape[axis])
        for axis, m in zip(axes, sizes, strict=True)
    }


def whole(shape, axes):
    return {axis % len(shape): [Taps(list(range(shape[axis])))] for axis in axes}


def _extreme(op, v, keep):
    """The row of each column's first winner, or -1."""
    best = np.full(v.shape[1], -1)
    held = np.full(v.shape[1], -np.inf if op == "max" else np.inf)
    for row in range(len(v)):
        beats = v[row] > held if op == "max" else v[row] < held
        wins = keep[row] & ((best < 0) | beats | (np.isnan(v[row]) & ~np.isnan(held)))
        best, held = np.where(wins, row, best), np.where(wins, v[row], held)
    return held, best


def _one_output(op, v, keep, padding, p, eps):
    """The value and the partial derivatives, for columns `v` of the elements read."""
    count = keep.sum(0)
    if op == "prod":
        v = np.where(keep, v, 1)
        others = [np.delete(v, row, 0).prod(0) for row in range(len(v))]
        return v.prod(0), np.reshape(others, v.shape)
    v = np.where(keep, v, 0)
    if op in ("sum", "avg"):
        divisor = np.maximum(count + padding, 1) if op == "avg" else 1
        return v.sum(0) / divisor, np.ones_like(v) / divisor
    if op == "gem":
        floored = np.where(keep, np.maximum(v, eps), 0)
        y = ((floored**p).sum(0) / np.maximum(count, 1)) ** (1 / p)
        return y, np.where(v < eps, 0, (floored / y) ** (p - 1) / count)
    if p == math.inf:
        y, best = _extreme("max", abs(v), np.ones_like(keep))
        return np.maximum(y, 0), np.sign(v) * (np.arange(len(v))[:, None] == best)
    y = (abs(v) ** p).sum(0) ** (1 / p)
    return y, np.where(v == 0, 0, np.sign(v) * (abs(v) / y) ** (p - 1))


@np.errstate(all="ignore")
def pool(op, x, taps, *, mask=None, cotangent=1.0, count_include_pad=False, p=2, eps=1e-6):
    """Apply `op` to the elements that `taps` lists. Pooled axes are kept."""
    axes = sorted(taps)
    front = list(range(len(axes)))
    lengths = [x.shape[axis] for axis in axes]
    counts = [len(taps[axis]) for axis in axes]
    kept = [n for axis, n in enumerate(x.shape) if axis not in axes]
    output_shape = [len(taps[axis]) if axis in taps else n for axis, n in enumerate(x.shape)]

    def rows(a, shape, sizes):
        moved = np.moveaxis(np.broadcast_to(a, shape), axes, front)
        return moved.reshape(math.prod(sizes), math.prod(kept))

    def restored(a, sizes):
        return np.moveaxis(a.reshape(sizes + kept), front, axes)

    flat = rows(np.asarray(x).astype(np.float64), x.shape, lengths)
    keep = rows(True if mask is None else np.asarray(mask) != 0, x.shape, lengths)
    g = np.reshape(cotangent, output_shape) if np.ndim(cotangent) else cotangent
    g = rows(np.asarray(g).astype(np.float64), output_shape, counts)
    values, indices, gradient = np.zeros(g.shape), np.full(g.shape, -1), np.zeros(flat.shape)
    positions = np.arange(len(flat)).reshape(lengths)
    for j, per_axis in enumerate(itertools.product(*(taps[axis] for axis in axes))):
        at = positions[np.ix_(*(np.array(t.real, int) for t in per_axis))].ravel()
        if op in ("max", "min"):
            values[j], best = _extreme(op, flat[at], keep[at])
            indices[j] = np.append(at, -1)[best]
            partials = np.arange(len(at))[:, None] == best
        else:
            padding = math.prod(len(t.real) + t.padding for t in per_axis) - len(at)
            padding *= count_include_pad
            values[j], partials = _one_output(op, flat[at], keep[at], padding, p, eps)
        gradient[at] += np.where(keep[at], g[j] * partials, 0)
    return Result(restored(values, counts), restored(indices, counts), restored(gradient, lengths))


def pad(x, padding, axes, mode="constant", value=0):
    widths = [(0, 0)] * x.ndim
    for axis, (lo, hi) in zip(axes, padding, strict=True):
        x = np.take(x, np.arange(max(-lo, 0), x.shape[axis] - max(-hi, 0)), axis)
        widths[axis] = (max(lo, 0), max(hi, 0))
    return np.pad(x, widths, mode, **({"constant_values": value} if mode == "constant" else {}))


def pad_gradient(shape, cotangent, padding, axes, mode):
    size = math.prod(shape)
    sources = pad(np.arange(size).reshape(shape), padding, axes, mode, value=size)
    return np.bincount(sources.ravel(), np.ravel(cotangent), size + 1)[:size].reshape(shape)


def unpool(values, indices, sizes, axes):
    """The output, and which values reach it. `axes` ascend."""
    shape = [sizes[axes.index(a)] if a in axes else n for a, n in enumerate(values.shape)]
    out, source = np.zeros(shape, values.dtype), {}
    for at in np.ndindex(values.shape):
        if 0 <= indices[at] < math.prod(sizes):
            target = dict(zip(axes, np.unravel_index(indices[at], sizes), strict=True))
            target = tuple(target.get(axis, i) for axis, i in enumerate(at))
            out[target], source[target] = values[at], at
    return out, source
