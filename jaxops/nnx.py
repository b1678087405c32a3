"""The jaxops functions as Flax NNX layers, and the model summary.

A constructor takes the function's options and refuses bad ones at once. Arrays go to the call,
`mask` by keyword. `output_shape(input_shape)` sizes the result.
"""

from collections.abc import Sequence
from typing import Any

import jax.numpy as jnp
import optax
from flax import nnx
from jax import Array
from jax.typing import DTypeLike

from jaxops._layers import base, configs
from jaxops._plan.errors import public
from jaxops._summary.report import Summary
from jaxops._summary.tracing import Network, check_model, input_spec, summarise

__all__ = [
    "AdaptiveAvgPool",
    "AdaptiveMaxPool",
    "AvgPool",
    "GeMPool",
    "GlobalAvgPool",
    "GlobalMaxPool",
    "LpPool",
    "MaxPool",
    "MaxUnpool",
    "MinPool",
    "Pad",
    "ProdPool",
    "ReduceMax",
    "ReduceMean",
    "ReduceMin",
    "ReduceProd",
    "ReduceSum",
    "SumPool",
    "summary",
]


class _WithExponent(nnx.Module, base.WithExponent):
    def __post_init__(self) -> None:
        super().__post_init__()
        if self.learn_p:
            self.p = nnx.data(nnx.Param(jnp.asarray(self.p, jnp.float32)))

    def _parameter(self) -> Array:
        return self.p[...]


class MaxPool(nnx.Module, configs.MaxPool):
    """`jaxops.max_pool` as a layer.

    Examples:
        >>> jaxops.nnx.MaxPool(3, strides=2, padding=1).output_shape((8, 32, 32, 3))
        (8, 16, 16, 3)
    """


class MinPool(nnx.Module, configs.MinPool):
    """`jaxops.min_pool` as a layer.

    Examples:
        >>> jaxops.nnx.MinPool(2).output_shape((8, 32, 32, 3))
        (8, 16, 16, 3)
    """


class AvgPool(nnx.Module, configs.AvgPool):
    """`jaxops.avg_pool` as a layer.

    Examples:
        >>> jaxops.nnx.AvgPool(3, strides=1, padding="same").output_shape((None, 100, 4))
        (None, 100, 4)
    """


class SumPool(nnx.Module, configs.SumPool):
    """`jaxops.sum_pool` as a layer.

    Examples:
        >>> jaxops.nnx.SumPool(2, axes=(2, 3)).output_shape((8, 3, 32, 32))
        (8, 3, 16, 16)
    """


class ProdPool(nnx.Module, configs.ProdPool):
    """`jaxops.prod_pool` as a layer.

    Examples:
        >>> jaxops.nnx.ProdPool(4).output_shape((8, 100, 4))
        (8, 25, 4)
    """


class LpPool(_WithExponent, configs.LpPool):
    """`jaxops.lp_pool` as a layer.

    With `learn_p`, the exponent is the float32 scalar parameter `p`, used as `max(p, 1)`.

    Examples:
        >>> jaxops.nnx.LpPool(2, p=3.0, learn_p=True).output_shape((8, 32, 32, 3))
        (8, 16, 16, 3)
    """


class MaxUnpool(nnx.Module, configs.MaxUnpool):
    """`jaxops.max_unpool` as a layer.

    Call it with `(values, indices)`. `output_size` may also come at the call.

    Examples:
        >>> jaxops.nnx.MaxUnpool((32, 32)).output_shape((8, 16, 16, 3))
        (8, 32, 32, 3)
    """


class AdaptiveAvgPool(nnx.Module, configs.AdaptiveAvgPool):
    """`jaxops.adaptive_avg_pool` as a layer.

    Examples:
        >>> jaxops.nnx.AdaptiveAvgPool(6).output_shape((8, None, None, 3))
        (8, 6, 6, 3)
    """


class AdaptiveMaxPool(nnx.Module, configs.AdaptiveMaxPool):
    """`jaxops.adaptive_max_pool` as a layer.

    Examples:
        >>> jaxops.nnx.AdaptiveMaxPool((2, None)).output_shape((8, 9, 9, 3))
        (8, 2, 9, 3)
    """


