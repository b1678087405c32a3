"""Each op beside its twin, with the input that both are given."""

import dataclasses
import functools
from collections.abc import Callable, Iterator
from typing import Any

import jax
import numpy as np
from jax import Array, lax

import jaxops
from benchmarks import twins
from benchmarks.twins import OVER_AXES, PAIRED

Shape = tuple[int, ...]
# These guard against overflow, cancellation or the loss of a small part, which their twins do not.
GUARDED = ("var", "std", "cov", "corr", "lp", "gem", "prod", "logsumexp")
SORTING = ("median", "quantile", "mode")
IMAGES, SEQUENCES, SERIES, NODES = (8, 48, 48, 192), (64, 240, 256), (8, 30000, 16), (60000, 64)


@dataclasses.dataclass(frozen=True)
class Pair:
    name: str
    function: str  # the public name that it measures
    shape: Shape
    ours: Callable[..., Array]
    twin: Callable[..., Array]
    others: Callable[[Shape], list[Any]] = lambda _: []  # the arrays after the first
    guarded: bool = False

    @property
    def limit(self) -> float:
        """The most that the op should cost, as a multiple of its twin."""
        return 2.25 if self.guarded else 1.25

    def inputs(self) -> list[Any]:
        # Near 1, so that products neither vanish nor overflow, and spread so that few are equal.
        x = np.exp(0.2 * np.random.default_rng(0).standard_normal(self.shape, np.float32))
        return [x, *self.others(self.shape)]


def _options(reduction: str) -> dict[str, Any]:
    return {"q": twins.Q} if reduction == "quantile" else {}


def _axes(label: str, reduction: str, shape: Shape, axis: Any) -> Pair:
    return Pair(
        f"{reduction}_{label}",
        "reduce",
        shape,
        lambda x: jaxops.reduce(x, reduction, axis, **_options(reduction)),
        lambda x: OVER_AXES[reduction](x, axis),
        guarded=reduction in GUARDED,
    )


def _global(reduction: str) -> Pair:
    return dataclasses.replace(
        _axes("global", reduction, (32, 14, 14, 512), (1, 2)),
        function="global_pool",
        ours=lambda x: jaxops.global_pool(x, reduction, **_options(reduction)),
    )


def _windows(reduction: str, shape: Shape, size: int, stride: int) -> Pair:
    def twin(x: Array) -> Array:
        if size == stride:
            return twins.over_tiles(x, reduction, size)
        return twins.over_windows(x, reduction, size, stride)

    return Pair(
        f"{reduction}_tiles{size}" if size == stride else f"{reduction}_window{size}s{stride}",
        "pool",
        shape,
        lambda x: jaxops.pool(x, reduction, size, strides=stride, **_options(reduction)),
        twin,
        guarded=reduction in GUARDED or (size > twins.LONG and reduction in ("sum", "mean")),
    )


def _bins(reduction: str, count: int) -> Pair:
    size, uneven = divmod(IMAGES[1], count)
    twin: Any = twins.over_bins if uneven else twins.over_tiles
    return Pair(
        f"{reduction}_{'uneven' if uneven else 'even'}_bins",
        "adaptive_pool",
        IMAGES,
        lambda x: jaxops.adaptive_pool(x, reduction, count),
        lambda x: twin(x, reduction, count if uneven else size),
    )


def _segments(reduction: str, *, few: bool = False) -> Pair:
    def count(length: int) -> int:
        return 8 if few else length // 12

    def ours(x: Array, ids: Array) -> Array:
        if reduction == "softmax":
            return jaxops.segment_softmax(x, ids, count(len(ids)))
        return jaxops.segment_reduce(x, reduction, ids, count(len(ids)), **_options(reduction))

    def ids(shape: Shape) -> list[Any]:
        return [np.random.default_rng(1).permutation(shape[0]).astype(np.int32) % count(shape[0])]

    return Pair(
        f"{reduction}_{'few_' * few}segments",
        "segment_softmax" if reduction == "softmax" else "segment_reduce",
        (NODES[0], 4) if reduction in SORTING else NODES,
        ours,
        lambda x, ids: twins.over_segments(x, ids, reduction, count(len(ids))),
        ids,
        guarded=few or reduction in GUARDED,
    )


def _lengths(shape: Shape) -> list[Any]:
    return [np.arange(shape[1]) < np.random.default_rng(1).integers(2, shape[1], (shape[0], 1))]


def _weights(shape: Shape) -> list[Any]:
    return [np.random.default_rng(1).random(shape[:2], np.float32)]


def _boxes(shape: Shape) -> list[Any]:
    corner, size = np.random.default_rng(1).uniform(2, 22, (2, shape[0], 16, 2))
    return [np.concatenate([corner, corner + size], -1, dtype=np.float32)]


