"""Pools over segments: groups of elements that are named by ids."""

import dataclasses
import functools
from typing import Any, Unpack

import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from jaxops._kernels.reductions import softmax
from jaxops._ops import cells
from jaxops._ops.checks import host, operands
from jaxops._ops.checks.operands import ArrayOrPair
from jaxops._ops.keywords import Names, OwnOptions, Reducing, SegmentOptions, taking_any_reduction
from jaxops._ops.windows import pool
from jaxops._plan import arguments
from jaxops._plan.errors import public
from jaxops._plan.segments import SegmentPlan, segment_plan
from jaxops._plan.sizes import MAX_SIZE, Shape, known


@taking_any_reduction
def segment_reduce(
    x: ArrayOrPair,
    reduction: Reducing,
    segment_ids: ArrayLike,
    num_segments: int,
    *,
    indices_are_sorted: bool = False,
    **options: Unpack[OwnOptions],
) -> Array:
    """Any reduction over each segment. The reduction and its options are those of `pool`.

    Args:
        x: An array whose leading axes are those of `segment_ids`.
        segment_ids: Integers, which may be traced. Its last axis is the one reduced, and any before
            it are batch axes: `(nodes,)` for graphs, `(batch, tokens)` for packed sequences. A
            batch axis of 1 shares the ids. A negative id takes no part. One of `num_segments` or
            more is an error in a list or a NumPy array, and takes no part in a JAX array.
        num_segments: The length of the reduced axis in the result. It is static.
        indices_are_sorted: A promise that the ids in range ascend. It is not used.
        mask: Nonzero where an element takes part. It has the shape of `segment_ids`, or the rank
            of `x`.

    Returns:
        An array of shape `segment_shape(x.shape, segment_ids.shape, num_segments)`.

    Examples:
        >>> jaxops.segment_reduce(jnp.array([1, 9, 2, 4]), "median", jnp.array([0, 0, 0, 2]), 3)
        Array([2., 0., 4.], dtype=float32)
    """
    plan_for = functools.partial(
        _plan, segment_ids, num_segments, indices_are_sorted, options.get("mask")
    )
    return cells.apply(x, reduction, plan_for, options)


named = Names(pool, segment_reduce)


@named.cell
def segment_sum(
    x: ArrayLike,
    segment_ids: ArrayLike,
    num_segments: int,
    *,
    weights: ArrayLike | None = None,
    **options: Unpack[SegmentOptions],
) -> Array:
    """The sum of each segment.

    Examples:
        >>> jaxops.segment_sum(jnp.array([1, 2, 4]), jnp.array([0, 0, 2]), 3)
        Array([3, 0, 4], dtype=int32)
    """
    return segment_reduce(x, "sum", segment_ids, num_segments, weights=weights, **options)


@named.cell
def segment_mean(
    x: ArrayLike,
    segment_ids: ArrayLike,
    num_segments: int,
    *,
    weights: ArrayLike | None = None,
    **options: Unpack[SegmentOptions],
) -> Array:
    """The mean of each segment.

    Examples:
        >>> jaxops.segment_mean(jnp.array([1, 2, 4]), jnp.array([0, 0, 2]), 3)
        Array([1.5, 0. , 4. ], dtype=float32)
    """
    return segment_reduce(x, "mean", segment_ids, num_segments, weights=weights, **options)


@named.cell
def segment_prod(
    x: ArrayLike, segment_ids: ArrayLike, num_segments: int, **options: Unpack[SegmentOptions]
) -> Array:
    """The product of each segment. It does not overflow on the way, and is exact at zeros.

    Examples:
        >>> jaxops.segment_prod(jnp.array([3, 2, 4]), jnp.array([0, 0, 2]), 3)
        Array([6, 1, 4], dtype=int32)
    """
    return segment_reduce(x, "prod", segment_ids, num_segments, **options)


