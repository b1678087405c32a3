"""Random calls of the ops in the catalogue, and data that suits each."""

import functools

import catalogue
import formulas
import generate
import numpy as np
from catalogue import OPS

# The gradients of curved reductions are not defined beside NaN or inf.
STRAIGHT = ("sum", "mean", "max", "min", "median", "quantile", "first", "last", "mode")
CURVED = [formula for name, formula in formulas.BY_NAME.items() if name not in STRAIGHT]
# These have tests of their own for NaN and inf.
FINITE_ONLY = ("resize", "roi_align", "segment_softmax")


def random_call(name, rng, large):
    shape, options = catalogue.random_call(name, rng, large)
    function = functools.partial(catalogue.function(name), **options)
    return shape, function, functools.partial(catalogue.expect, name, **options)


def data(name, rng, shape, dtype="float32", *, hostile):
    x = generate.data(rng, shape, dtype, hostile=hostile and name not in FINITE_ONLY)
    if OPS[name].formula is formulas.product and dtype != "bool":
        # Few enough zeros that most gradients are not, and integers that do not wrap.
        x = np.where((x == 0) & (rng.random(shape) < 0.9), np.ones_like(x), x)
        x = x if dtype in generate.FLOATS else np.sign(x)
    return x
