"""Pools over sliding windows."""

from typing import Any, Unpack

from jax import Array
from jax.typing import ArrayLike

from jaxops._kernels.core.ranks import Interpolation
from jaxops._ops import cells
from jaxops._ops.checks import host, operands
from jaxops._ops.checks.operands import ArrayOrPair
from jaxops._ops.keywords import AnyPoolOptions, Names, PoolOptions, Reducing, taking_any_reduction
from jaxops._plan import arguments
from jaxops._plan.arguments import Ints
from jaxops._plan.filters import FilterPlan, check_min_count
from jaxops._plan.sizes import Shape
from jaxops._plan.windows import Geometry, WindowOptions


@taking_any_reduction
def pool(
    x: ArrayOrPair, reduction: Reducing, window: Ints, **options: Unpack[AnyPoolOptions]
) -> Array:
    """Any reduction over each sliding window. Padding and masked elements take no part.

    Args:
        x: An array of any rank. A reduction that picks an element keeps its dtype, and a sum or a
            product has that of `jnp.sum(x)`. The rest give floats. Half precision accumulates in
            float32.
        reduction: `"sum"`, `"prod"`, `"mean"` (or `"avg"`), `"max"`, `"min"`, `"var"`, `"std"`,
            `"cov"`, `"corr"`, `"lp"`, `"gem"`, `"logsumexp"`, `"median"`, `"quantile"`, `"first"`,
            `"last"` or `"mode"`, in any letter case. For `"cov"` and `"corr"`, `x` is a pair of
            arrays that broadcast together. Or your own function `(groups, x)`, as `jaxops.Groups`
            describes. `x` and the result may then be pytrees, and of the options from `mask` on it
            takes only `mask`, `empty` and `min_count`.
        window: The window's size. A sequence of n sizes pools the n axes before the last, or
            all axes if `x` has n. An int pools all axes but the first and the last.
        strides: The step between windows. Defaults to `window`.
        padding: An int, an int or a `(lo, hi)` pair per axis, or one of `"valid"`, `"same"`,
            `"same_lower"` and `"causal"`.
        dilation: The step between a window's taps.
        ceil_mode: Keep a last window that overhangs the end.
        axes: The axes to pool, in the order of the other options. Channels first is `(-2, -1)`.
        footprint: Static bools in the window's shape, with its axes in the order of `axes`. A tap
            where it is 0 takes no part.
        tap_weights: For a sum, a mean or a second moment such as a variance, a weight for each tap,
            shaped as a footprint is. One vector serves each axis whose window is not 1, as an outer
            product. They multiply `weights`, and may be traced.
        padding_mode: `"reflect"`, `"symmetric"`, `"edge"` or `"wrap"`, for padding that copies the
            input as `pad` does, and takes part. SciPy's `"reflect"` is our `"symmetric"`. It may
            have one entry for each pooled axis, `None` among them.
        mask: Nonzero where an element takes part. It broadcasts to `x`, and may lack its last axis.
        empty: The result for a group with too few elements. It defaults to the dtype's least value
            for a max or a log-sum-exp, its greatest for a min, 1 for a product, NaN for a
            correlation, and otherwise 0.
        min_count: A group that keeps fewer elements is empty, as with pandas' `min_periods`.
        weights: Real numbers shaped like a mask. A sum is `sum(weights * x)`, and a mean is that
            over `sum(weights)`. For a second moment or a quantile they are frequencies of 0 or
            more. All but a quantile are differentiable in them. A weight of 0 lets NaN through.
        count_include_pad: For a mean, count the taps on the declared padding in the divisor, as
            PyTorch and Flax do by default. Taps in the overhang of `ceil_mode` never count.
        return_indices: For a max, a min, the first or the last, also return that element's flat
            position over the pooled axes, or -1, as an int32 array of the result's shape.
        ddof: For a variance, a std or a covariance, divide by the count less this, which defaults
            to 0. A group with `ddof` elements or fewer is empty. pandas' default is 1.
        p: For `"lp"` (2 by default) and `"gem"` (3), a real number above 0, or inf. It may be
            traced, and so learned. An invalid traced `p` gives NaN. For `"gem"` over whole axes,
            an array, such as one exponent per channel, broadcasts to the axes that are not pooled.
        eps: For `"gem"`, the floor under `x`, 0 or more. It defaults to 1e-6.
        q: For `"quantile"`, a static number from 0 to 1, which has no default. Given a sequence,
            the result leads with an axis for it.
        method: For a median or a quantile, NumPy's `"linear"` (the default), `"lower"`, `"higher"`,
            `"nearest"`, `"midpoint"` or `"inverted_cdf"`. Only the last takes `weights`. Those that
            never lie between two elements keep the dtype, unless `empty` is NaN.

    Returns:
        An array of shape `pool_shape(x.shape, window, ...)`.

    Examples:
        >>> x = jnp.array([1.0, 5.0, 3.0, 9.0])
        >>> jaxops.pool(x, "quantile", 3, strides=1, padding="causal", q=0.25, min_count=2).tolist()
        [0.0, 2.0, 2.0, 4.0]
    """
    return over_windows(x, reduction, window, dict(options))


