"""One call of every public op, for the tests that sweep a property over all of them.

`test_api.py` fails if an exported op is missing here.
"""

import inspect
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np

import jaxops

SHAPE = (4, 12, 6, 8)
NAMES = [name for name in jaxops.__all__ if not name.endswith("_shape")]

_SMALL = {"window": (3, 2), "strides": (2, 1), "padding": "same"}
_LONG = {"window": (11, 2), "strides": (1, 2), "padding": "same"}


class Entry(NamedTuple):
    options: dict
    shape_function: object
    layer: str


OPS = {
    "max_pool": Entry(_SMALL, jaxops.pool_shape, "MaxPool"),
    "min_pool": Entry(_LONG, jaxops.pool_shape, "MinPool"),
    "avg_pool": Entry(_LONG, jaxops.pool_shape, "AvgPool"),
    "sum_pool": Entry(_SMALL, jaxops.pool_shape, "SumPool"),
    "prod_pool": Entry(_SMALL, jaxops.pool_shape, "ProdPool"),
    "lp_pool": Entry(_SMALL, jaxops.pool_shape, "LpPool"),
    "max_unpool": Entry({"output_size": (8, 10)}, jaxops.unpool_shape, "MaxUnpool"),
    "adaptive_avg_pool": Entry(
        {"output_size": (8, 4)}, jaxops.adaptive_pool_shape, "AdaptiveAvgPool"
    ),
    "adaptive_max_pool": Entry(
        {"output_size": (8, 4)}, jaxops.adaptive_pool_shape, "AdaptiveMaxPool"
    ),
    "global_avg_pool": Entry({"axes": (1, 2)}, jaxops.global_pool_shape, "GlobalAvgPool"),
    "global_max_pool": Entry({"keepdims": True}, jaxops.global_pool_shape, "GlobalMaxPool"),
    "gem_pool": Entry({"axes": (1, 2)}, jaxops.global_pool_shape, "GeMPool"),
    "reduce_max": Entry({"axis": 1}, jaxops.reduce_shape, "ReduceMax"),
    "reduce_min": Entry({"axis": (1, 2)}, jaxops.reduce_shape, "ReduceMin"),
    "reduce_prod": Entry({"axis": 1}, jaxops.reduce_shape, "ReduceProd"),
    "reduce_sum": Entry({"axis": (1, 2)}, jaxops.reduce_shape, "ReduceSum"),
    "reduce_mean": Entry({"axis": 1}, jaxops.reduce_shape, "ReduceMean"),
    "pad": Entry({"padding": [(3, 1), (-1, 2)]}, jaxops.pad_shape, "Pad"),
}


def parameters(name):
    return inspect.signature(getattr(jaxops, name)).parameters


def arrays(name, x):
    """The op's positional arrays. Unpooling gets indices, with repeats and strays, from `x`."""
    if name != "max_unpool":
        return (x,)
    return x, jnp.floor(x * 50).astype(np.int32) - 1


def op(name, **more):
    """The op as a function of its input alone."""
    more = {"mode": "reflect"} | more if name == "pad" else more
    function = getattr(jaxops, name)
    return lambda x, **rest: function(*arrays(name, x), **OPS[name].options, **more, **rest)


def sample(seed=0, shape=SHAPE, dtype="float32"):
    """Distinct values near 1, so that every op is smooth around them."""
    size = int(np.prod(shape))
    values = 0.5 + (np.random.default_rng(seed).permutation(size) + 0.37) / size
    return values.reshape(shape).astype(dtype)
