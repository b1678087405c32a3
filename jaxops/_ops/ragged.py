"""Ragged batches, whose sequences are padded to one length."""

from typing import Any, Unpack

from jax import Array
from jax.typing import ArrayLike

from jaxops._kernels.layout import ragged as programs
from jaxops._ops.checks import operands
from jaxops._ops.checks.guessing import unless_mapped
from jaxops._ops.keywords import MaskOptions, spelled_out
from jaxops._plan import arguments
from jaxops._plan.arguments import Ints, ShapeLike
from jaxops._plan.errors import BadType, public
from jaxops._plan.filters import check_min_count
from jaxops._plan.windows import Padding, WindowOptions, lengths_rule, mask_plan


@spelled_out
def pool_mask(
    mask: ArrayLike,
    shape: ShapeLike,
    window: Ints,
    *,
    min_count: int = 1,
    **options: Unpack[MaskOptions],
) -> Array:
    """The mask of a pool's output: true where a window keeps at least `min_count` elements.

    Args:
        mask: The mask of the pool's input.
        shape: The shape of the data, so that the axes resolve as they do in the pool.

    Returns:
        Bools of the mask's rank, with every pooled axis at full length. A mask that ends before a
        pooled axis gains axes up to it.

    Examples:
        >>> jaxops.pool_mask(jnp.array([[1, 0, 0, 0], [1, 1, 1, 0]]), (2, 4, 64), 2).tolist()
        [[True, False], [True, True]]
    """
    keep, min_count = operands.flags(mask), arguments.integer("min_count", min_count, 1)
    geometry: Any = dict(options)
    footprint, mode = geometry.pop("footprint", None), geometry.pop("padding_mode", None)
    shape = arguments.shape(shape)
    pool = mask_plan(keep.shape, shape, window, geometry)
    windows = WindowOptions(window, **geometry).parsed()
    plan = operands.filter_plan(pool, windows, shape, footprint, mode)
    check_min_count(min_count, plan.taps)
    keep = unless_mapped(keep, windows.axes, window, shape)
    return programs.pool_mask(plan, keep, min_count=min_count)


@public
def pool_lengths(
    lengths: ArrayLike,
    window: Ints,
    *,
    strides: Ints | None = None,
    padding: Padding = "valid",
    dilation: Ints = 1,
    ceil_mode: bool = False,
) -> Array:
    """The number of outputs that each sequence of a batch would have had alone, along one axis.

    A pooled mask is true for any window that touches a sequence, so it can be longer than this. The
    geometry is that of `pool`.

    Args:
        lengths: Integers of any shape, which may be traced.

    Returns:
        Integers of that shape. A sequence that is empty, or too short for a window, has 0.

    Examples:
        >>> jaxops.pool_lengths(jnp.array([7, 2, 0]), 3, strides=2).tolist()
        [3, 0, 0]
    """
    lengths = operands.array("lengths", lengths)
    if lengths.dtype.kind not in "iu":
        raise BadType(f"lengths has dtype {lengths.dtype}; pass integers, such as mask.sum(1)")
    options = WindowOptions(
        window, strides=strides, padding=padding, dilation=dilation, ceil_mode=ceil_mode, axes=0
    )
    shift, stride = lengths_rule(options)
    return programs.pool_lengths(lengths, shift=shift, stride=stride)
