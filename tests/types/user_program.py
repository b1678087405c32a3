"""What a type checker makes of a user's program. `make lint` checks it, and nothing runs it.

An ignore that is not needed is an error, so each of those marks a mistake that is caught.
"""

from typing import assert_type

from flax import nnx
from jax import Array

import jaxops
import jaxops.linen
import jaxops.nnx


def functions(x: Array, ids: Array, indexed: bool) -> None:
    assert_type(jaxops.max_pool(x, 3, strides=(2, 2), padding="same"), Array)
    assert_type(jaxops.max_pool(x, [2, 2], return_indices=True), tuple[Array, Array])
    assert_type(jaxops.reduce_min(x, return_indices=indexed), Array | tuple[Array, Array])
    assert_type(jaxops.adaptive_max_pool(x, (None, 2)), Array)
    assert_type(jaxops.segment_max(x, ids, 4, return_indices=True), tuple[Array, Array])
    assert_type(jaxops.pad(x, [(1, 2)], mode="reflect"), Array)
    assert_type(jaxops.pool_shape((None, 8, 3), 2), tuple[int | None, ...])
    assert_type(jaxops.pool(x, "quantile", 5, strides=1, q=0.9, min_count=2), Array)
    assert_type(jaxops.global_pool(x, "max", return_indices=True), tuple[Array, Array])
    assert_type(jaxops.segment_reduce(x, "std", ids, 4, weights=x, ddof=1), Array)
    assert_type(jaxops.pool_lengths(ids, 3, strides=2), Array)
    jaxops.reduce_sum(x, ddof=1)  # type: ignore[call-arg]
    jaxops.pad(x, 1, mode="replicate")  # type: ignore[arg-type]
    jaxops.avg_pool(x, 2, padding="full")  # type: ignore[arg-type]
    jaxops.avg_pool(x, 2, stride=2)  # type: ignore[call-arg]


def spread(groups: jaxops.Groups, x: Array) -> Array:
    return groups.reduce(x, "max") - groups.reduce(x, "min") / groups.count()


def filters_and_functions(x: Array, ids: Array) -> None:
    jaxops.pool(x, spread, 3, strides=1, min_count=2)
    jaxops.segment_reduce(x, spread, ids, 4)
    jaxops.nnx.Pool(spread, 3)
    assert_type(jaxops.reduce(x, "quantile", q=[0.1, 0.9], method="lower"), Array)
    assert_type(jaxops.avg_pool(x, 3, tap_weights=[1, 2, 1], padding_mode="wrap"), Array)
    assert_type(jaxops.max_pool(x, 3, footprint=[1, 0, 1]), Array)
    assert_type(jaxops.rolling((x, x), "corr", 20, axis=0), Array)
    assert_type(jaxops.ewm(x, "std", 0, halflife=3.0, ddof=1), Array)
    assert_type(jaxops.cumulative(x, "sum", 0, decay=0.9, reverse=True), Array)
    assert_type(jaxops.resize(x, scale=2, method="bilinear"), Array)
    jaxops.max_pool(x, 3, padding_mode="mirror")  # type: ignore[arg-type]


def layers(x: Array) -> None:
    assert_type(jaxops.nnx.MaxPool(2, strides=1)(x), Array)
    assert_type(jaxops.nnx.MaxPool(2, return_indices=True)(x), tuple[Array, Array])
    assert_type(jaxops.linen.AvgPool(2, name="pool")(x), Array)
    assert_type(jaxops.linen.ReduceMax(1, return_indices=True)(x), tuple[Array, Array])
    assert_type(jaxops.nnx.GeMPool().p, nnx.Param[Array])
    assert_type(jaxops.nnx.summary(jaxops.nnx.Pad(1), (None, 4, 3)).training_bytes, int)
    assert_type(jaxops.nnx.Pool("gem", 2, learn_p=True)(x), Array)
    assert_type(jaxops.linen.Reduce("var", 1, name="spread")(x, weights=x), Array)
    assert_type(jaxops.nnx.GlobalPool("max", return_indices=True)(x), tuple[Array, Array])
    jaxops.linen.MaxPool(2, stride=2)  # type: ignore[call-arg]
    jaxops.nnx.AvgPool(3, 2)  # type: ignore[call-arg]
