"""Pools over whole spatial axes."""

from typing import cast

from jax import Array
from jax.typing import ArrayLike

from jaxops._kernels import power_means, powers
from jaxops._kernels.algebra import Op
from jaxops._ops import families, operands
from jaxops._ops.operands import Numbers
from jaxops._plan import arguments
from jaxops._plan.arguments import Ints
from jaxops._plan.errors import public
from jaxops._plan.reductions import global_options


@public
def global_avg_pool(
    x: ArrayLike,
    *,
    axes: Ints | None = None,
    mask: ArrayLike | None = None,
    weights: ArrayLike | None = None,
    empty: ArrayLike | None = None,
    keepdims: bool = False,
) -> Array:
    """The mean over the spatial axes.

    Args:
        x: An array, by default of shape `(batch, ..., channels)`.
        axes: The axes to pool. Defaults to all but the first and the last.
        mask: Nonzero where an element takes part. It has the rank of `x` and broadcasts, or
            has the shape of `x` without the last axis, as a tokenizer's attention mask does.
        weights: Real numbers, shaped like a mask, for `sum(weights * x) / sum(weights)`.
        empty: The result where no element takes part, or the weights sum to 0. Defaults to 0.
        keepdims: Keep the pooled axes, with length 1.

    Returns:
        A float array of shape `global_pool_shape(x.shape, ...)`.

    Examples:
        >>> jaxops.global_avg_pool(jnp.ones((8, 7, 7, 512))).shape
        (8, 512)
    """
    x = operands.array("x", x)
    plan = global_options(axes, keepdims).plan(x.shape)
    return families.mean(plan, x, mask, weights, empty)


@public
def global_max_pool(
    x: ArrayLike,
    *,
    axes: Ints | None = None,
    mask: ArrayLike | None = None,
    empty: ArrayLike | None = None,
    keepdims: bool = False,
) -> Array:
    """The largest element over the spatial axes, which are those of `global_avg_pool`.

    Args:
        empty: The result where no element takes part. Defaults to the dtype's least value.

    Returns:
        An array of shape `global_pool_shape(x.shape, ...)` and the dtype of `x`.

    Examples:
        >>> x = jnp.array([[[1.0], [5.0]], [[2.0], [3.0]]])
        >>> jaxops.global_max_pool(x, mask=jnp.array([[1, 0], [0, 0]]), empty=0).tolist()
        [[1.0], [0.0]]
    """
    x = operands.ordered(x)
    plan = global_options(axes, keepdims).plan(x.shape)
    keep = operands.mask(mask, plan)
    return cast(Array, families.extreme("global_max_pool", Op.MAX, plan, x, keep, empty, False))


@public
def gem_pool(
    x: ArrayLike,
    *,
    p: Numbers = 3,
    eps: float = 1e-6,
    axes: Ints | None = None,
    mask: ArrayLike | None = None,
    keepdims: bool = False,
) -> Array:
    """The generalised mean over the spatial axes: `mean(maximum(x, eps) ** p) ** (1 / p)`.

    It does not overflow where the result fits. The axes are those of `global_avg_pool`.

    Args:
        p: A real number above 0, or inf: 1 is the mean and inf the maximum. It may be traced,
            and so learned. An invalid traced `p` gives NaN. An array, such as one exponent per
            channel, broadcasts to the axes that are not pooled.
        eps: The floor under `x`, 0 or more.

    Returns:
        A float array of shape `global_pool_shape(x.shape, ...)`.

    Examples:
        >>> jaxops.gem_pool(jnp.array([50, 60], jnp.float16)).item()
        55.4375
    """
    x = operands.ordered(x)
    plan = global_options(axes, keepdims).plan(x.shape)
    p = operands.reals("p", p, arguments.exponent, plan._replace(keepdims=False).output_shape)
    keep, eps = operands.mask(mask, plan), operands.reals("eps", eps, arguments.epsilon)
    return power_means.gem_pool(plan, x, keep, p, eps, or_infinite=powers.may_be_infinite(p))
