"""What a device receives in a training step, when the axis that is pooled is sharded."""

import functools

import flax.linen as nn
import jax
import numpy as np
from compare import training_step
from jax.sharding import AxisType, Mesh, NamedSharding, PartitionSpec

import jaxops
from benchmarks.gpu_model import Program
from jaxops._kernels.reductions.table import REDUCTIONS
from jaxops.compat import flax as drop_in

IMAGES, SERIES = (2, 512, 24, 16), (2, 16384, 8)
SORTING = ("median", "quantile", "mode")


def cell(function, reduction, *arguments, **options):
    options |= {"q": 0.3} if reduction == "quantile" else {}
    if REDUCTIONS[reduction].takes_pair:
        return lambda x: function((x, x * x), reduction, *arguments, **options)
    return lambda x: function(x, reduction, *arguments, **options)


def windows(shape, reduction, size, stride, padding, **options):
    """The input's shape, the op, and Flax's max pool of the same geometry."""
    rank, pairs = len(shape) - 2, [(size - 1, 0)] if padding == "causal" else padding
    stock = functools.partial(
        nn.max_pool, window_shape=(size,) * rank, strides=(stride,) * rank, padding=pairs
    )
    op = cell(jaxops.pool, reduction, size, strides=stride, padding=padding, **options)
    return shape, op, stock


def even_bins(reduction):
    return lambda x: cell(jaxops.adaptive_pool, reduction, (x.shape[1] // 8, 3))(x)


def masked_max(x):
    return jaxops.max_pool(x, 3, strides=2, padding="same", mask=x > 0, empty=0)


def weighted_std(x):
    return jaxops.std_pool(x, 20, strides=1, padding="causal", weights=x[..., 0])


def of_reduction(reduction):
    """Small and long windows take turns, since each case compiles three programs."""
    if list(REDUCTIONS).index(reduction) % 2:
        return windows(IMAGES, reduction, 3, 2, "SAME")
    return windows(SERIES, reduction, 33, 1, "causal")


OVERLAPPING = {
    **{f"{r} over windows": of_reduction(r) for r in REDUCTIONS},
    "max 5x5": windows(IMAGES, "max", 5, 1, "SAME"),
    "causal mean of 101": windows(SERIES, "mean", 101, 1, "causal"),
    "causal max of 1000": windows(SERIES, "max", 1000, 1, "causal"),
    "masked max": (IMAGES, masked_max, windows(IMAGES, "max", 3, 2, "SAME")[2]),
    "weighted std": (SERIES, weighted_std, windows(SERIES, "max", 20, 1, "causal")[2]),
}
# These send more than three times what Flax's max pool does.
# The weighted std also sends the gradient of its weights.
LIMITS = {"median over windows": 4, "mode over windows": 4, "weighted std": 4.25}
LIMITS |= {f"{r} over windows": 2 * 3 for r in ("cov", "corr")}  # three times for each series
TILES = {
    **{f"{r} of even bins": even_bins(r) for r in REDUCTIONS},
    **{f"{r} 2x2": windows(IMAGES, r, 2, 2, "VALID")[1] for r in ("max", "mean", "var", "median")},
    "the Flax drop-in": lambda x: drop_in.max_pool(x, (2, 2), (2, 2)),
}
WHOLE_AXES = {f"global {r}": cell(jaxops.global_pool, r) for r in REDUCTIONS if r not in SORTING}
CASES = [*OVERLAPPING, *TILES, *WHOLE_AXES]


def check(name, devices, kind):
    """At two lengths, the bytes keep to a limit that does not depend on the length."""
    if name in OVERLAPPING:
        shape, op, stock = OVERLAPPING[name]
        limit = LIMITS.get(name, 3) * received(stock, shape, devices, AxisType.Auto)
    elif name in TILES:
        shape, op, limit = IMAGES, TILES[name], 0
    else:  # a few numbers for each result, from each device
        shape, op, limit = IMAGES, WHOLE_AXES[name], 3 * len(devices) * 4 * IMAGES[0] * IMAGES[-1]
    for times in (1, 8):
        found = received(op, shape, devices, kind, times)
        assert 0 < found <= limit or found == limit == 0


def received(op, shape, devices, kind, times=1):
    """In bytes, with axis 1 `times` as long, and sharded over `devices`."""
    mesh = Mesh(np.array(devices), ("length",), axis_types=(kind,))
    along, everywhere = (NamedSharding(mesh, PartitionSpec(*s)) for s in ([None, "length"], []))
    shape = (shape[0], times * shape[1], *shape[2:])
    pooled = jax.eval_shape(op, jax.ShapeDtypeStruct(shape, "float32")).shape
    x = jax.ShapeDtypeStruct(shape, "float32", sharding=along)
    y = jax.ShapeDtypeStruct(pooled, "float32", sharding=along if pooled[2:] else everywhere)
    step = jax.jit(training_step(op), out_shardings=(y.sharding, x.sharding))
    return Program(step.lower(x, y).compile().as_text()).received()