def _unpooled(x: Array) -> Array:
    return jaxops.max_unpool(*jaxops.max_pool(x, 2, return_indices=True), x.shape[1:3])


def _with_second_series(pair: Pair) -> Pair:
    """A pair whose functions take two series as their `x`, with the second as its last input."""

    def of_two(function: Callable[..., Array]) -> Callable[..., Array]:
        return lambda x, *rest: function((x, rest[-1].astype(x.dtype)), *rest[:-1])

    def others(shape: Shape) -> list[Any]:
        return [*pair.others(shape), np.random.default_rng(3).standard_normal(shape, np.float32)]

    return dataclasses.replace(pair, ours=of_two(pair.ours), twin=of_two(pair.twin), others=others)


def _cells() -> Iterator[Pair]:
    for reduction in OVER_AXES:
        sorts = reduction in SORTING  # which is slow enough on a smaller input
        sequences, images = ((4, *s[1:]) if sorts else s for s in (SEQUENCES, IMAGES))
        images = (1, *images[1:]) if sorts else images
        each = [
            _axes("last", reduction, sequences, 2),
            _axes("middle", reduction, sequences, 1),
            _windows(reduction, images, 2, 2),
            _windows(reduction, images, 3, 2),
            _segments(reduction),
        ]
        yield from map(_with_second_series, each) if reduction in PAIRED else each
    for reduction in ("mean", "max", "var"):
        yield _axes("first", reduction, (15360, 256), 0)
        yield _windows(reduction, IMAGES, 12, 12)
        yield _windows(reduction, IMAGES, 3, 1)
        yield _windows(reduction, SERIES, 30, 1)
        yield _segments(reduction, few=True)
    for reduction in ("mean", "max"):
        yield from (_global(reduction), _bins(reduction, 6), _bins(reduction, 7))
    yield from (_global("gem"), _segments("softmax"), _windows("mean", SERIES, 1500, 1))
    yield _windows("median", (1, 96, 96, 3), 9, 1)


def _options_of_cells() -> Iterator[Pair]:
    yield Pair(
        "mean_masked",
        "reduce",
        SEQUENCES,
        lambda x, mask: jaxops.reduce_mean(x, 1, mask=mask),
        twins.weighted_mean,
        _lengths,
    )
    yield Pair(
        "mean_weighted",
        "reduce",
        SEQUENCES,
        lambda x, weights: jaxops.reduce_mean(x, 1, weights=weights),
        twins.weighted_mean,
        _weights,
    )
    yield Pair(
        "std_weighted",
        "reduce",
        SEQUENCES,
        lambda x, weights: jaxops.reduce_std(x, 1, weights=weights),
        twins.weighted_std,
        _weights,
        guarded=True,
    )
    yield dataclasses.replace(
        _global("gem"),
        name="gem_fractional_p",
        ours=lambda x: jaxops.gem_pool(x, p=2.7),
        twin=lambda x: OVER_AXES["gem"](x, (1, 2), 2.7),
    )
    yield dataclasses.replace(
        _global("gem"),
        name="gem_traced_p",
        ours=lambda x, p: jaxops.gem_pool(x, p=p),
        twin=lambda x, p: OVER_AXES["gem"](x, (1, 2), p),
        others=lambda _: [np.float32(2.7)],
    )


def _series(label: str, shape: Shape, axis: int) -> Iterator[Pair]:
    def of(name: str, function: str, twin: Any, *arguments: Any, **options: Any) -> Pair:
        def ours(x: Array) -> Array:
            return getattr(jaxops, function)(x, *arguments, axis, **options)

        return Pair(f"{name}_{label}", function, shape, ours, twin)

    def running(op: Any, x: Array) -> Array:
        return lax.associative_scan(op, x.astype(np.float32), axis=axis).astype(x.dtype)

    yield of("cumsum", "cumulative", functools.partial(running, lax.add), "sum")
    yield of("cummax", "cumulative", functools.partial(running, lax.max), "max")
    yield Pair(
        f"returns_{label}",
        "cumulative",
        shape,
        lambda x, done: jaxops.cumulative(x, "sum", axis, decay=0.99, resets=done, reverse=True),
        functools.partial(twins.returns, decay=0.99, axis=axis),
        lambda shape: [np.random.default_rng(1).random(shape, np.float32) < 0.01],
    )


def _running() -> Iterator[Pair]:
    yield from _series("long", (1_000_000,), 0)
    yield from _series("panel", (4000, 256), 0)
    for reduction in ("mean", "std"):
        yield Pair(
            f"ewm_{reduction}",
            "ewm",
            (4000, 256),
            functools.partial(jaxops.ewm, reduction=reduction, axis=0, halflife=20),
            functools.partial(twins.exponential, reduction=reduction, halflife=20, axis=0),
            guarded=reduction in GUARDED,
        )
    yield Pair(
        "rolling_mean",
        "rolling",
        SERIES,
        lambda x: jaxops.rolling(x, "mean", 30, 1, min_count=1),
        functools.partial(twins.rolling_mean, size=30),
    )


