"""Flax's pooling functions, with its signatures and defaults. Change the import, and no more.

Where Flax is wrong, these are right: half-precision and integer averages, explicit padding with
several batch axes, and the gradient at NaN. The porting page of the manual lists each difference.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any

import jax.numpy as jnp
from jax import Array, lax
from jax.typing import ArrayLike

import jaxops
from jaxops._ops.checks import operands
from jaxops._plan import arguments
from jaxops._plan.arguments import Pads
from jaxops._plan.errors import BadType, BadValue, public, show
from jaxops._plan.sizes import MAX_SIZE
from jaxops._plan.windows import window_plan

__all__ = ["avg_pool", "max_pool", "min_pool", "pool"]


@public
def avg_pool(
    inputs: ArrayLike,
    window_shape: Sequence[int],
    strides: Sequence[int] | None = None,
    padding: str | Pads = "VALID",
    count_include_pad: bool = True,
) -> Array:
    """`flax.linen.avg_pool`, on inputs of shape `(*batch, *spatial, features)`.

    Strides default to 1, and padding counts in the divisor.

    Examples:
        >>> from jaxops.compat.flax import avg_pool
        >>> avg_pool(jnp.array([[3.0], [6.0], [9.0], [12.0]]), (3,), padding="SAME").ravel()
        Array([3., 6., 9., 7.], dtype=float32)
    """
    options = {"count_include_pad": count_include_pad}
    return _pool(jaxops.avg_pool, inputs, window_shape, strides, padding, **options)


@public
def max_pool(
    inputs: ArrayLike,
    window_shape: Sequence[int],
    strides: Sequence[int] | None = None,
    padding: str | Pads = "VALID",
) -> Array:
    """`flax.linen.max_pool`, on inputs of shape `(*batch, *spatial, features)`.

    Examples:
        >>> from jaxops.compat.flax import max_pool
        >>> max_pool(jnp.ones((8, 32, 32, 3)), (2, 2)).shape  # strides default to 1
        (8, 31, 31, 3)
    """
    return _pool(jaxops.max_pool, inputs, window_shape, strides, padding)


@public
def min_pool(
    inputs: ArrayLike,
    window_shape: Sequence[int],
    strides: Sequence[int] | None = None,
    padding: str | Pads = "VALID",
) -> Array:
    """`flax.linen.pooling.min_pool`, on inputs of shape `(*batch, *spatial, features)`.

    Examples:
        >>> from jaxops.compat.flax import min_pool
        >>> min_pool(jnp.ones((8, 32, 32, 3)), (2, 2), (2, 2)).shape
        (8, 16, 16, 3)
    """
    return _pool(jaxops.min_pool, inputs, window_shape, strides, padding)


@public
def pool(
    inputs: ArrayLike,
    init: ArrayLike,
    reduce_fn: Callable[[Array, Array], Array],
    window_shape: Sequence[int],
    strides: Sequence[int] | None,
    padding: str | Pads,
) -> Array:
    """`flax.linen.pool`: fold each window with `reduce_fn`, from `init`.

    A max, min, sum or product from its identity is jaxops' own pool. Anything else goes to
    `lax.reduce_window`, as in Flax.

    Examples:
        >>> from jaxops.compat.flax import pool
        >>> pool(jnp.array([[1.0], [2.0], [4.0]]), 0.0, jax.lax.add, (2,), (1,), "VALID").ravel()
        Array([3., 6.], dtype=float32)
    """
    x = operands.array("inputs", inputs)
    if not callable(reduce_fn):
        raise BadType(f"{show('reduce_fn', reduce_fn)} is not a function; use one like jax.lax.max")
    given = None if operands.is_traced(init) else arguments.number("init", init)
    for functions, identity, ours in _KNOWN_FOLDS:
        if reduce_fn in functions and given == identity:  # which may be -inf beside integers
            return _pool(ours, x, window_shape, strides, padding).astype(x.dtype)
    start = operands.fill("init", init, x.dtype)

    def fold(x: Array, window: Any, **geometry: Any) -> Array:
        by_axis = {w.axis: w for w in window_plan(x.shape, window, geometry).windows}  # type: ignore[arg-type]
        found = [by_axis.get(axis) for axis in range(x.ndim)]
        per_axis = [(w.size, w.stride, (w.lo, w.hi)) if w else (1, 1, (0, 0)) for w in found]
        return lax.reduce_window(x, start, reduce_fn, *zip(*per_axis, strict=True))

    return _pool(fold, x, window_shape, strides, padding)


_KNOWN_FOLDS: list[tuple[Any, float, Any]] = [
    ((lax.max, jnp.maximum), -math.inf, jaxops.max_pool),
    ((lax.min, jnp.minimum), math.inf, jaxops.min_pool),
    ((lax.add, jnp.add), 0, jaxops.sum_pool),
    ((lax.mul, jnp.multiply), 1, jaxops.prod_pool),
]


def _pool(
    pool: Callable[..., Array], inputs: Any, window: Any, strides: Any, padding: Any, **options: Any
) -> Array:
    x, window = operands.array("inputs", inputs), arguments.integers("window_shape", window, 1)
    if not isinstance(window, tuple):
        raise BadType(f"{show('window_shape', window)} is not a sequence; give one size per axis")
    if len(window) >= x.ndim:
        raise BadValue(
            f"window_shape={window} leaves no features axis in input shape {x.shape}; "
            "add one, or use jaxops' own functions"
        )
    if not isinstance(padding, str):
        padding = arguments.pads("padding", padding, -MAX_SIZE, single_axis=False)
    if isinstance(padding, tuple) and len(padding) == len(window):  # Flax lets padding crop
        pairs = [arguments.pair(amount) for amount in padding]
        if min(map(min, pairs)) < 0:
            x = jaxops.pad(x, [(min(lo, 0), min(hi, 0)) for lo, hi in pairs])
        padding = [(max(lo, 0), max(hi, 0)) for lo, hi in pairs]
    strides = 1 if arguments.static("strides", strides) in (None, ()) else strides
    return pool(x, window, strides=strides, padding=padding, **options)
