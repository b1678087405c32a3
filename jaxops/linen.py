"""The jaxops functions as Flax linen layers, and the model summary.

A constructor takes the function's options and refuses bad ones at once. Arrays go to the call,
`mask` by keyword. `output_shape(input_shape)` sizes the result, on an unbound layer too.
"""

from collections.abc import Sequence
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
import optax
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


class _Module(nn.Module, base.Layer):
    def __init_subclass__(cls, **options: Any) -> None:
        # Linen only manages the methods that a class defines itself.
        if "__call__" not in vars(cls) and not cls.__name__.startswith("_"):
            cls.__call__ = cls.__call__  # type: ignore[method-assign]
        super().__init_subclass__(**options)

    def __post_init__(self) -> None:
        base.Layer.__post_init__(self)
        super().__post_init__()


class _WithExponent(_Module, base.WithExponent):
    def setup(self) -> None:
        if self.learn_p:
            self._learned = self.param("p", lambda _: jnp.asarray(self.p, jnp.float32))

    @nn.nowrap
    def _parameter(self) -> Array:
        return self._learned


class MaxPool(_Module, configs.MaxPool):
    """`jaxops.max_pool` as a layer.

    Examples:
        >>> jaxops.linen.MaxPool(3, strides=2, padding=1).output_shape((8, 32, 32, 3))
        (8, 16, 16, 3)
    """


class MinPool(_Module, configs.MinPool):
    """`jaxops.min_pool` as a layer.

    Examples:
        >>> jaxops.linen.MinPool(2).output_shape((8, 32, 32, 3))
        (8, 16, 16, 3)
    """


class AvgPool(_Module, configs.AvgPool):
    """`jaxops.avg_pool` as a layer.

    Examples:
        >>> jaxops.linen.AvgPool(3, strides=1, padding="same").output_shape((None, 100, 4))
        (None, 100, 4)
    """


class SumPool(_Module, configs.SumPool):
    """`jaxops.sum_pool` as a layer.

    Examples:
        >>> jaxops.linen.SumPool(2, axes=(2, 3)).output_shape((8, 3, 32, 32))
        (8, 3, 16, 16)
    """


class ProdPool(_Module, configs.ProdPool):
    """`jaxops.prod_pool` as a layer.

    Examples:
        >>> jaxops.linen.ProdPool(4).output_shape((8, 100, 4))
        (8, 25, 4)
    """


class LpPool(_WithExponent, configs.LpPool):
    """`jaxops.lp_pool` as a layer.

    With `learn_p`, the exponent is the float32 scalar parameter `p`, used as `max(p, 1)`.

    Examples:
        >>> jaxops.linen.LpPool(2, p=3.0, learn_p=True).output_shape((8, 32, 32, 3))
        (8, 16, 16, 3)
    """


class MaxUnpool(_Module, configs.MaxUnpool):
    """`jaxops.max_unpool` as a layer.

    Call it with `(values, indices)`. `output_size` may also come at the call.

    Examples:
        >>> jaxops.linen.MaxUnpool((32, 32)).output_shape((8, 16, 16, 3))
        (8, 32, 32, 3)
    """


class AdaptiveAvgPool(_Module, configs.AdaptiveAvgPool):
    """`jaxops.adaptive_avg_pool` as a layer.

    Examples:
        >>> jaxops.linen.AdaptiveAvgPool(6).output_shape((8, None, None, 3))
        (8, 6, 6, 3)
    """


class AdaptiveMaxPool(_Module, configs.AdaptiveMaxPool):
    """`jaxops.adaptive_max_pool` as a layer.

    Examples:
        >>> jaxops.linen.AdaptiveMaxPool((2, None)).output_shape((8, 9, 9, 3))
        (8, 2, 9, 3)
    """


class GlobalAvgPool(_Module, configs.GlobalAvgPool):
    """`jaxops.global_avg_pool` as a layer.

    Examples:
        >>> jaxops.linen.GlobalAvgPool().output_shape((8, 7, 7, 512))
        (8, 512)
    """


class GlobalMaxPool(_Module, configs.GlobalMaxPool):
    """`jaxops.global_max_pool` as a layer.

    Examples:
        >>> jaxops.linen.GlobalMaxPool(keepdims=True).output_shape((8, 100, 4))
        (8, 1, 4)
    """


class GeMPool(_WithExponent, configs.GeMPool):
    """`jaxops.gem_pool` as a layer.

    With `learn_p`, the exponent is the float32 scalar parameter `p`, used as `max(p, 1)`.

    Examples:
        >>> jaxops.linen.GeMPool().output_shape((8, 7, 7, 512))
        (8, 512)
    """


class ReduceMax(_Module, configs.ReduceMax):
    """`jaxops.reduce_max` as a layer.

    Examples:
        >>> jaxops.linen.ReduceMax(1).output_shape((8, 100, 4))
        (8, 4)
    """


class ReduceMin(_Module, configs.ReduceMin):
    """`jaxops.reduce_min` as a layer.

    Examples:
        >>> jaxops.linen.ReduceMin(-1).output_shape((8, 100, 4))
        (8, 100)
    """


class ReduceProd(_Module, configs.ReduceProd):
    """`jaxops.reduce_prod` as a layer.

    Examples:
        >>> jaxops.linen.ReduceProd(1, keepdims=True).output_shape((8, 100, 4))
        (8, 1, 4)
    """


class ReduceSum(_Module, configs.ReduceSum):
    """`jaxops.reduce_sum` as a layer.

    Examples:
        >>> jaxops.linen.ReduceSum((1, 2)).output_shape((8, 100, 4))
        (8,)
    """


class ReduceMean(_Module, configs.ReduceMean):
    """`jaxops.reduce_mean` as a layer.

    Examples:
        >>> jaxops.linen.ReduceMean().output_shape((8, 100, 4))
        ()
    """


class Pad(_Module, configs.Pad):
    """`jaxops.pad` as a layer.

    Examples:
        >>> jaxops.linen.Pad(2, mode="reflect").output_shape((8, 28, 28, 1))
        (8, 32, 32, 1)
    """


@public
def summary(
    model: nn.Sequential,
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
        >>> import flax.linen as nn
        >>> model = nn.Sequential([nn.Conv(8, (3, 3)), nn.relu, jaxops.linen.MaxPool(2)])
        >>> last = jaxops.linen.summary(model, (16, 28, 28, 1)).layers[-1]
        >>> last.output_shape, last.receptive_field.size
        ((16, 14, 14, 8), (4, 4))
    """
    check_model(model, nn.Sequential)
    x = input_spec(input_shape, dtype)
    # Every stream of random numbers that is not given falls back on that of the parameters.
    state = dict(jax.eval_shape(lambda x: model.init(jax.random.key(0), x), x))
    parameters = state.pop("params", {})

    def call(index: int, parameters: Any, state: Any, *args: Any, **kwargs: Any) -> Any:
        return model.apply(
            {"params": parameters, **state},
            method=lambda bound: bound.layers[index](*args, **kwargs),
            rngs=jax.random.key(0),
            mutable=list(state),
        )[0]

    def owner(path: Sequence[Any]) -> int:
        return int(path[0].key.removeprefix("layers_"))

    network = Network(
        list(model.layers), parameters, state, call, owner, lambda path: owner(path[1:])
    )
    return summarise(network, x, optimizer)
