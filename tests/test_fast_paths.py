"""Every fast path has a case that is seen to reach it, and is held to the reference there."""

# ruff: noqa: E501 (a path is easier to find on one line)

import functools
from unittest import mock

import catalogue
import generate
import jax
import numpy as np
import pytest
from compare import check_values_and_gradient, under_each_method

import jaxops
from jaxops._kernels.core import targets
from jaxops._kernels.groups import modes
from jaxops._kernels.methods import axes, bins, borders, patches, regions, selection
from jaxops._kernels.methods.segments import accumulators, doubles, scatters
from jaxops._kernels.methods.windows import (
    chunks,
    cpu,
    filters,
    plain,
    ranking,
    spreading,
    sweeps,
    tiles,
    tpu,
    xla,
)
from jaxops._kernels.reductions import table
from jaxops._kernels.statistics import moments, norms

SLIDING = {"strides": 1, "padding": "same"}
STEM = {"window": 3, "strides": 2, "padding": 1}
IDS = {"segment_ids": np.arange(2500) % 4 - 1, "num_segments": 3}
# One box needs many more tiles than the others.
BOXES = [
    [[1, 2, 4, 4], [0.5, -3, 28, 24], [7, 7, 9, 13]],
    [[3, 3, 5, 6], [0, 1, 2, 9], [2, 0, 14, 3]],
]
BOXES = {"boxes": np.float32(BOXES), "output_size": 2}
RAGGED = {"q": 0.3, "mask": np.random.default_rng(0).random((2, 21, 26)) < 0.8}

