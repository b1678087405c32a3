"""Trials for the branches of the kernels that random calls seldom take."""

# ruff: noqa: E501 (a trial is easier to find on one line)

import jax
import numpy as np
import pytest
from hunt.checking import check
from hunt.trial import Random, Trial

import jaxops

SAME = {"strides": [1], "padding": "same", "axes": (1,)}
GAPPED = {"window": [4], "footprint": [1, 0, 1, 1], **SAME}
TAPS = {"window": [3], "tap_weights": [1, 2, 0.5], **SAME}
SERIES, IMAGES = (2, 9, 2), (1, 14, 12, 2)
MASK, WEIGHTS = Random("mask", SERIES, 0.7), Random("weights", SERIES)
OPEN = {"program": "export", "symbolic": (1,), "derivative": "reverse"}

TRIALS = {
    "a footprint on counted padding": Trial("avg_pool", SERIES, GAPPED | {"count_include_pad": True, "mask": MASK}, derivative="reverse"),
    "indices under a footprint": Trial("max_pool", SERIES, GAPPED | {"return_indices": True}),
    "weights of taps and of elements": Trial("avg_pool", SERIES, TAPS | {"weights": WEIGHTS}, derivative="reverse"),
    "a variance of bytes": Trial("reduce_var", SERIES, {"axis": (1,)}, dtype="int8"),
    "tangents of large tiles": Trial("max_pool", IMAGES, {"window": [4, 3], "axes": (1, 2)}, derivative="forward"),
    "tangents of transposed bisection": Trial("median_pool", (2, 40, 30, 1), {"window": [8, 8], "strides": [2, 2], "axes": (1, 2)}, derivative="forward"),
    "tangents of sorted chunks": Trial("median_pool", (1, 90, 1), {"window": [60], "strides": [1], "axes": (1,)}, derivative="forward", method="gpu"),
    "a mapped max on TPU": Trial("max_pool", SERIES, {"window": [3], **SAME}, derivative="reverse", method="tpu", mapped=("x",)),
    "many bins on TPU": Trial("adaptive_max_pool", (1, 50, 1), {"output_size": [37], "axes": (1,)}, method="tpu"),
    "no tap inside": Trial("sum_pool", (1, 1, 1), {"window": [2], "dilation": [2], "padding": [(1, 1)], "axes": (1,)}),
    "a portable quantile": Trial("reduce:median", SERIES, {"axis": (1,)}, derivative="reverse", program="portable"),
    "sharded segments": Trial("segment_max", (8, 2), {"segment_ids": Random("ids", (8,), 3), "num_segments": 3}, values="special", sharding="auto", split=((0, 4),)),
    "sharded tiles": Trial("var_pool", (1, 16, 2), {"window": [2], "axes": (1,)}, derivative="reverse", sharding="explicit", split=((1, 4),)),
    "an edge of any length": Trial("pad", SERIES, {"padding": [(2, -1)], "mode": "edge", "axes": (1,)}, **OPEN),
    "windows of any length": Trial("sliding_windows", SERIES, {"window": [3], **SAME}, **OPEN),
    "a footprint on any length": Trial("max_pool", SERIES, GAPPED, **OPEN),
    "a mode of any length": Trial("pool:mode", SERIES, {"window": [5], **SAME}, **OPEN),
    "a variance of any length": Trial("var_pool", SERIES, {"window": [3], **SAME}, **OPEN),
}  # fmt: skip


@pytest.mark.parametrize("name", TRIALS)
def test_a_trial(name):
    assert check(TRIALS[name])


def test_arrays_with_no_elements():
    nothing = np.zeros((0, 2, 1), np.float32)
    assert jaxops.max_unpool(nothing, np.int32(nothing), 4).shape == (0, 4, 1)
    assert jaxops.overlap_add(np.zeros((0, 2, 1, 3)), (0, 4, 1), strides=1).shape == (0, 4, 1)
    each = jax.vmap(lambda boxes: jaxops.roi_align(np.ones((1, 4, 4, 1)), boxes, 2))
    assert each(np.zeros((0, 3, 5))).shape == (0, 3, 2, 2, 1)
