"""Pools over segments: groups of elements that are named by ids."""

import dataclasses
from typing import Any, Literal, overload

import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from jaxops._kernels import products, softmax, sums
from jaxops._kernels.algebra import Op, mean_dtype
from jaxops._ops import families, operands
from jaxops._ops.operands import Indexed
from jaxops._plan import arguments
from jaxops._plan.errors import public
from jaxops._plan.segments import SegmentPlan, check_segment_mask, segment_plan
from jaxops._plan.sizes import MAX_SIZE


@public
def segment_sum(
    x: ArrayLike,
    segment_ids: ArrayLike,
    num_segments: int,
    *,
    indices_are_sorted: bool = False,
    mask: ArrayLike | None = None,
) -> Array:
    """The sum of each segment.

    Args:
        x: An array whose leading axes are those of `segment_ids`.
        segment_ids: Integers, which may be traced. Its last axis is the one reduced, and any before
            it are batch axes: `(nodes,)` for graphs, `(batch, tokens)` for packed sequences. A
            batch axis of 1 shares the ids. An id out of range, or negative, takes no part.
        num_segments: The length of the reduced axis in the result. It is static.
        indices_are_sorted: A promise that the ids in range ascend. No method needs it.
        mask: Nonzero where an element takes part. It has the shape of `segment_ids`, or the rank
            of `x`.

    Returns:
        An array of shape `segment_shape(x.shape, segment_ids.shape, num_segments)`, in the dtype
        of `jnp.sum(x)`.

    Examples:
        >>> jaxops.segment_sum(jnp.array([1, 2, 4]), jnp.array([0, 0, 2]), 3)
        Array([3, 0, 4], dtype=int32)
    """
    x = operands.array("x", x)
    plan, keep = _grouped(x, segment_ids, num_segments, indices_are_sorted, mask)
    return sums.total(plan, x, keep)


@public
def segment_mean(
    x: ArrayLike,
    segment_ids: ArrayLike,
    num_segments: int,
    *,
    indices_are_sorted: bool = False,
    mask: ArrayLike | None = None,
    empty: ArrayLike | None = None,
) -> Array:
    """The mean of each segment. The other arguments are those of `segment_sum`.

    Args:
        empty: The result for a segment with no element. Defaults to 0.

    Examples:
        >>> jaxops.segment_mean(jnp.array([1, 2, 4]), jnp.array([0, 0, 2]), 3)
        Array([1.5, 0. , 4. ], dtype=float32)
    """
    x = operands.array("x", x)
    plan, keep = _grouped(x, segment_ids, num_segments, indices_are_sorted, mask)
    return sums.average(plan, x, keep, operands.empty(empty, mean_dtype(x.dtype)))


@public
def segment_prod(
    x: ArrayLike,
    segment_ids: ArrayLike,
    num_segments: int,
    *,
    indices_are_sorted: bool = False,
    mask: ArrayLike | None = None,
) -> Array:
    """The product of each segment. It does not overflow on the way, and is exact at zeros.

    The arguments are those of `segment_sum`.

    Examples:
        >>> jaxops.segment_prod(jnp.array([3, 2, 4]), jnp.array([0, 0, 2]), 3)
        Array([6, 1, 4], dtype=int32)
    """
    x = operands.array("x", x)
    plan, keep = _grouped(x, segment_ids, num_segments, indices_are_sorted, mask)
    return products.product(plan, x, keep)


@overload
def segment_max(
    x: ArrayLike,
    segment_ids: ArrayLike,
    num_segments: int,
    *,
    indices_are_sorted: bool = False,
    mask: ArrayLike | None = None,
    empty: ArrayLike | None = None,
    return_indices: Literal[False] = False,
) -> Array: ...
@overload
def segment_max(
    x: ArrayLike,
    segment_ids: ArrayLike,
    num_segments: int,
    *,
    indices_are_sorted: bool = False,
    mask: ArrayLike | None = None,
    empty: ArrayLike | None = None,
    return_indices: Literal[True],
) -> Indexed: ...
@overload
def segment_max(
    x: ArrayLike,
    segment_ids: ArrayLike,
    num_segments: int,
    *,
    indices_are_sorted: bool = False,
    mask: ArrayLike | None = None,
    empty: ArrayLike | None = None,
    return_indices: bool,
) -> Array | Indexed: ...
@public
def segment_max(
    x: ArrayLike,
    segment_ids: ArrayLike,
    num_segments: int,
    *,
    indices_are_sorted: bool = False,
    mask: ArrayLike | None = None,
    empty: ArrayLike | None = None,
    return_indices: bool = False,
) -> Array | Indexed:
    """The largest element of each segment. The first, or the first NaN, gets the whole gradient.

    The other arguments are those of `segment_sum`.

    Args:
        empty: The result for a segment with no element. Defaults to the dtype's least value.
        return_indices: Also return each winner's position along the reduced axis, or -1.

    Examples:
        >>> jaxops.segment_max(jnp.array([1, 2, 4]), jnp.array([0, 0, 2]), 3, empty=0)
        Array([2, 0, 4], dtype=int32)
    """
    x = operands.ordered(x)
    plan, keep = _grouped(x, segment_ids, num_segments, indices_are_sorted, mask)
    return families.extreme("segment_max", Op.MAX, plan, x, keep, empty, return_indices)