class GlobalAvgPool(nnx.Module, configs.GlobalAvgPool):
    """`jaxops.global_avg_pool` as a layer.

    Examples:
        >>> jaxops.nnx.GlobalAvgPool().output_shape((8, 7, 7, 512))
        (8, 512)
    """


class GlobalMaxPool(nnx.Module, configs.GlobalMaxPool):
    """`jaxops.global_max_pool` as a layer.

    Examples:
        >>> jaxops.nnx.GlobalMaxPool(keepdims=True).output_shape((8, 100, 4))
        (8, 1, 4)
    """


class GeMPool(_WithExponent, configs.GeMPool):
    """`jaxops.gem_pool` as a layer.

    With `learn_p`, the exponent is the float32 scalar parameter `p`, used as `max(p, 1)`.

    Examples:
        >>> jaxops.nnx.GeMPool().output_shape((8, 7, 7, 512))
        (8, 512)
    """


class ReduceMax(nnx.Module, configs.ReduceMax):
    """`jaxops.reduce_max` as a layer.

    Examples:
        >>> jaxops.nnx.ReduceMax(1).output_shape((8, 100, 4))
        (8, 4)
    """


class ReduceMin(nnx.Module, configs.ReduceMin):
    """`jaxops.reduce_min` as a layer.

    Examples:
        >>> jaxops.nnx.ReduceMin(-1).output_shape((8, 100, 4))
        (8, 100)
    """


class ReduceProd(nnx.Module, configs.ReduceProd):
    """`jaxops.reduce_prod` as a layer.

    Examples:
        >>> jaxops.nnx.ReduceProd(1, keepdims=True).output_shape((8, 100, 4))
        (8, 1, 4)
    """


class ReduceSum(nnx.Module, configs.ReduceSum):
    """`jaxops.reduce_sum` as a layer.

    Examples:
        >>> jaxops.nnx.ReduceSum((1, 2)).output_shape((8, 100, 4))
        (8,)
    """


class ReduceMean(nnx.Module, configs.ReduceMean):
    """`jaxops.reduce_mean` as a layer.

    Examples:
        >>> jaxops.nnx.ReduceMean().output_shape((8, 100, 4))
        ()
    """


class Pad(nnx.Module, configs.Pad):
    """`jaxops.pad` as a layer.

    Examples:
        >>> jaxops.nnx.Pad(2, mode="reflect").output_shape((8, 28, 28, 1))
        (8, 32, 32, 1)
    """


@public
def summary(
    model: nnx.Sequential,
    input_shape: Sequence[int],
    *,
    dtype: DTypeLike = "float32",
    optimizer: optax.GradientTransformation | None = None,
) -> Summary:
    """Each layer's output shape, parameters, receptive field and memory. Nothing is run.

    Args:
        model: A `Sequential` of jaxops layers, Flax layers and plain functions.
        input_shape: The input's shape, with its batch axis.
        dtype: The input's dtype.
        optimizer: The optax optimizer whose state the training total includes.

    Returns:
        A table with `.layers`, `.inference_bytes` and `.training_bytes`.

    Examples:
        >>> from flax import nnx
        >>> conv = nnx.Conv(1, 8, (3, 3), rngs=nnx.Rngs(0))
        >>> model = nnx.Sequential(conv, nnx.relu, jaxops.nnx.MaxPool(2))
        >>> last = jaxops.nnx.summary(model, (16, 28, 28, 1)).layers[-1]
        >>> last.output_shape, last.receptive_field.size
        ((16, 14, 14, 8), (4, 4))
    """
    check_model(model, nnx.Sequential)
    graph, parameters, state = nnx.split(model, nnx.Param, ...)  # type: ignore[misc]

    def call(index: int, parameters: Any, state: Any, *args: Any, **kwargs: Any) -> Any:
        return nnx.merge(graph, parameters, state, copy=True).layers[index](*args, **kwargs)

    def owner(path: Sequence[Any]) -> int:
        return int(path[1].key)  # of ("layers", index, ...)

    network = Network(list(model.layers), parameters, state, call, owner, owner)
    return summarise(network, input_spec(input_shape, dtype), optimizer)
