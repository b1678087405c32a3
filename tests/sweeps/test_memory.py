"""Temporary memory grows with the input plus the output, however lopsided the shapes are."""

import catalogue
import jax
import kinds
import numpy as np
import pytest
from catalogue import COVER, OPS
from compare import training_step

import jaxops
from jaxops._kernels.reductions.table import REDUCTIONS


def spec(*shape, dtype="float32"):
    return jax.ShapeDtypeStruct(shape, dtype)


def size(tree):
    return sum(leaf.size * leaf.dtype.itemsize for leaf in jax.tree.leaves(tree))


def copies_in_training(function, x, *others):
    """The temporary memory of a training step, over the size of its arguments and its result."""
    y = jax.eval_shape(function, x, *others)

    def step(x, cotangent, *others):
        return training_step(lambda x: function(x, *others))(x, cotangent)

    used = jax.jit(step).lower(x, y, *others).compile().memory_analysis().temp_size_in_bytes
    return used / (size((x, y, others)) + 1000)


def ids(length):
    return np.arange(length, dtype=np.int32)


N = 50_000
LOPSIDED = {
    kinds.Windows: {
        "nearly as long as its input": ((1, N, 1), {"window": N - 200, "strides": 1}),
        "a huge stride": ((1, 100, 1), {"window": 60, "strides": 2**31 - 1}),
        "mostly padding alone": (
            (1, 1, N, 1),
            {"window": (2, N), "padding": ((1000, 1000), (0, 0))},
        ),
        "far apart in the padding": (
            (1, 100, 1),
            {"window": 3, "strides": 10**8, "padding": 10**8},
        ),
    },
    kinds.Patches: {
        "nearly as long as its input": ((8, 224, 224, 3), {"window": 220, "strides": 1}),
        "far apart in the padding": (
            (1, 100, 1),
            {"window": 3, "strides": 10**8, "padding": 10**8},
        ),
    },
    kinds.Overlaps: {
        "few long windows": ((11, N - 10), {"shape": (N,), "strides": 1}),
        "dilated": ((100, 100), {"shape": (99_100,), "strides": 1, "dilation": 1000}),
    },
    kinds.Bins: {
        "two huge bins": ((1, N + 1, 1), {"output_size": 2}),
        "one axis shrinks and one grows": ((20000, 7), {"output_size": (3, 3000)}),
    },
    kinds.Reductions: {"one huge group": ((N,), {}), "tiny groups": ((N, 2), {"axis": 1})},
    kinds.GlobalPools: {"one huge group": ((1, N, 1), {}), "tiny groups": ((N, 2, 1), {})},
    kinds.Segments: {
        "one huge group": ((N, 2), {"segment_ids": 0 * ids(N), "num_segments": 64}),
        "tiny groups": ((N, 2), {"segment_ids": ids(N), "num_segments": N}),
    },
    kinds.Prefixes: {"one long series": ((N,), {"axis": 0}), "tiny": ((N, 2), {"axis": 1})},
    kinds.Rolling: {"as long as its input": ((N,), {"window": N, "axis": 0, "min_count": 1})},
    kinds.Exponential: {"one long series": ((N,), {"axis": 0, "span": 9})},
    kinds.Unpooling: {
        "sparse": ((1, 2000, 1), {"indices": ids(2000).reshape(1, -1, 1), "output_size": N})
    },
    kinds.Regions: {
        "many boxes on one image": (
            (1, 4096, 4096, 1),
            {"boxes": np.ones((10000, 5), np.float32), "output_size": 32},
        )
    },
    kinds.Resizes: {
        "one axis shrinks and one grows": ((20000, 7), {"size": (3, 3000), "antialias": True}),
        "both are long": ((1, N, 1), {"size": N + 1, "method": "cubic"}),
    },
    kinds.Pads: {"many laps": ((1, 3, 1), {"padding": N, "mode": "reflect"})},
    kinds.Multiples: {"many laps": ((1, 3, 1), {"multiple": N, "mode": "wrap"})},
    kinds.Sizes: {"one edge": ((1, 2000, 1), {"size": N, "mode": "edge"})},
}


