"""Twins: the few lines of plain JAX that a good user would write in place of each op."""

import functools
import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

Q, EPS = 0.9, 1e-6
# Past this width, a user sums a moving window as a difference of running totals.
LONG = 100
PAIRED = ("cov", "corr")


def _ranks_in_runs(is_new: Array) -> Array:
    """Along the first axis, how many elements of its own run come before each."""
    at = jnp.arange(len(is_new)).reshape(-1, *[1] * (is_new.ndim - 1))
    return at - lax.cummax(jnp.where(is_new, at, 0))


def mode(x: Array, axis: Any) -> Array:
    axes = np.atleast_1d(axis).tolist()
    ranked = jnp.sort(lax.collapse(jnp.moveaxis(x, axes, range(len(axes))), 0, len(axes)), 0)
    ranks = _ranks_in_runs(ranked != jnp.roll(ranked, 1, 0))
    return jnp.take_along_axis(ranked, ranks.argmax(0, keepdims=True), 0)[0]


def _end(index: int, x: Array, axis: Any) -> Array:
    return x[
        tuple(index if a in np.atleast_1d(axis) % x.ndim else slice(None) for a in range(x.ndim))
    ]


def _of_pair(reduction: str, mean_product: Callable[[Array, Array], Array], pair: Any) -> Array:
    """A covariance or a correlation, given the mean product of the deviations of two arrays."""
    a, b = pair
    if reduction == "cov":
        return mean_product(a, b)
    return mean_product(a, b) / jnp.sqrt(mean_product(a, a) * mean_product(b, b))


def _pair_over_axes(reduction: str, pair: Any, axis: Any) -> Array:
    deviations = [x - x.mean(axis, keepdims=True) for x in pair]
    return _of_pair(reduction, lambda a, b: (a * b).mean(axis), deviations)


OVER_AXES: dict[str, Callable[..., Array]] = {
    "sum": jnp.sum,
    "mean": jnp.mean,
    "max": jnp.max,
    "min": jnp.min,
    "prod": jnp.prod,
    "var": jnp.var,
    "std": jnp.std,
    "cov": functools.partial(_pair_over_axes, "cov"),
    "corr": functools.partial(_pair_over_axes, "corr"),
    "lp": lambda x, axis: jnp.sqrt((x * x).sum(axis)),
    "gem": lambda x, axis, p=3: (jnp.maximum(x, EPS) ** p).mean(axis) ** (1 / p),
    "logsumexp": jax.nn.logsumexp,
    "median": jnp.median,
    "quantile": lambda x, axis: jnp.quantile(x, Q, axis),
    "first": functools.partial(_end, 0),
    "last": functools.partial(_end, -1),
    "mode": mode,
}


