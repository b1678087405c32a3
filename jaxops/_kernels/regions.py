"""RoIAlign.

A bin is a weighted sum of pixels, and along each axis the weights are piecewise linear in the
box. So every derivative is such a sum too, with the weights' slopes on one axis or both.
"""

import functools
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxops._kernels.algebra import mean_dtype, wide_dtype
from jaxops._kernels.derivatives import linear
from jaxops._kernels.dispatch import kernel
from jaxops._kernels.indexing import as_index, with_rank
from jaxops._kernels.portable.regions import Boxes, Regions, Slopes
from jaxops._kernels.portable.sampling import Side
from jaxops._kernels.routines import Routine
from jaxops._plan.regions import RegionPlan

# Coordinates are held within this, so that their differences are finite.
FAR = 1e30


@kernel
def roi_align(plan: RegionPlan, x: Array, boxes: Array, *, scale: float, aligned: bool) -> Array:
    x = jnp.moveaxis(x.astype(mean_dtype(x.dtype)), plan.height_and_width, (1, 2))
    if 0 in (*plan.boxes, *x.shape):
        return lax.full_like(x, 0, shape=plan.output_shape)
    boxes = boxes.astype(np.promote_types(*(wide_dtype(mean_dtype(a.dtype)) for a in (x, boxes))))
    align = functools.partial(_align, plan, scale=scale, aligned=aligned)
    if len(plan.boxes) == 1:
        y = align(x, boxes[:, 0], boxes[:, 1:])
    else:
        y = jax.vmap(lambda x, corners: align(x[None], jnp.zeros_like(corners[:, 0]), corners))(
            x, boxes
        )
    return jnp.moveaxis(y, (-3, -2), [axis - 4 for axis in plan.height_and_width])


def _align(
    plan: RegionPlan, x: Array, image: Array, corners: Array, *, scale: float, aligned: bool
) -> Array:
    is_padding = (image < 0) | (image >= as_index(x.shape[0]).astype(image.dtype))
    is_sound = ~is_padding & jnp.isfinite(corners).all(1) & jnp.isfinite(image)
    # 0 for a finite box and NaN for any other, with no NaN constant for `debug_nans` to see.
    poison = lax.stop_gradient(jnp.where(is_padding, 0, (corners * 0).sum(1) + image * 0))
    corners = jnp.clip(jnp.where(is_sound[:, None], corners, 0) * scale, -FAR, FAR) - aligned / 2

    def side(start: Array, stop: Array, bins: int) -> Side:
        length = stop - start
        return Side(start, (length if aligned else jnp.where(length < 1, 1, length)) / bins)

    x1, y1, x2, y2 = corners.T
    image = jnp.where(is_sound, image, 0).astype(np.int32)
    plan = RegionPlan(x.shape, image.shape, (1, 2), plan.bins, plan.samples)
    sides = *side(y1, y2, plan.bins[0]), *side(x1, x2, plan.bins[1])
    y = _blended(plan, x, image, *sides, slopes=(None, None))
    return jnp.where(with_rank(is_sound, 4), y, with_rank(poison, 4).astype(y.dtype))


def _blend(method: Regions, x: Array, image: Array, *sides: Array, slopes: Slopes) -> Array:
    return method.blend(x, Boxes(image, Side(*sides[:2]), Side(*sides[2:])), slopes).astype(x.dtype)


def _unblend(method: Regions, g: Array, image: Array, *sides: Array, slopes: Slopes) -> Array:
    boxes = Boxes(image, Side(*sides[:2]), Side(*sides[2:]))
    return method.unblend(g, boxes, slopes).astype(g.dtype)


def _rule(routine: Routine, plan: RegionPlan, arrays: Any, tangents: Any, *, slopes: Slopes) -> Any:
    first, *boxes = arrays
    terms = [] if tangents[0] is None else [routine(plan, tangents[0], *boxes, slopes=slopes)]
    numbers = [(axis, name) for axis in (0, 1) for name in Side._fields]
    for (axis, name), tangent in zip(numbers, tangents[2:], strict=True):
        if tangent is None or slopes[axis]:
            continue
        steeper = (name, slopes[1]) if axis == 0 else (slopes[0], name)
        tangent = with_rank(tangent, 4).astype(first.dtype)
        if routine is _blended:
            terms.append(routine(plan, *arrays, slopes=steeper) * tangent)
        else:
            terms.append(routine(plan, first * tangent, *boxes, slopes=steeper))
    tangent = functools.reduce(lax.add, terms) if terms else None
    return routine(plan, *arrays, slopes=slopes), tangent


_blended, _unblended = linear("region", _blend, _unblend)
_blended.jvp = functools.partial(_rule, _blended)
_unblended.jvp = functools.partial(_rule, _unblended)