@pytest.mark.parametrize(
    ("name", "label"), [(n, label) for n in COVER for label in LOPSIDED[OPS[n].kind]]
)
def test_lopsided_shapes(name, label):
    shape, options = LOPSIDED[OPS[name].kind][label]
    op = catalogue.function(name)

    own = catalogue.own_options(name, shape)
    others = [spec(*shape)] * (own.pop("other", None) is not None)

    def call(x, *other):
        return op(x, *other, **options, **own)

    assert copies_in_training(call, spec(*shape), *others) < 40


@pytest.mark.parametrize(
    ("reduction", "options", "limit"),
    [
        ("gem", {}, 40),
        ("gem", {"p": 0.5}, 40),
        ("logsumexp", {}, 40),
        ("mean", None, 40),
        ("std", None, 100),
    ],
)
def test_windows_of_a_thousand(reduction, options, limit):
    def op(x, weights):
        more = {"weights": weights} if options is None else options
        return jaxops.pool(x, reduction, 1000, strides=1, padding="same", **more).sum()

    x = spec(2, 20000, 4)
    step = jax.jit(jax.value_and_grad(op, (0, 1))).lower(x, x)
    assert step.compile().memory_analysis().temp_size_in_bytes < limit * size(x)


DISK = np.hypot(*np.ogrid[-15:16, -15:16]) <= 15


@pytest.mark.parametrize(
    ("reduction", "options"),
    [(reduction, {"footprint": DISK}) for reduction in REDUCTIONS if reduction != "quantile"]
    + [(name, {"tap_weights": w}) for name in ("mean", "std") for w in (DISK + 0.5, np.ones(31))],
)
def test_a_large_filter(reduction, options):
    def op(x):
        x = (x, x * x) if REDUCTIONS[reduction].takes_pair else x
        return jaxops.pool(x, reduction, 31, strides=1, padding="same", **options).sum()

    x = spec(1, 256, 256, 1)
    step = jax.jit(jax.value_and_grad(op)).lower(x)
    assert step.compile().memory_analysis().temp_size_in_bytes < 100 * size(x)


MAPPED = {
    "roi_align": (lambda x, boxes: jaxops.roi_align(x, boxes, 7), spec(512, 1, 5)),
    "roi_align by image": (lambda x, boxes: jaxops.roi_align(x, boxes, 7), spec(512, 1, 1, 4)),
}


@pytest.mark.parametrize(("op", "boxes"), MAPPED.values(), ids=MAPPED)
def test_a_vmap_over_boxes_shares_the_image(op, boxes):
    assert copies_in_training(jax.vmap(op, (None, 0)), spec(1, 200, 200, 256), boxes) < 2


# With the data shared, the results are small, so a copy of it for each example would show.
SHARED = {
    "a mask": (lambda x, mask: jaxops.reduce_max(x, 0, mask=mask), "bool"),
    "a mask of tiles": (lambda x, mask: jaxops.avg_pool(x, 500, axes=0, mask=mask), "bool"),
    "weights": (lambda x, weights: jaxops.reduce_mean(x, 0, weights=weights), "float32"),
    "ids": (lambda x, ids: jaxops.segment_sum(x, ids, 4), "int32"),
    "ids of a mean": (lambda x, ids: jaxops.segment_mean(x, ids, 4), "int32"),
}


@pytest.mark.parametrize(("op", "dtype"), SHARED.values(), ids=SHARED)
def test_a_vmap_hands_on_what_it_does_not_map(op, dtype):
    x, each = spec(2000, 64), spec(128, 2000, dtype=dtype)
    jaxpr = jax.make_jaxpr(jax.vmap(op, (None, 0)))(x, each)
    (inner,) = (e.params["jaxpr"] for e in jaxpr.eqns if "jaxpr" in e.params)
    assert x.shape in [variable.aval.shape for variable in inner.jaxpr.invars]
    routines = [e for e in inner.eqns if e.primitive.name == "jaxops"]
    copies = [v for e in routines for v in e.invars if v.aval.size == 128 * x.size]
    assert routines
    assert len(copies) <= (dtype == "float32")  # the weighted elements differ for each example
