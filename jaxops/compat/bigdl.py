"""BigDL's and Analytics Zoo's `AveragePooling1D`, `Max` and `Prod`.

Each is a frozen, hashable callable, so it can be a layer of `nnx.Sequential` or
`linen.Sequential`. Every refusal is a `ValueError`.
"""

import dataclasses
from typing import Any

import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

import jaxops
from jaxops._ops.checks import operands
from jaxops._plan import arguments
from jaxops._plan.arguments import Config, ShapeLike
from jaxops._plan.errors import BadValue
from jaxops._plan.sizes import Shape, known
from jaxops.compat._errors import refusing

__all__ = ["AveragePooling1D", "Max", "Prod"]


class _Layer(Config):
    input_shape: ShapeLike | None = None

    def _output_shape(self, shape: Shape) -> Shape:
        raise NotImplementedError

    def _check_input_shape(self) -> None:
        if self.input_shape is not None:
            self._store(input_shape=arguments.shape(self.input_shape, "input_shape"))
            self._output_shape((None, *self.input_shape))

    @refusing
    def compute_output_shape(self, shape: ShapeLike) -> tuple[int | None, ...]:
        """The shape that a call gives. `shape` includes the batch axis, and may hold `None`."""
        shape, declared = arguments.shape(shape), self.input_shape
        if declared is not None:
            sizes = zip(shape[1:], declared, strict=False)
            if len(shape) != len(declared) + 1 or any(known(a, b) and a != b for a, b in sizes):
                raise BadValue(
                    f"input of shape {shape} does not match input_shape={declared}, which leaves "
                    "out the batch axis; change one of them"
                )
        return self._output_shape(shape)

    @property
    def output_shape(self) -> tuple[int | None, ...] | None:
        """The output's shape with an unknown batch, or `None` if `input_shape` was not given."""
        return None if self.input_shape is None else self._output_shape((None, *self.input_shape))


def _reduced_shape(shape: Shape, axis: int, keep_dim: bool) -> Shape:
    return jaxops.reduce_shape(shape, axis, keepdims=keep_dim or len(shape) == 1)


@dataclasses.dataclass(frozen=True)
class AveragePooling1D(_Layer):
    """The moving average of `(batch, steps, features)` along its steps, leaving padding out.

    Args:
        pool_length: The window's size.
        stride: The step between windows, or -1 for `pool_length`.
        border_mode: `"valid"` or `"same"`.
        input_shape: `(steps, features)`. If given, calls are checked against it.

    Examples:
        >>> from jaxops.compat.bigdl import AveragePooling1D
        >>> AveragePooling1D(3, 2, "same", input_shape=(9, 4)).output_shape
        (None, 5, 4)
    """

    pool_length: int = 2
    stride: int = -1
    border_mode: str = "valid"
    input_shape: ShapeLike | None = None

    @refusing
    def __post_init__(self) -> None:
        self._store(
            pool_length=arguments.integer("pool_length", self.pool_length, 1),
            stride=arguments.integer("stride", self.stride),
            border_mode=arguments.choice("border_mode", self.border_mode, ("valid", "same")),
        )
        if self.stride < 1 and self.stride != -1:
            raise BadValue(
                f"stride={self.stride} is not valid; use 1 or more, or -1 for pool_length"
            )
        self._check_input_shape()

    def _geometry(self) -> dict[str, Any]:
        strides = self.pool_length if self.stride == -1 else self.stride
        return {"window": self.pool_length, "strides": strides, "padding": self.border_mode}

    def _output_shape(self, shape: Shape) -> Shape:
        if len(shape) != 3:
            raise BadValue(
                f"input shape {shape} has rank {len(shape)}; use (batch, steps, features)"
            )
        if self.border_mode == "valid" and known(shape[1]) and shape[1] < self.pool_length:
            raise BadValue(
                f"pool_length={self.pool_length} exceeds the steps of input shape {shape}; "
                "shorten it, or use border_mode='same'"
            )
        return jaxops.pool_shape(shape, **self._geometry())

    @refusing
    def __call__(self, x: ArrayLike) -> Array:
        x = operands.array("x", x)
        self.compute_output_shape(x.shape)
        return jaxops.avg_pool(x, **self._geometry())