def tiled(x: Array, size: int) -> tuple[Array, tuple[int, ...]]:
    """Channels-last `x` with an axis for the elements of each tile, and those axes."""
    lengths = [n for length in x.shape[1:-1] for n in (length // size, size)]
    return x.reshape(len(x), *lengths, -1), tuple(range(2, len(lengths) + 1, 2))


def over_tiles(x: Any, reduction: str, size: int) -> Array:
    if reduction in PAIRED:
        (a, axes), (b, _) = (tiled(one, size) for one in x)
        return OVER_AXES[reduction]((a, b), axes)
    return OVER_AXES[reduction](*tiled(x, size))


def stacked_windows(x: Array, size: int, stride: int) -> Array:
    """Every window of a channels-last array, with its taps on a last axis."""
    spans = [(length - size) // stride * stride + 1 for length in x.shape[1:-1]]
    taps = [
        x[:, *(slice(at, at + span, stride) for at, span in zip(tap, spans, strict=True))]
        for tap in np.ndindex((size,) * len(spans))
    ]
    return jnp.stack(taps, -1)


def over_windows(x: Any, reduction: str, size: int, stride: int) -> Array:
    rank = jax.tree.leaves(x)[0].ndim - 2
    geometry = (1, *[size] * rank, 1), (1, *[stride] * rank, 1), "VALID"

    def total(x: Array) -> Array:
        if size <= LONG:
            return lax.reduce_window(x, 0.0, lax.add, *geometry)
        running = jnp.pad(x.cumsum(1, dtype=jnp.float32), [(0, 0), (1, 0), (0, 0)])
        return (running[:, size:] - running[:, :-size])[:, ::stride].astype(x.dtype)

    def mean(x: Array) -> Array:
        return total(x) / size**rank

    def variance() -> Array:
        return mean(x * x) - mean(x) ** 2

    def logsumexp() -> Array:
        peak = lax.stop_gradient(x.max(range(1, x.ndim - 1), keepdims=True))
        return peak + jnp.log(total(jnp.exp(x - peak)))

    forms = {
        "sum": lambda: total(x),
        "mean": lambda: mean(x),
        "max": lambda: lax.reduce_window(x, -math.inf, lax.max, *geometry),
        "min": lambda: lax.reduce_window(x, math.inf, lax.min, *geometry),
        "var": variance,
        "std": lambda: jnp.sqrt(variance()),
        "lp": lambda: jnp.sqrt(total(x * x)),
        "gem": lambda: mean(jnp.maximum(x, EPS) ** 3) ** (1 / 3),
        "logsumexp": logsumexp,
    }
    if reduction in forms:
        return forms[reduction]()
    if reduction in PAIRED:
        return _of_pair(reduction, lambda a, b: mean(a * b) - mean(a) * mean(b), x)
    return OVER_AXES[reduction](stacked_windows(x, size, stride), -1)


def over_bins(x: Array, reduction: str, count: int) -> Array:
    """Uneven bins, one axis after another, which is right for a mean or a max."""
    for axis in range(1, x.ndim - 1):
        n = x.shape[axis]
        edges = [(i * n // count, -(-(i + 1) * n // count)) for i in range(count)]
        bins = [lax.slice_in_dim(x, start, stop, axis=axis) for start, stop in edges]
        x = jnp.stack([OVER_AXES[reduction](part, axis) for part in bins], axis)
    return x


def over_segments(x: Any, ids: Array, reduction: str, count: int) -> Array:
    total = functools.partial(jax.ops.segment_sum, segment_ids=ids, num_segments=count)
    sizes = total(jnp.ones_like(jax.tree.leaves(x)[0][:, :1]))

    def mean(x: Array) -> Array:
        return total(x) / jnp.maximum(sizes, 1)

    def variance() -> Array:
        return mean((x - mean(x)[ids]) ** 2)

    if reduction in PAIRED:
        return _of_pair(reduction, lambda a, b: mean(a * b), [a - mean(a)[ids] for a in x])

    def peak() -> Array:
        return jax.ops.segment_max(lax.stop_gradient(x), ids, count)

    def softmax() -> Array:
        weights = jnp.exp(x - peak()[ids])
        return weights / total(weights)[ids]

    def quantile(q: float) -> Array:
        ranked = lax.sort((jnp.broadcast_to(ids[:, None], x.shape), x), 0, num_keys=2)[1]
        rank = q * (sizes[:, 0] - 1)
        at = (sizes.cumsum() - sizes[:, 0] + jnp.floor(rank)).astype(int)
        return ranked[at] + (rank % 1)[:, None] * (ranked[at + 1] - ranked[at])

    def commonest() -> Array:
        own, ranked = lax.sort((jnp.broadcast_to(ids[:, None], x.shape), x), 0, num_keys=2)
        ranks = _ranks_in_runs((ranked != jnp.roll(ranked, 1, 0)) | (own != jnp.roll(own, 1, 0)))
        is_longest = ranks == jax.ops.segment_max(ranks, own[:, 0], count)[own[:, 0]]
        return jax.ops.segment_min(jnp.where(is_longest, ranked, math.inf), own[:, 0], count)

    forms = {
        "sum": lambda: total(x),
        "mean": lambda: mean(x),
        "max": lambda: jax.ops.segment_max(x, ids, count),
        "min": lambda: jax.ops.segment_min(x, ids, count),
        # JAX cannot differentiate `jax.ops.segment_prod`.
        "prod": lambda: jnp.exp(total(jnp.log(x))),
        "var": variance,
        "std": lambda: jnp.sqrt(variance()),
        "lp": lambda: jnp.sqrt(total(x * x)),
        "gem": lambda: mean(jnp.maximum(x, EPS) ** 3) ** (1 / 3),
        "logsumexp": lambda: peak() + jnp.log(total(jnp.exp(x - peak()[ids]))),
        "median": lambda: quantile(0.5),
        "quantile": lambda: quantile(Q),
        "first": lambda: x[jax.ops.segment_min(jnp.arange(len(x)), ids, count)],
        "last": lambda: x[jax.ops.segment_max(jnp.arange(len(x)), ids, count)],
        "mode": commonest,
        "softmax": softmax,
    }
    return forms[reduction]()


def decayed_sums(terms: list[Array], decay: Array, axis: int, reverse: bool = False) -> list[Array]:
    """`y[i] = decay[i] * y[i - 1] + term[i]` for each term, as a GPU would want it."""

    def join(earlier: list[Array], later: list[Array]) -> list[Array]:
        sums = (later[0] * a + b for a, b in zip(earlier[1:], later[1:], strict=True))
        return [earlier[0] * later[0], *sums]

    arrays = jnp.broadcast_arrays(decay, *(term.astype(jnp.float32) for term in terms))
    return lax.associative_scan(join, arrays, reverse, axis)[1:]


def returns(rewards: Array, done: Array, decay: float, axis: int) -> Array:
    factors = jnp.where(done, 0, jnp.float32(decay))
    return decayed_sums([rewards], factors, axis, reverse=True)[0].astype(rewards.dtype)


def exponential(x: Array, reduction: str, halflife: float, axis: int) -> Array:
    """A mean or a std with gaps. The std is a difference of mean squares."""
    kept, decay = x == x, jnp.float32(0.5 ** (1 / halflife))
    values = jnp.where(kept, x, 0)
    terms = [kept, values, values * values][: 2 + (reduction == "std")]
    weight, total, *squares = decayed_sums(terms, decay, axis)
    mean = total / weight
    y = jnp.sqrt(jnp.maximum(squares[0] / weight - mean**2, 1e-12)) if squares else mean
    return y.astype(x.dtype)


def rolling_mean(x: Array, size: int) -> Array:
    """Along axis 1, with gaps."""

    def total(a: Array) -> Array:
        return over_windows(jnp.pad(a, [(0, 0), (size - 1, 0), (0, 0)]), "sum", size, 1)

    return total(jnp.where(x == x, x, 0)) / total((x == x).astype(x.dtype))


def weighted_mean(x: Array, weights: Array) -> Array:
    weights = weights[..., None].astype(x.dtype)
    return (x * weights).sum(1) / weights.sum(1)


def weighted_std(x: Array, weights: Array) -> Array:
    return jnp.sqrt(weighted_mean((x - weighted_mean(x, weights)[:, None]) ** 2, weights))


def pool_and_unpool(x: Array) -> Array:
    """A 2x2 max pool with its indices, and a scatter of the maxima to those."""
    batch, height, width, channels = x.shape
    tiles = stacked_windows(x, 2, 2)
    tap = tiles.argmax(-1)
    rows, columns = jnp.ogrid[0:height:2, 0:width:2]
    at = (rows[..., None] + tap // 2) * width + columns[..., None] + tap % 2
    at, values = (a.reshape(batch, -1, channels) for a in (at, tiles.max(-1)))
    blank = jnp.zeros((batch, height * width, channels), x.dtype)
    return jnp.put_along_axis(blank, at, values, 1, inplace=False).reshape(x.shape)


def cut_tiles(x: Array, size: int) -> Array:
    return tiled(x, size)[0].transpose(0, 1, 3, 5, 2, 4)


def cut_windows(x: Array, size: int, stride: int) -> Array:
    windows = stacked_windows(x, size, stride)
    return windows.reshape(*windows.shape[:-1], size, size)


def overlap_add(windows: Array, stride: int) -> Array:
    size, length = windows.shape[-1], (windows.shape[1] - 1) * stride + windows.shape[-1]
    image = jnp.zeros((len(windows), length, length, windows.shape[3]), windows.dtype)
    return jax.vjp(lambda x: cut_windows(x, size, stride), image)[1](windows)[0]


def roi_align(x: Array, boxes: Array, bins: int) -> Array:
    """Two bilinear samples along each side of a bin, for boxes inside their image."""

    def one(image: Array, box: Array) -> Array:
        def side(start: Array, stop: Array) -> list[tuple[Array, Array]]:
            at = start + (jnp.arange(2 * bins) + 0.5) * (stop - start) / (2 * bins)
            return [(at.astype(int), 1 - at % 1), (at.astype(int) + 1, at % 1)]

        samples: Any = sum(
            image[row[:, None], column] * jnp.outer(down, across)[..., None].astype(x.dtype)
            for row, down in side(box[1], box[3])
            for column, across in side(box[0], box[2])
        )
        return samples.reshape(bins, 2, bins, 2, -1).mean((1, 3))

    return jax.vmap(jax.vmap(one, (None, 0)))(x, boxes)


def pad(x: Array, lo: int, hi: int, mode: str) -> Array:
    return jnp.pad(x, [(0, 0), (lo, hi), (lo, hi), (0, 0)], mode)


def disk(radius: int) -> np.ndarray:
    down, across = np.ogrid[-radius : radius + 1, -radius : radius + 1]
    return down**2 + across**2 <= radius**2


def bell(size: int) -> np.ndarray:
    weights = np.exp(-0.5 * np.linspace(-4, 4, size, dtype=np.float32) ** 2)
    return weights / weights.sum()


def over_footprint(x: Array, reduction: str, footprint: np.ndarray) -> Array:
    height, width = (n - len(footprint) + 1 for n in x.shape[1:3])
    taps = [x[:, i : i + height, j : j + width] for i, j in np.argwhere(footprint)]
    return OVER_AXES[reduction](jnp.stack(taps), 0)


def depthwise(x: Array, weights: np.ndarray) -> Array:
    kernel = jnp.broadcast_to(weights[..., None, None], (*weights.shape, 1, x.shape[-1]))
    layout, channels = ("NHWC", "HWIO", "NHWC"), x.shape[-1]
    return lax.conv_general_dilated(
        x, kernel.astype(x.dtype), (1, 1), "VALID", None, None, layout, channels
    )
