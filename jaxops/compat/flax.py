"""Flax's pooling functions, with its signatures and defaults. Change the import, and no more.

Where Flax is wrong, these are right: half-precision and integer averages, explicit padding with
several batch axes, and the gradient at NaN. The porting page of the manual lists each difference.
"""

from collections.abc import Callable, Sequence
from typing import Any

from jax import Array
from jax.typing import ArrayLike

import jaxops
from jaxops._ops import operands
from jaxops._plan import arguments
from jaxops._plan.arguments import Pads
from jaxops._plan.errors import BadType, BadValue, public, show
from jaxops._plan.sizes import MAX_SIZE

__all__ = ["avg_pool", "max_pool", "min_pool"]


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
    strides = 1 if arguments.plain("strides", strides) in (None, ()) else strides
    return pool(x, window, strides=strides, padding=padding, **options)
