"""Every op as a plain NumPy loop over its outputs, in float64. Nothing here uses jaxops."""

import functools
import itertools
import math
from typing import NamedTuple

import formulas
import numpy as np


class Taps(NamedTuple):
    """What one output reads along one axis."""

    real: list
    every: list | None = None  # each tap in turn, with -1 for those outside
    declared: list | None = None  # for each tap, whether it is on the declared padding


class Result(NamedTuple):
    """The `terms` are the sizes of what was summed into each element, which bound its error."""

    values: np.ndarray
    gradient: np.ndarray
    terms: np.ndarray
    gradient_terms: np.ndarray
    indices: np.ndarray | None = None


def window_taps(n, k, s, d, padding, ceil_mode, mode=None):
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
    taps, copied = [], mode and np.pad(np.arange(n), (lo, hi), mode.lower()).tolist()
    for j in range(out):
        at = [j * s - lo + t * d for t in range(k)]
        if mode:
            at = [copied[lo + i] if i < n + hi else math.inf for i in at]
        every = [i if 0 <= i < n else -1 for i in at]
        declared = [not 0 <= i < n and i < n + hi for i in at]
        taps.append(Taps([i for i in every if i >= 0], every, declared))
    return taps


def windows(shape, window, strides, padding, dilation, ceil_mode, axes, mode=None):
    """The taps of each pooled axis, from options that have one entry per axis."""
    paddings = [padding] * len(axes) if isinstance(padding, str) else padding
    modes = mode if isinstance(mode, (list, tuple)) else [mode] * len(axes)
    return {
        axis % len(shape): window_taps(shape[axis], k, s, d, p, ceil_mode, m)
        for axis, k, s, d, p, m in zip(
            axes, window, strides, dilation, paddings, modes, strict=True
        )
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


def _shaped(cotangent, shape):
    cotangent = np.asarray(cotangent).astype(np.float64)
    return cotangent.reshape(shape) if cotangent.ndim else np.full(shape, cotangent)


@np.errstate(all="ignore")
def pool(
    formula,
    x,
    taps,
    *,
    cotangent=1.0,
    mask=None,
    weights=None,
    other=None,
    empty=None,
    min_count=1,
    count_include_pad=False,
    footprint=True,
    tap_weights=None,
    reach=None,
    **options,
):
    """Apply a formula to the elements that `taps` lists. Pooled axes are kept.

    For prefixes, `reach(j, at, rows)` says which elements output `j` sees, and their decays.
    """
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
    keep = rows(_kept(mask, x.ndim), x.shape, lengths)
    if weights is not None:
        weights = rows(_with_rank(weights, x.ndim).astype(float), x.shape, lengths)
    if other is not None:
        other = rows(np.asarray(other).astype(float), x.shape, lengths)
    g = rows(_shaped(cotangent, output_shape), output_shape, counts)
    (values, terms), indices = np.zeros((2, *g.shape)), np.full(g.shape, -1)
    gradient, gradient_terms = np.zeros((2, *flat.shape))
    positions = np.arange(len(flat)).reshape(lengths)
    for j, per_axis in enumerate(itertools.product(*(taps[axis] for axis in axes))):
        at = positions[np.ix_(*(np.array(t.real, int) for t in per_axis))].ravel()
        if weights is not None:
            options["weights"] = weights[at]
        if per_axis and per_axis[0].every is not None:
            is_real = _outer([np.array(t.every) >= 0 for t in per_axis])
            is_counted = _outer([(np.array(t.every) >= 0) | t.declared for t in per_axis])
            own = np.ones(is_real.shape) * (1 if tap_weights is None else tap_weights)
            at = at[(is_real & footprint)[is_real]]
            if weights is not None or tap_weights is not None:
                options["weights"] = own[is_real & footprint][:, None] * (
                    1 if weights is None else weights[at]
                )
            if count_include_pad:
                options["counted_padding"] = own[is_counted & ~is_real & footprint].sum()
        own, kept_here = dict(options), keep[at]
        own |= {} if other is None else {"other": other[at]}
        if reach is not None:
            is_seen, decays = reach(j, at, lambda a: rows(a, x.shape, lengths))
            kept_here = kept_here & is_seen
            own |= {} if decays is None else _decayed(formula, decays, kept_here, **own)
        y, partials, sizes, winner, defined, summed = formula(flat[at], kept_here, **own)
        live = defined & (kept_here.sum(0) >= min_count)
        values[j] = np.where(live, y, formula.empty if empty is None else empty)
        partials = np.where(kept_here & live, partials, 0)
        sizes = abs(partials) if sizes is None else np.where(kept_here & live, sizes, 0)
        terms[j] = np.where(live, summed, 0)
        if formula in formulas.CANCELLING:
            terms[j] = abs(partials * flat[at]).sum(0, where=partials != 0)
        if winner is not None:
            indices[j] = np.where(live, np.append(at, -1)[winner], -1)
        np.add.at(gradient, at, g[j] * partials)  # padding that copies may repeat an element
        np.add.at(gradient_terms, at, abs(g[j]) * sizes)
    values, terms, indices = (restored(a, counts) for a in (values, terms, indices))
    gradient, gradient_terms = (restored(a, lengths) for a in (gradient, gradient_terms))
    return Result(values, gradient, terms, gradient_terms, indices)


def _decayed(formula, decays, keep, weights=1.0, ddof=0, **_):
    """The weights and the `ddof` that stand for a decay."""
    if formula is formulas.total:
        return {"weights": weights * decays}
    weights = np.where(keep, weights, 0)
    largest = decays.max(0, where=weights != 0, initial=0)  # so that a lone element is exact
    decays = np.where(weights != 0, decays / np.where(largest == 0, 1, largest), 0)
    total = (weights * decays).sum(0)
    spent = ddof * (weights * decays**2).sum(0) / np.where(total == 0, 1, total)
    return {"weights": weights * decays} | ({"ddof": spent} if ddof else {})


def prefixes(formula, x, axis, *, resets=None, reverse=False, decay=None, **options):
    """Each output is a group of its own, which is written out in full."""
    length = x.shape[axis]

    def reach(j, at, rows):
        def since(links, fill):
            """For each element, the product of the links after it, up to the output's own."""
            travelled = links[at][::-1] if reverse else links[at]
            later = np.vstack([travelled[1:], np.full((1, links.shape[1]), fill)])
            found = np.cumprod(later[::-1], 0)[::-1]
            return found[::-1] if reverse else found

        is_seen = since(rows(~_kept(False if resets is None else resets, x.ndim)), True) != 0
        return is_seen, None if decay is None else since(rows(np.float64(decay)), 1.0)

    taps = [Taps(list(range(j, length) if reverse else range(j + 1))) for j in range(length)]
    return pool(formula, x, {axis % x.ndim: taps}, reach=reach, **options)


def _outer(vectors):
    return functools.reduce(np.multiply.outer, vectors)


def _with_rank(a, rank):
    return np.reshape(a, np.shape(a) + (1,) * (rank - np.ndim(a)))


def _kept(mask, rank):
    return _with_rank(np.asarray(True if mask is None else mask) != 0, rank)


def _by_segment(of_row, x, ids, count, mask, cotangent, length):
    """Join `of_row(row, taps, mask, cotangent)` over the batch axes."""
    axis, keep = ids.ndim - 1, np.broadcast_to(_kept(mask, x.ndim), x.shape)
    ids = np.broadcast_to(ids, x.shape[: ids.ndim])
    g = _shaped(cotangent, (*x.shape[:axis], length, *x.shape[axis + 1 :]))
    whole = Result(*(np.zeros(a.shape) for a in (g, x, g, x, g)))
    for row in np.ndindex(x.shape[:axis]):
        order = np.argsort(ids[row], kind="stable")
        edges = np.searchsorted(ids[row][order], np.arange(count + 1))
        taps = [Taps(order[start:stop]) for start, stop in itertools.pairwise(edges)]
        for field, part in zip(whole, of_row(row, taps, keep[row], g[row]), strict=True):
            field[row] = part
    return whole


def segments(formula, x, ids, count, *, cotangent=1.0, mask=None, **options):
    arrays = {key: options.pop(key) for key in ("weights", "other") if options.get(key) is not None}

    def of_row(row, taps, keep, g):
        own = {k: np.broadcast_to(_with_rank(a, x.ndim), x.shape)[row] for k, a in arrays.items()}
        return pool(formula, x[row], {0: taps}, cotangent=g, mask=keep, **own, **options)

    return _by_segment(of_row, x, ids, count, mask, cotangent, count)


def softmax(x, ids, count, *, cotangent=1.0, mask=None):
    def of_row(row, taps, keep, g):
        y, gradient, terms = np.zeros((3, *g.shape))
        for at, *_ in taps:
            kept = np.where(keep[at], x[row][at].astype(float), -np.inf)
            weights = np.exp(kept - kept.max(0, initial=-1e300))
            y[at] = weights / np.maximum(weights.sum(0), 1e-300)
            gradient[at] = y[at] * (g[at] - (g[at] * y[at]).sum(0))
            terms[at] = y[at] * (abs(g[at]) + abs(g[at] * y[at]).sum(0))
        return Result(y, gradient, 0, terms, 0)

    return _by_segment(of_row, x, ids, count, mask, cotangent, x.shape[ids.ndim - 1])


def _added_up(values, targets, shape):
    """`values` added at flat `targets`, of which -1 is nowhere."""
    sums = np.bincount(targets.ravel() + 1, np.ravel(values), math.prod(shape) + 1)
    return sums[1:].reshape(shape)


def copies(x, sources, *, cotangent=1.0, value=0):
    """Each output is the element of `x` at a flat position, or `value` for -1."""
    g, flat = _shaped(cotangent, sources.shape), np.append(np.asarray(x).astype(float), 0)
    gradient, terms = (_added_up(a, sources, x.shape) for a in (g, abs(g)))
    return Result(np.where(sources < 0, value, flat[sources]), gradient, np.zeros(g.shape), terms)


@np.errstate(all="ignore")
def overlaps(windows, sources, shape, *, cotangent=1.0):
    """The transpose of `copies`."""
    windows = np.asarray(windows).astype(float)
    values, terms = (_added_up(a, sources, shape) for a in (windows, abs(windows)))
    gradient = copies(_shaped(cotangent, shape), sources).values
    return Result(values, gradient, terms, np.zeros(gradient.shape))


def _numbered(shape):
    return np.arange(math.prod(shape)).reshape(shape)


def pad_sources(shape, padding, axes, mode):
    at = _numbered(shape)
    for axis, (lo, hi) in zip(axes, padding, strict=True):
        widths = [(max(lo, 0), max(hi, 0)) if a == axis else (0, 0) for a in range(at.ndim)]
        if mode == "constant":
            at = np.pad(at, widths, constant_values=-1)
        at = np.take(at, np.arange(max(-lo, 0), at.shape[axis] - max(-hi, 0)), axis)
        if mode != "constant":
            at = np.pad(at, widths, mode)
    return at


def window_sources(shape, taps):
    """An axis of taps follows for each entry of `taps`."""
    at = _numbered(shape)
    for axis, windows in taps.items():
        at = np.pad(at, [(0, int(a == axis)) for a in range(at.ndim)], constant_values=-1)
        at = np.moveaxis(np.take(at, [t.every for t in windows], axis), axis + 1, -1)
    return at


def unpool_sources(indices, sizes):
    """`sizes` has the output's length for each pooled axis."""
    axes = sorted(sizes)
    lengths = [sizes[axis] for axis in axes]
    sources = np.full([sizes.get(axis, n) for axis, n in enumerate(indices.shape)], -1)
    for number, at in enumerate(np.ndindex(indices.shape)):
        if 0 <= indices[at] < math.prod(lengths):
            target = dict(zip(axes, np.unravel_index(indices[at], lengths), strict=True))
            sources[tuple(target.get(axis, i) for axis, i in enumerate(at))] = number
    return sources


def _bin_weights(start, stop, bins, length, ratio, aligned):
    """What each bin takes of each pixel along one axis, sample by sample."""
    step = (stop - start if aligned else max(stop - start, 1)) / bins
    count, weights = ratio if ratio > 0 else math.ceil(step), np.zeros((bins, length))
    for i, j in itertools.product(range(bins), range(count)):
        at = start + (i + (j + 0.5) / count) * step
        if -1 <= at <= length:
            at = min(max(at, 0), length - 1)
            weights[i, int(at)] += (1 - at % 1) / count
            weights[i, min(int(at) + 1, length - 1)] += at % 1 / count
    return weights


def roi_align(x, rows, bins, *, cotangent=1.0, spatial_scale=1, sampling_ratio=-1, aligned=False):
    """For channels last, and rows of (image, x1, y1, x2, y2)."""
    x, g = np.asarray(x).astype(float), _shaped(cotangent, (len(rows), *bins, x.shape[3]))
    result = Result(*(np.zeros(a.shape) for a in (g, x, g, x)))
    for number, (image, *corners) in enumerate(np.asarray(rows, float)):
        if not 0 <= image < len(x):
            continue
        image, (x1, y1, x2, y2) = int(image), np.multiply(corners, spatial_scale) - aligned / 2
        weights = [
            _bin_weights(*side, sampling_ratio, aligned)
            for side in [(y1, y2, bins[0], x.shape[1]), (x1, x2, bins[1], x.shape[2])]
        ]
        result.values[number] = np.einsum("ih,jw,hwc->ijc", *weights, x[image])
        result.gradient[image] += np.einsum("ih,jw,ijc->hwc", *weights, g[number])
        # A weight is a difference of coordinates, so its error does not shrink with it.
        touched = [w > 0 for w in weights]
        result.terms[number] = np.einsum("ih,jw,hwc->ijc", *touched, abs(x[image]))
        result.gradient_terms[image] += np.einsum("ih,jw,ijc->hwc", *touched, abs(g[number]))
    return result


def _cubic(d, a):
    d = abs(d)
    if d <= 1:
        return (a + 2) * d**3 - (a + 3) * d**2 + 1
    return a * d**3 - 5 * a * d**2 + 8 * a * d - 4 * a if d < 2 else 0


def resize_matrix(n, m, r, method, align_corners, antialias):
    """What each of `m` outputs takes of each of `n` elements, which are `1 / r` outputs apart."""
    matrix, is_linear = np.zeros((m, n)), "linear" in method
    if n == m and (is_linear or antialias):
        return np.eye(n)
    for i in range(m):
        at = (i + 0.5) * r - 0.5
        if "nearest" in method:
            start = np.float32(i + 0.5 * ("exact" in method))
            matrix[i, min(int(start * np.float32(r)), n - 1)] = 1
        elif antialias:
            away = (np.arange(n) - at) / max(r, 1)
            row = np.maximum(1 - abs(away), 0) if is_linear else [_cubic(d, -0.5) for d in away]
            matrix[i] = row / np.sum(row)
        else:
            at = i * (n - 1) / max(m - 1, 1) if align_corners else at
            for j in range(math.floor(at) - 1, math.floor(at) + 3):
                weight = max(1 - abs(j - at), 0) if is_linear else _cubic(j - at, -0.75)
                matrix[i, min(max(j, 0), n - 1)] += weight
    return matrix


def by_matrices(x, matrices, *, cotangent=1.0):
    """`matrices` has one for each axis that changes."""

    def applied(a, change):
        for axis, matrix in matrices.items():
            a = np.moveaxis(np.tensordot(change(matrix), a, (1, axis)), 0, axis)
        return a

    def reach(
        matrix,
    ):  # a weight is a difference of positions, so its error does not shrink with it
        return np.float64(matrix != 0)

    x = np.asarray(x).astype(float)
    values = applied(x, np.asarray)
    g = _shaped(cotangent, values.shape)
    gradient, gradient_terms = applied(g, np.transpose), applied(abs(g), lambda m: reach(m).T)
    return Result(values, gradient, applied(abs(x), reach), gradient_terms)
