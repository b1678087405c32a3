"""Every public op. Its entry puts it through the random calls and every sweep.

`test_api.py` fails if an exported op is missing here.
"""

import functools
import inspect
import math
from typing import NamedTuple

import formulas as f
import generate
import jax
import jax.numpy as jnp
import kinds as k
import numpy as np
from compare import assert_step, training_step

import jaxops

SHAPE = (4, 12, 6, 8)


class Entry(NamedTuple):
    kind: type
    formula: object
    options: dict  # of the call that the sweeps make. A function gets the input's shape.
    layer: str | None
    layout: tuple = (0, 1, 2, 3)  # how the sweeps transpose their input


def _indices(shape):
    indices = np.random.default_rng(0).integers(-1, 84, (*shape[1:3], 1), np.int32)
    return jnp.broadcast_to(indices, shape)


def _boxes(shape):
    corners = np.float32([[0.3, 1.2, 4.4, 9.9], [-2.1, 7.3, 3.3, 14.6]])
    return jnp.broadcast_to(corners, (shape[0], 2, 4))


def _ids(shape):
    return np.resize(np.int32([2, 0, 0, -1, 2, 5, 0, 9, 2, 1, 5, 5]), (1, shape[1]))


SMALL = {"window": (3, 2), "strides": (2, 1), "padding": "same"}
LONG = {"window": (11, 2), "strides": (1, 2), "padding": "same"}
IDS = {"segment_ids": _ids, "num_segments": 6}
BINS = {"output_size": (8, 4)}

OPS = {
    "max_pool": Entry(k.Windows, f.maximum, SMALL, "MaxPool"),
    "min_pool": Entry(k.Windows, f.minimum, LONG, "MinPool"),
    "avg_pool": Entry(k.Windows, f.mean, LONG, "AvgPool"),
    "sum_pool": Entry(k.Windows, f.total, SMALL, "SumPool"),
    "prod_pool": Entry(k.Windows, f.product, SMALL, "ProdPool"),
    "lp_pool": Entry(k.Windows, f.norm, SMALL, "LpPool"),
    "var_pool": Entry(k.Windows, f.variance, LONG, "VarPool"),
    "std_pool": Entry(k.Windows, f.deviation, SMALL, "StdPool"),
    "median_pool": Entry(k.Windows, f.median, SMALL, "MedianPool"),
    "sliding_windows": Entry(k.Patches, None, SMALL, None),
    "overlap_add": Entry(
        k.Overlaps,
        None,
        {
            "shape": lambda shape: (shape[0], 2 * shape[1], shape[3]),
            "strides": 2,
            "padding": "same",
        },
        None,
        layout=(0, 1, 3, 2),
    ),
    "adaptive_avg_pool": Entry(k.Bins, f.mean, BINS, "AdaptiveAvgPool"),
    "adaptive_max_pool": Entry(k.Bins, f.maximum, BINS, "AdaptiveMaxPool"),
    "max_unpool": Entry(
        k.Unpooling, None, {"indices": _indices, "output_size": (8, 10)}, "MaxUnpool"
    ),
    "global_avg_pool": Entry(k.GlobalPools, f.mean, {"axes": (1, 2)}, "GlobalAvgPool"),
    "global_max_pool": Entry(k.GlobalPools, f.maximum, {"keepdims": True}, "GlobalMaxPool"),
    "gem_pool": Entry(k.GlobalPools, f.power_mean, {"axes": (1, 2)}, "GeMPool"),
    "reduce_max": Entry(k.Reductions, f.maximum, {"axis": 1}, "ReduceMax"),
    "reduce_min": Entry(k.Reductions, f.minimum, {"axis": (1, 2)}, "ReduceMin"),
    "reduce_prod": Entry(k.Reductions, f.product, {"axis": 1}, "ReduceProd"),
    "reduce_sum": Entry(k.Reductions, f.total, {"axis": (1, 2)}, "ReduceSum"),
    "reduce_mean": Entry(k.Reductions, f.mean, {"axis": 1}, "ReduceMean"),
    "reduce_var": Entry(k.Reductions, f.variance, {"axis": (1, 2)}, "ReduceVar"),
    "reduce_std": Entry(k.Reductions, f.deviation, {"axis": 1}, "ReduceStd"),
    "segment_sum": Entry(k.Segments, f.total, IDS, "SegmentPool"),
    "segment_mean": Entry(k.Segments, f.mean, IDS, "SegmentPool"),
    "segment_prod": Entry(k.Segments, f.product, IDS, "SegmentPool"),
    "segment_max": Entry(k.Segments, f.maximum, IDS | {"empty": 0}, "SegmentPool"),
    "segment_min": Entry(k.Segments, f.minimum, IDS | {"empty": 0}, "SegmentPool"),
    "segment_var": Entry(k.Segments, f.variance, IDS, "SegmentPool"),
    "segment_std": Entry(k.Segments, f.deviation, IDS, "SegmentPool"),
    "segment_softmax": Entry(k.Segments, None, IDS, None),
    "roi_align": Entry(k.Regions, None, {"boxes": _boxes, "output_size": 2}, "RoIAlign"),
    "pad": Entry(k.Pads, None, {"padding": [(3, 1), (-1, 2)], "mode": "reflect"}, "Pad"),
    "pad_to_multiple": Entry(k.Multiples, None, {"multiple": 8, "value": 2}, "PadToMultiple"),
    "pad_to_size": Entry(
        k.Sizes, None, {"size": (16, 4), "side": "both", "mode": "edge"}, "PadToSize"
    ),
}
NAMES = sorted(OPS)