def _layouts() -> Iterator[Pair]:
    def of(name: str, function: str, twin: Any, *arguments: Any, **options: Any) -> Pair:
        def ours(x: Array) -> Array:
            return getattr(jaxops, function)(x, *arguments, **options)

        return Pair(name, function, IMAGES, ours, twin)

    for mode in ("constant", "wrap", "reflect"):
        yield of(f"pad_{mode}", "pad", lambda x, m=mode: twins.pad(x, 3, 3, m), 3, mode=mode)
    yield of("pad_to_multiple", "pad_to_multiple", lambda x: twins.pad(x, 0, 2, "constant"), 10)
    yield of("pad_to_size", "pad_to_size", lambda x: twins.pad(x, 0, 4, "constant"), 52)
    yield of("cut_tiles", "sliding_windows", lambda x: twins.cut_tiles(x, 4), 4)
    cut = of("cut_windows", "sliding_windows", lambda x: twins.cut_windows(x, 3, 1), 3, strides=1)
    yield dataclasses.replace(cut, shape=(8, 48, 48, 32))
    yield Pair(
        "overlap_add",
        "overlap_add",
        (8, 46, 46, 24, 3, 3),
        lambda windows: jaxops.overlap_add(windows, (None, 48, 48, 24), strides=1),
        functools.partial(twins.overlap_add, stride=1),
    )
    yield Pair("unpool", "max_unpool", IMAGES, _unpooled, twins.pool_and_unpool)
    yield Pair(
        "roi_align",
        "roi_align",
        IMAGES,
        lambda x, boxes: jaxops.roi_align(x, boxes, 7, sampling_ratio=2),
        functools.partial(twins.roi_align, bins=7),
        _boxes,
    )


def _filters() -> Iterator[Pair]:
    def of(name: str, reduction: str, size: int, twin: Any, **options: Any) -> Pair:
        ours = functools.partial(
            jaxops.pool, reduction=reduction, window=size, strides=1, **options
        )
        return Pair(name, "pool", (2, 96, 96, 32), ours, twin)

    for reduction, radius in (("max", 2), ("max", 5), ("mean", 3), ("median", 2)):
        disk = twins.disk(radius)
        twin = functools.partial(twins.over_footprint, reduction=reduction, footprint=disk)
        yield of(f"{reduction}_disk{radius}", reduction, len(disk), twin, footprint=disk)
    bell, square = twins.bell(13), np.outer(twins.bell(5), twins.bell(5))
    twice = lambda x: twins.depthwise(twins.depthwise(x, bell[:, None]), bell[None])  # noqa: E731
    # In half precision it keeps the sums between the axes in float32, where its twin rounds them.
    yield dataclasses.replace(of("mean_bell13", "mean", 13, twice, tap_weights=bell), guarded=True)
    yield dataclasses.replace(
        of("sum_taps5", "sum", 5, lambda x: twins.depthwise(x, square)),
        ours=lambda x: jaxops.sum_pool(x, 5, strides=1, tap_weights=square.astype(x.dtype)),
    )
    reflected = lambda x: twins.over_windows(twins.pad(x, 1, 1, "reflect"), "max", 3, 1)  # noqa: E731
    yield of("max_reflected", "max", 3, reflected, padding=1, padding_mode="reflect")


def _resize(name: str, size: int, method: Any, **options: Any) -> Pair:
    def twin(x: Array) -> Array:
        return jax.image.resize(x, (len(x), size, size, x.shape[-1]), method.removesuffix("-exact"))

    ours = functools.partial(jaxops.resize, size=size, method=method, **options)
    return Pair(f"resize_{name}", "resize", (8, 48, 48, 48), ours, twin)


_RESIZES = [
    _resize("linear_up", 96, "linear"),
    _resize("nearest_up", 96, "nearest-exact"),
    _resize("cubic_down", 20, "cubic", antialias=True),
]
_FAMILIES = _cells(), _options_of_cells(), _running(), _layouts(), _filters(), _RESIZES
PAIRS = {pair.name: pair for family in _FAMILIES for pair in family}

# A spread of everyday ops. The headline figures are geometric means over these.
EVERYDAY = """
    gem_global var_last std_middle var_window3s1 var_window30s1 mean_window1500s1 mean_tiles12
    median_window9s1 unpool mean_even_bins max_even_bins cut_tiles cut_windows prod_middle
    softmax_segments var_segments max_global max_last mean_global mean_masked max_tiles2
    max_window3s2 lp_tiles2 pad_wrap mean_segments max_segments
""".split()  # noqa: SIM905