@overload
def segment_min(
    x: ArrayLike,
    segment_ids: ArrayLike,
    num_segments: int,
    *,
    indices_are_sorted: bool = False,
    mask: ArrayLike | None = None,
    empty: ArrayLike | None = None,
    return_indices: Literal[False] = False,
) -> Array: ...
@overload
def segment_min(
    x: ArrayLike,
    segment_ids: ArrayLike,
    num_segments: int,
    *,
    indices_are_sorted: bool = False,
    mask: ArrayLike | None = None,
    empty: ArrayLike | None = None,
    return_indices: Literal[True],
) -> Indexed: ...
@overload
def segment_min(
    x: ArrayLike,
    segment_ids: ArrayLike,
    num_segments: int,
    *,
    indices_are_sorted: bool = False,
    mask: ArrayLike | None = None,
    empty: ArrayLike | None = None,
    return_indices: bool,
) -> Array | Indexed: ...
@public
def segment_min(
    x: ArrayLike,
    segment_ids: ArrayLike,
    num_segments: int,
    *,
    indices_are_sorted: bool = False,
    mask: ArrayLike | None = None,
    empty: ArrayLike | None = None,
    return_indices: bool = False,
) -> Array | Indexed:
    """The smallest element of each segment.

    The arguments are those of `segment_max`. `empty` defaults to the dtype's greatest value.

    Examples:
        >>> jaxops.segment_min(jnp.array([1.0, 2.0, 4.0]), jnp.array([0, 0, 2]), 3)
        Array([ 1., inf,  4.], dtype=float32)
    """
    x = operands.ordered(x)
    plan, keep = _grouped(x, segment_ids, num_segments, indices_are_sorted, mask)
    return families.extreme("segment_min", Op.MIN, plan, x, keep, empty, return_indices)


@public
def segment_var(
    x: ArrayLike,
    segment_ids: ArrayLike,
    num_segments: int,
    *,
    indices_are_sorted: bool = False,
    mask: ArrayLike | None = None,
    ddof: int = 0,
    empty: ArrayLike | None = None,
) -> Array:
    """The variance of each segment. The other arguments are those of `segment_sum`.

    Args:
        ddof: Divide by the number of elements less this.
        empty: The result for a segment with `ddof` elements or fewer. Defaults to 0.

    Examples:
        >>> jaxops.segment_var(jnp.array([1, 5, 4]), jnp.array([0, 0, 2]), 3)
        Array([4., 0., 0.], dtype=float32)
    """
    x = operands.array("x", x)
    plan, keep = _grouped(x, segment_ids, num_segments, indices_are_sorted, mask)
    return families.variance(plan, x, keep, ddof, empty, root=False)


@public
def segment_std(
    x: ArrayLike,
    segment_ids: ArrayLike,
    num_segments: int,
    *,
    indices_are_sorted: bool = False,
    mask: ArrayLike | None = None,
    ddof: int = 0,
    empty: ArrayLike | None = None,
) -> Array:
    """The standard deviation of each segment. The arguments are those of `segment_var`.

    Examples:
        >>> jaxops.segment_std(jnp.array([1, 5, 4]), jnp.array([0, 0, 2]), 3)
        Array([2., 0., 0.], dtype=float32)
    """
    x = operands.array("x", x)
    plan, keep = _grouped(x, segment_ids, num_segments, indices_are_sorted, mask)
    return families.variance(plan, x, keep, ddof, empty, root=True)


@public
def segment_softmax(
    x: ArrayLike,
    segment_ids: ArrayLike,
    num_segments: int,
    *,
    indices_are_sorted: bool = False,
    mask: ArrayLike | None = None,
) -> Array:
    """The softmax within each segment. The arguments are those of `segment_sum`.

    Returns:
        A float array of the shape of `x`. It is 0 for elements that take no part, and throughout a
        segment that is all -inf.

    Examples:
        >>> jaxops.segment_softmax(jnp.array([1e+30, 1e+30, 7]), jnp.array([0, 0, 2]), 3)
        Array([0.5, 0.5, 1. ], dtype=float32)
    """
    x = operands.ordered(x)
    plan, keep = _grouped(x, segment_ids, num_segments, indices_are_sorted, mask)
    return softmax.softmax(dataclasses.replace(plan, per_element=True), x, keep)


def _grouped(
    x: Array, segment_ids: Any, num_segments: Any, indices_are_sorted: Any, mask: Any
) -> tuple[SegmentPlan, Array | None]:
    ids = operands.integers("segment_ids", segment_ids, "cast it to integers")
    plan = segment_plan(x.shape, ids.shape, num_segments)
    arguments.flag("indices_are_sorted", indices_are_sorted)
    keep = None if mask is None else operands.flags(mask)
    if keep is not None:
        check_segment_mask(keep.shape, x.shape, ids.shape)
    if ids.dtype.itemsize > 4:  # an id beyond int32 must not wrap into range
        ids = jnp.where((ids < 0) | (ids > MAX_SIZE), np.int32(-1), ids.astype(np.int32))
    return dataclasses.replace(plan, ids=ids.astype(np.int32)), keep