# The method, where the path is, the op, its input's shape and its options.
PATHS = {
    "built-in sum": ("cpu", xla.XlaWindows, "_reduce_window", "avg_pool", (1, 6400, 1), {"window": 64, "strides": 32}),
    "built-in max": ("cpu", xla.XlaWindows, "_reduce_window", "max_pool", (1, 6400, 1), {"window": 64, "strides": 40}),
    "padding once": ("cpu", cpu, "with_fill", "pool:logsumexp", (2, 5, 90, 2), {"window": (2, 23), "strides": (1, 2), "padding": "same"}),
    "weaving": ("cpu", spreading, "_woven", "max_pool", (2, 11, 12, 3), STEM),
    "repeating": ("cpu", spreading, "_repeated", "max_pool", (2, 8, 12, 3), {"window": 2}),
    "covering": ("cpu", spreading, "_covers", "avg_pool", (2, 11, 12, 8), STEM),
    "covering in order": ("cpu", targets.Target, "take_in_order", "avg_pool", (2, 11, 12, 8), {"window": 3, "strides": 1}),
    "matching": ("cpu", cpu.CpuWindows, "_by_matching", "min_pool", (2, 11, 12, 1), STEM),
    "CPU tiles": ("cpu", tiles.Tiles, "arg_extremes", "max_pool", (2, 14, 12, 8), {"window": (4, 3)}),
    "CPU tiles of products": ("cpu", tiles.Tiles, "split", "prod_pool", (2, 26, 24, 8), {"window": 12}),
    "tiles in two passes": ("cpu", moments.SecondMoment, "two_passes", "var_pool", (2, 26, 24, 8), {"window": 12}),
    "GPU tiles": ("gpu", tiles.Tiles, "fold", "avg_pool", (2, 14, 13, 2), {"window": (4, 3)}),
    "GPU windows": ("gpu", xla.XlaWindows, "_reduce_window", "avg_pool", (2, 30, 30, 2), {"window": 9, "strides": 4}),
    "TPU scatter": ("tpu", tpu, "_select_and_scatter", "max_pool", (2, 11, 12, 3), STEM),
    "slabs": ("cpu", axes, "_merge_slabs", "reduce_max", (3, 67, 9), {"axis": 1}),
    "built-in extremes": ("cpu", axes.CpuAxes, "_builtin_extremes", "reduce_min", (9, 16, 30), {"axis": 2}),
    "one winner's gather": ("cpu", axes.CpuAxes, "gather_winners", "reduce_var", (2, 21, 26, 2), {"axis": 2, "mask": RAGGED["mask"]}),
    "product slabs": ("cpu", axes, "_merge_slabs", "reduce_prod", (3, 250), {"axis": 1}),
    "rows of a max": ("cpu", axes.CpuAxes, "_by_rows", "reduce_max", (2, 3, 303), {"axis": 2, "mask": np.arange(303)[None, None] % 7 > 0}),
    "rows of a variance": ("cpu", axes.CpuAxes, "_by_rows", "reduce_var", (3, 1, 300), {"axis": (1, 2), "mask": np.array([1, 0, 1])[:, None, None]}),
    "rows of a product": ("cpu", axes.CpuAxes, "_by_rows", "reduce_prod", (2, 500), {"axis": 1}),
    "lanes of bins": ("cpu", bins, "split_axis", "adaptive_max_pool", (2, 101, 3), {"output_size": 2}),
    "GPU bins": ("gpu", bins, "bin_positions", "adaptive_avg_pool", (2, 11, 7, 3), {"output_size": 3}),
    "TPU bins": ("tpu", bins, "_by_slices", "adaptive_avg_pool", (2, 11, 3, 3), {"output_size": 7}),
    "accumulators": ("cpu", accumulators.Accumulators, "sums", "segment_mean", (2500, 2), IDS),
    "doubles": ("gpu", scatters.GpuSegments, "add_long_segments", "segment_mean", (2500, 2), IDS),
    "moments in doubles": ("gpu", doubles, "moments", "segment_var", (2500, 2), IDS),
    "logarithms": ("gpu", scatters, "merged_factors", "segment_prod", (2500, 2), IDS),
    "a norm in doubles": ("cpu", axes.CpuAxes, "_norm_in_doubles", "reduce:lp", (3, 67, 9), {"axis": 1}),
    "a product in doubles": ("cpu", cpu.CpuWindows, "_product_in_doubles", "prod_pool", (2, 11, 12, 3), STEM),
    "moments of single elements": ("cpu", moments.MomentsMonoid, "merge_elements", "std_pool", (2, 21, 26, 1), {**STEM, "mask": RAGGED["mask"]}),
    "a mode by pairs": ("cpu", modes, "_by_pairs", "pool:mode", (2, 21, 26, 1), {"window": (2, 7), **SLIDING, "mask": RAGGED["mask"]}),
    "a mode as a winner": ("cpu", plain.Windows, "one_by_one", "pool:mode", (2, 21, 26, 1), {"window": (2, 3), **SLIDING, "mask": RAGGED["mask"]}),
    "a term for each tap": ("cpu", plain.Windows, "fold_each_tap", "pool:logsumexp", (2, 11, 12, 3), {"window": 2, "padding": 1}),
    "quantiles in turns": ("gpu", table, "cell_in_turns", "pool:quantile", (2, 21, 26, 1), {"window": 3, **SLIDING, **RAGGED, "q": list(np.arange(19) / 32)}),
    "network": ("cpu", ranking, "_ranked", "pool:quantile", (2, 21, 26, 1), {"window": 4, **SLIDING, **RAGGED}),
    "bisection": ("cpu", ranking.Bisection, "scatter", "pool:quantile", (2, 21, 26, 1), {"window": (3, 19), **SLIDING, **RAGGED}),
    "sorting in turns": ("gpu", chunks.Chunks, "_plans", "pool:quantile", (2, 21, 26, 2), {"window": (5, 23), "strides": (1, 2), "padding": "same", **RAGGED}),
    "sorting few windows": ("cpu", chunks.Chunks, "_plans", "median_pool", (1, 90, 1), {"window": 60, "strides": 1}),
    "sorting blocks": ("cpu", chunks.Chunks, "spread", "median_pool", (70, 900, 1), {"window": 300}),
    "ranks by pairs": ("cpu", selection.ByPairs, "located", "reduce:quantile", (2, 21, 26), {"axis": 0, **RAGGED}),
    "ranks by pairs over two axes": ("gpu", selection.ByPairs, "located", "reduce:median", (3, 21, 5), {"axis": (0, 2)}),
    "a tiny sum": ("cpu", axes.Axes, "one_by_one", "reduce_mean", (2, 21, 26), {"axis": 0, "mask": RAGGED["mask"]}),
    "a wide sum": ("cpu", axes, "_merge_slabs", "reduce_sum", (19, 16400), {"axis": 0}),
    "a short axis merged": ("cpu", moments.MomentsMonoid, "merge", "reduce_std", (40, 11, 2), {"axis": 1}),
    "a short axis with any exponent": ("cpu", norms.PowerSum, "merge", "reduce:gem", (40, 11), {"axis": 1, "p": 2.5, "eps": 0.125}),
    "counting": ("cpu", selection.Counting, "located", "reduce:quantile", (2, 21, 26), {"axis": 1, **RAGGED}),
    "taps in turns": ("cpu", sweeps.Sweep, "_in_turns", "max_pool", (2, 21, 26, 1), {"window": 15, "footprint": np.tri(15, k=3, dtype=int), **SLIDING}),
    "taps far apart": ("cpu", filters.SparseFilters, "add_back", "avg_pool", (2, 500, 2), {"window": 64, "strides": 16, "padding": "same", "tap_weights": np.float32(np.arange(64) % 5)}),
    "a footprint far apart": ("gpu", filters.SparseFilters, "_merged", "max_pool", (2, 31, 26, 1), {"window": 11, "strides": 3, "padding": 2, "footprint": np.tri(11, k=3, dtype=int)}),
    "GPU patches": ("gpu", patches, "_in_rows", "sliding_windows", (2, 11, 12, 3), STEM | {"dilation": (2, 1)}),
    "many covers": ("cpu", patches, "split_axis", "sliding_windows", (1, 70, 2), {"window": 20, "strides": 1}),
    "few windows": ("cpu", patches, "_past_the_last", "sliding_windows", (1, 70, 2), {"window": 20, "strides": 2, "dilation": 3}),
    "borders at once": ("cpu", borders.CpuBorders, "_one_pass", "pad", (2, 5, 6, 3), {"padding": 2, "mode": "reflect"}),
    "wide borders": ("cpu", borders.Borders, "_wound_up", "pad", (2, 3, 2), {"padding": 9, "mode": "symmetric"}),
    "boxes one by one": ("cpu", regions, "_one_by_one", "roi_align", (2, 25, 30, 2), BOXES),
    "one large box": ("gpu", regions.GpuRegions, "_unevenly", "roi_align", (2, 25, 30, 2), BOXES),
}  # fmt: skip