@named.extreme
def segment_max(
    x: ArrayLike, segment_ids: ArrayLike, num_segments: int, **options: Unpack[SegmentOptions]
) -> Array:
    """The largest element of each segment. The first, or the first NaN, gets the whole gradient.

    Examples:
        >>> jaxops.segment_max(jnp.array([1, 2, 4]), jnp.array([0, 0, 2]), 3, empty=0)
        Array([2, 0, 4], dtype=int32)
    """
    return segment_reduce(x, "max", segment_ids, num_segments, **options)


@named.extreme
def segment_min(
    x: ArrayLike, segment_ids: ArrayLike, num_segments: int, **options: Unpack[SegmentOptions]
) -> Array:
    """The smallest element of each segment.

    Examples:
        >>> jaxops.segment_min(jnp.array([1.0, 2.0, 4.0]), jnp.array([0, 0, 2]), 3)
        Array([ 1., inf,  4.], dtype=float32)
    """
    return segment_reduce(x, "min", segment_ids, num_segments, **options)


@named.cell
def segment_var(
    x: ArrayLike,
    segment_ids: ArrayLike,
    num_segments: int,
    *,
    weights: ArrayLike | None = None,
    ddof: int = 0,
    **options: Unpack[SegmentOptions],
) -> Array:
    """The variance of each segment.

    Examples:
        >>> jaxops.segment_var(jnp.array([1, 5, 4]), jnp.array([0, 0, 2]), 3)
        Array([4., 0., 0.], dtype=float32)
    """
    return segment_reduce(
        x, "var", segment_ids, num_segments, weights=weights, ddof=ddof, **options
    )


@named.cell
def segment_std(
    x: ArrayLike,
    segment_ids: ArrayLike,
    num_segments: int,
    *,
    weights: ArrayLike | None = None,
    ddof: int = 0,
    **options: Unpack[SegmentOptions],
) -> Array:
    """The standard deviation of each segment.

    Examples:
        >>> jaxops.segment_std(jnp.array([1, 5, 4]), jnp.array([0, 0, 2]), 3)
        Array([2., 0., 0.], dtype=float32)
    """
    return segment_reduce(
        x, "std", segment_ids, num_segments, weights=weights, ddof=ddof, **options
    )


@public
def segment_softmax(
    x: ArrayLike,
    segment_ids: ArrayLike,
    num_segments: int,
    *,
    indices_are_sorted: bool = False,
    mask: ArrayLike | None = None,
) -> Array:
    """The softmax within each segment. The arguments are those of `segment_reduce`.

    Returns:
        A float array of the shape of `x`. It is 0 for elements that take no part, and throughout a
        segment that is all -inf.

    Examples:
        >>> jaxops.segment_softmax(jnp.array([1e+30, 1e+30, 7]), jnp.array([0, 0, 2]), 3)
        Array([0.5, 0.5, 1. ], dtype=float32)
    """
    x = operands.ordered(operands.unmasked(x, mask))
    plan = _plan(segment_ids, num_segments, indices_are_sorted, mask, x.shape)
    plan = dataclasses.replace(plan, per_element=True)
    return softmax.softmax(plan, x, operands.mask(mask, plan))


def _plan(
    segment_ids: Any, num_segments: Any, indices_are_sorted: Any, mask: Any, shape: Shape
) -> SegmentPlan:
    ids = operands.integers("segment_ids", segment_ids, "cast it to integers")
    plan = segment_plan(shape, ids.shape, num_segments)
    arguments.flag("indices_are_sorted", indices_are_sorted)
    if ids.dtype.itemsize > 4:  # an id beyond int32 must not wrap into range
        ids = jnp.where((ids < 0) | (ids > MAX_SIZE), np.int32(-1), ids.astype(np.int32))
    plan = dataclasses.replace(plan, ids=ids.astype(np.int32))
    if known(plan.count):
        operands.mask(mask, plan)  # which must fit before it can say which ids count
        host.check_ids(segment_ids, plan.count, mask)
    return plan