def over_windows(
    x: Any,
    reduction: Reducing,
    window: Ints,
    given: dict[str, Any],
    *,
    masks_only_nan: bool = False,
) -> Array:
    """`pool`, with what its caller knows of the mask."""
    geometry: Any = {key: given.pop(key) for key in Geometry.__annotations__ if key in given}
    footprint, mode = given.pop("footprint", None), given.pop("padding_mode", None)
    tap_weights = given.pop("tap_weights", None)

    def groups_for(shape: Shape) -> Any:
        windows = WindowOptions(window, **geometry).parsed()
        plan = operands.filter_plan(windows.plan(shape), windows, shape, footprint, mode)
        check_min_count(arguments.integer("min_count", given.get("min_count", 1), 1), plan.taps)
        if tap_weights is None:
            is_plain = plan == FilterPlan(plan.pool)
            return plan.pool._replace(masks_only_nan=masks_only_nan) if is_plain else plan
        weights = operands.tap_weights(tap_weights, plan.pool, windows.pooled_axes(shape))
        return cells.Grouped(plan, weights, host.taking_part(tap_weights, None))

    return cells.apply(x, reduction, groups_for, given, axes_from=(geometry.get("axes"), window))


named = Names(pool)


@named.extreme
def max_pool(x: ArrayLike, window: Ints, **options: Unpack[PoolOptions]) -> Array:
    """The largest element of each window.

    The first largest element in row-major order, or the first NaN, gets the index and the
    whole gradient. Padding and masked elements never win.

    Examples:
        >>> x = jnp.array([3.0, 9.0, 1.0, 4.0, 7.0, 2.0])
        >>> jaxops.max_pool(x, 3, strides=2, ceil_mode=True)
        Array([9., 7., 7.], dtype=float32)
        >>> jaxops.max_pool(jnp.ones((8, 32, 32, 3)), (2, 2)).shape
        (8, 16, 16, 3)
    """
    return pool(x, "max", window, **options)


@named.extreme
def min_pool(x: ArrayLike, window: Ints, **options: Unpack[PoolOptions]) -> Array:
    """The smallest element of each window.

    Examples:
        >>> jaxops.min_pool(jnp.array([3, 9, 4, 1]), 2, return_indices=True)
        (Array([3, 1], dtype=int32), Array([0, 3], dtype=int32))
    """
    return pool(x, "min", window, **options)


@named.cell
def avg_pool(
    x: ArrayLike,
    window: Ints,
    *,
    weights: ArrayLike | None = None,
    count_include_pad: bool = False,
    **options: Unpack[PoolOptions],
) -> Array:
    """The mean of each window.

    Examples:
        >>> jaxops.avg_pool(jnp.array([3.0, 6.0, 9.0, 12.0]), 3, strides=1, padding="same")
        Array([ 4.5,  6. ,  9. , 10.5], dtype=float32)
    """
    return pool(x, "mean", window, weights=weights, count_include_pad=count_include_pad, **options)


@named.cell
def sum_pool(
    x: ArrayLike, window: Ints, *, weights: ArrayLike | None = None, **options: Unpack[PoolOptions]
) -> Array:
    """The sum of each window. It is added in a tree, never as a difference of running totals.

    Examples:
        >>> jaxops.sum_pool(jnp.array([1, 2, 3, 4]), 3, strides=1, padding="causal")
        Array([1, 3, 6, 9], dtype=int32)
    """
    return pool(x, "sum", window, weights=weights, **options)


@named.cell
def prod_pool(x: ArrayLike, window: Ints, **options: Unpack[PoolOptions]) -> Array:
    """The product of each window. It does not overflow on the way, and is exact at zeros.

    Examples:
        >>> jax.grad(lambda x: jaxops.prod_pool(x, 2).sum())(jnp.array([2.0, 0.0, 4.0, 3.0]))
        Array([0., 2., 3., 4.], dtype=float32)
    """
    return pool(x, "prod", window, **options)


@named.cell
def lp_pool(
    x: ArrayLike, window: Ints, *, p: ArrayLike = 2, **options: Unpack[PoolOptions]
) -> Array:
    """The Lp norm of each window: `sum(abs(x) ** p) ** (1 / p)`.

    It does not overflow where the result fits, and zero elements get gradient 0.

    Examples:
        >>> jaxops.lp_pool(jnp.array([0.0, 0.0, -3.0, 4.0]), 2)
        Array([0., 5.], dtype=float32)
    """
    return pool(x, "lp", window, p=p, **options)


@named.cell
def var_pool(
    x: ArrayLike,
    window: Ints,
    *,
    weights: ArrayLike | None = None,
    ddof: int = 0,
    **options: Unpack[PoolOptions],
) -> Array:
    """The variance of each window. A large mean costs it no accuracy.

    Examples:
        >>> jaxops.var_pool(jnp.array([1e6, 1e6, 1e6 + 2]), 2, strides=1)
        Array([0., 1.], dtype=float32)
    """
    return pool(x, "var", window, weights=weights, ddof=ddof, **options)


@named.cell
def std_pool(
    x: ArrayLike,
    window: Ints,
    *,
    weights: ArrayLike | None = None,
    ddof: int = 0,
    **options: Unpack[PoolOptions],
) -> Array:
    """The standard deviation of each window. On a constant window it is 0, as is its gradient.

    Examples:
        >>> jaxops.std_pool(jnp.array([5.0, 5.0, 9.0]), 2, strides=1)
        Array([0., 2.], dtype=float32)
    """
    return pool(x, "std", window, weights=weights, ddof=ddof, **options)


@named.cell
def median_pool(
    x: ArrayLike,
    window: Ints,
    *,
    method: Interpolation = "linear",
    weights: ArrayLike | None = None,
    **options: Unpack[PoolOptions],
) -> Array:
    """The median of each window: for an even count, the mean of the middle two.

    The gradient goes to the middle element or two, with ties as a stable sort leaves them. A window
    that holds NaN gives NaN.

    Examples:
        >>> jaxops.median_pool(jnp.array([1, 2, 99, 4, 5]), 3, strides=1, padding="same")
        Array([1.5, 2. , 4. , 5. , 4.5], dtype=float32)
    """
    return pool(x, "median", window, method=method, weights=weights, **options)