@pytest.mark.parametrize("path", PATHS)
def test_a_fast_path(path):
    method, owner, attribute, name, shape, options = PATHS[path]
    rng = generate.generator(path)
    x = generate.data(rng, shape)
    x = np.where(x == 0, np.float32(-1), np.sign(x) * 1.01**x) if "prod" in name else x
    jax.clear_caches()
    with mock.patch.object(
        owner, attribute, autospec=True, side_effect=getattr(owner, attribute)
    ) as spy:
        check_values_and_gradient(
            functools.partial(catalogue.function(name), **options),
            x,
            lambda g: catalogue.expect(name, x, cotangent=g, **options),
            rng,
            [method],
        )
    assert spy.called


@pytest.mark.parametrize(
    ("length", "count"),
    [(199_999, 100_000), (2**31 - 1, 70_001), (90_001, 131_072), (250_000, 150_000)],
)
def test_bin_edges_by_long_multiplication(length, count):
    assert count * (length % count) > 2**31
    i = np.arange(count)
    starts, stops = jax.jit(lambda: bins.bin_edges(length, count))()
    np.testing.assert_array_equal(starts, i * length // count)
    np.testing.assert_array_equal(stops, -(-(i + 1) * length // count))


def test_integers_overlap_under_every_method():
    overlap = functools.partial(jaxops.overlap_add, shape=(4,), strides=1)
    for y in under_each_method(overlap, np.int32([[1, 2], [4, 8], [16, 32]])):
        assert y.tolist() == [1, 6, 24, 32]


@pytest.mark.parametrize("size", [127, 128, 129, 255])
def test_the_last_tap_of_a_quantile_is_numbered_on_both_sides_of_a_byte(size):
    x = np.arange(size + 70, dtype="float32")
    largest = jax.grad(lambda x: jaxops.pool(x, "quantile", size, q=1, strides=1).sum())
    for gradient in under_each_method(largest, x):
        np.testing.assert_array_equal(gradient, x >= size - 1)


def test_the_indices_of_large_tiles():
    x, options = generate.normal(2, 14, 11, 3), {"window": (4, 3)}
    pool = functools.partial(jaxops.max_pool, **options, return_indices=True)
    for _, indices in under_each_method(pool, x):
        np.testing.assert_array_equal(indices, catalogue.expect("max_pool", x, **options).indices)