@dataclasses.dataclass(frozen=True)
class Max(_Layer):
    """The maximum over one axis, or its 1-based position. The first maximum wins.

    Args:
        dim: From -1 up, the 0-based axis, plus one if the input has `num_input_dims + 1` axes.
            From -2 down, counted from the end: -2 is the last axis.
        num_input_dims: The rank of one example.
        return_value: If false, return positions, as floats without a gradient.
        input_shape: The shape of one example. If given, calls are checked against it.
        keep_dim: Keep the axis with length 1, as BigDL declares. False gives the shape that
            BigDL returns at run time. A vector gives `(1,)` either way.

    Examples:
        >>> from jaxops.compat.bigdl import Max
        >>> Max(1, return_value=False)(jnp.array([[1.0, 7.0, 7.0], [4.0, 2.0, 3.0]])).tolist()
        [[2.0], [1.0]]
    """

    dim: int
    num_input_dims: int | None = None
    return_value: bool = True
    input_shape: ShapeLike | None = None
    keep_dim: bool = True

    @refusing
    def __post_init__(self) -> None:
        self._store(
            dim=arguments.integer("dim", self.dim),
            return_value=arguments.flag("return_value", self.return_value),
            keep_dim=arguments.flag("keep_dim", self.keep_dim),
        )
        if self.num_input_dims is not None:
            self._store(num_input_dims=arguments.integer("num_input_dims", self.num_input_dims, 0))
        elif self.dim == -1:
            raise BadValue("dim=-1 names no axis without num_input_dims; -2 is the last axis")
        self._check_input_shape()

    def _axis(self, shape: Shape) -> int:
        rank = len(shape)
        batched = self.num_input_dims == rank - 1
        axis = self.dim + batched if self.dim >= -1 else rank + self.dim + 1
        if not 0 <= axis < rank:
            raise BadValue(
                f"dim={self.dim} with num_input_dims={self.num_input_dims} names no axis of input "
                f"shape {shape}; {-batched} is the first axis, and -2 is the last axis"
            )
        return axis

    def _output_shape(self, shape: Shape) -> Shape:
        return _reduced_shape(shape, self._axis(shape), self.keep_dim)

    @refusing
    def __call__(self, x: ArrayLike) -> Array:
        x = operands.array("x", x)
        keepdims, axis = len(self.compute_output_shape(x.shape)) == x.ndim, self._axis(x.shape)
        if self.return_value:
            return jaxops.reduce_max(x, axis, keepdims=keepdims)
        _, indices = jaxops.reduce_max(x, axis, keepdims=keepdims, return_indices=True)
        return (indices + 1).astype(jnp.float64 if x.dtype == jnp.float64 else jnp.float32)


@dataclasses.dataclass(frozen=True)
class Prod(_Layer):
    """The product over one axis, in the input's dtype. Integers wrap.

    Args:
        axis: The 1-based axis, or -1 for the last.
        keep_dim: Keep the axis with length 1. A vector gives `(1,)` either way.

    Examples:
        >>> from jaxops.compat.bigdl import Prod
        >>> Prod(axis=2)(jnp.array([[1, 2, 3], [4, 5, 6]]))
        Array([  6, 120], dtype=int32)
    """

    axis: int = 1
    keep_dim: bool = False

    @refusing
    def __post_init__(self) -> None:
        self._store(
            axis=arguments.integer("axis", self.axis),
            keep_dim=arguments.flag("keep_dim", self.keep_dim),
        )
        if self.axis == 0:
            raise BadValue("axis=0 names no axis; 1 is the first, and -1 is the last")

    def _axis(self, shape: Shape) -> int:
        if abs(self.axis) > len(shape):
            raise BadValue(
                f"axis={self.axis} is beyond input shape {shape}; 1 is the first, -1 the last"
            )
        return self.axis - (self.axis > 0)

    def _output_shape(self, shape: Shape) -> Shape:
        return _reduced_shape(shape, self._axis(shape), self.keep_dim)

    @refusing
    def __call__(self, x: ArrayLike) -> Array:
        x = operands.array("x", x)
        keepdims = len(self.compute_output_shape(x.shape)) == x.ndim
        return jaxops.reduce_prod(x, self._axis(x.shape), keepdims=keepdims).astype(x.dtype)