# What the random calls pass to each op that takes it.
CHOICES = {
    "count_include_pad": [False, True],
    "ddof": [0, 0, 1, 2],
    "empty": [None, None, 1],
    "eps": [0.125],
    "p": [0.7, 1, 2, 2, 3, math.inf],
    "value": [1],
}


def parameters(name):
    return inspect.signature(getattr(jaxops, name)).parameters


def taking(argument):
    return [name for name in NAMES if argument in parameters(name)]


def expect(name, x, **options):
    """The reference's answer to a call."""
    return OPS[name].kind.expect(OPS[name].formula, np.asarray(x), **options)


def random_call(name, rng, large):
    """An input's shape, and options for it."""
    shape, options = OPS[name].kind.draw(rng, large)
    accepted = set(parameters(name)) - ({"value"} if "mode" in options else set())
    options |= {key: generate.pick(rng, CHOICES[key]) for key in CHOICES if key in accepted}
    if "mask" in accepted:
        options["mask"] = generate.mask_for(rng, shape)
    return tuple(map(int, shape)), options


def options(name, shape=SHAPE):
    return {key: v(shape) if callable(v) else v for key, v in OPS[name].options.items()}


def shape_arguments(function, options):
    """Those of an op's options that `function` takes, with shapes in place of arrays."""
    arrays = {"ids_shape": "segment_ids", "boxes_shape": "boxes"}
    options = options | {key: np.shape(options[v]) for key, v in arrays.items() if v in options}
    return {k: v for k, v in options.items() if k in inspect.signature(function).parameters}


def op(name, **more):
    """The call that the sweeps make, as a function of its input."""

    def call(x):
        return getattr(jaxops, name)(x.transpose(OPS[name].layout), **options(name, x.shape) | more)

    return call


def sample(seed=0, shape=SHAPE, dtype="float32"):
    """Distinct values near 1, so that every op is smooth around them."""
    size = int(np.prod(shape))
    values = 0.5 + (np.random.default_rng(seed).permutation(size) + 0.37) / size
    return values.reshape(shape).astype(dtype)


class Case:
    """A training step of that call, with its arguments and the right answer."""

    def __init__(self, name, x=None, **more):
        self.name, self.more, self.x = name, more, sample() if x is None else x
        self.op = op(name, **more)
        self.step = training_step(self.op)
        self.cotangent = sample(1, jax.eval_shape(self.op, self.x).shape)
        self.arguments = self.x, self.cotangent

    @functools.cached_property
    def expected(self):
        layout, given = OPS[self.name].layout, options(self.name, self.x.shape) | self.more
        result = expect(self.name, self.x.transpose(layout), cotangent=self.cotangent, **given)
        gradient, terms = (
            a.transpose(np.argsort(layout)) for a in (result.gradient, result.gradient_terms)
        )
        return result._replace(gradient=gradient, gradient_terms=terms)

    def check(self, results):
        assert_step(results, self.expected)
