"""RoIAlign.

A bin is a weighted sum of pixels, and along each axis the weights are piecewise linear in the
box. So every derivative is such a sum too, with the weights' slopes on one axis or both.
"""

import dataclasses
import functools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxops._kernels.core.arithmetic import displacement
from jaxops._kernels.core.dtypes import mean_dtype, wide_dtype
from jaxops._kernels.core.indexing import as_index, split_axis, with_rank
from jaxops._kernels.methods.regions import Boxes, Regions, Slopes
from jaxops._kernels.methods.sampling import Interval
from jaxops._kernels.routines.derivatives import Linear
from jaxops._kernels.routines.dispatch import op_program
from jaxops._plan.layout.regions import RegionPlan
from jaxops._plan.sizes import resized

# Coordinates are held within this, so that their differences are finite.
FAR = 1e30


@op_program
def roi_align(plan: RegionPlan, x: Array, boxes: Array, *, scale: float, aligned: bool) -> Array:
    x = jnp.moveaxis(x.astype(mean_dtype(x.dtype)), plan.height_and_width, (1, 2))
    if 0 in (*plan.boxes, *x.shape):
        return lax.full_like(x, 0, shape=plan.output_shape)
    boxes = boxes.astype(np.promote_types(*(wide_dtype(mean_dtype(a.dtype)) for a in (x, boxes))))
    align = functools.partial(_align, plan, scale=scale, aligned=aligned)
    if len(plan.boxes) == 1:
        y = align(x, boxes[:, 0], boxes[:, 1:])
    else:
        y = jax.vmap(align)(x[:, None], jnp.zeros_like(boxes[..., 0]), boxes)
    return jnp.moveaxis(y, (-3, -2), [axis - 4 for axis in plan.height_and_width])


def _align(
    plan: RegionPlan, x: Array, image: Array, corners: Array, *, scale: float, aligned: bool
) -> Array:
    is_padding = (image < 0) | (image >= as_index(x.shape[0]).astype(image.dtype))
    is_sound = ~is_padding & jnp.isfinite(corners).all(1) & jnp.isfinite(image)
    # 0 for a finite box and NaN for any other, with no NaN constant for `debug_nans` to see.
    poison = lax.stop_gradient(jnp.where(is_padding, 0, (corners * 0).sum(1) + image * 0))
    corners = jnp.clip(jnp.where(is_sound[:, None], corners, 0.0) * scale, -FAR, FAR) - aligned / 2

    def side(start: Array, stop: Array, bins: int) -> Interval:
        length = stop - start
        length = length if aligned else jnp.where(length < 1, 1.0, length)
        # XLA divides by multiplying with the reciprocal, so a step that should be a whole number
        # may come out just above it. A bin takes ceil(step) samples, and would gain one.
        step, whole = length / bins, jnp.round(lax.stop_gradient(length) / bins)
        is_past = (step > whole) & (length <= whole * bins)
        return Interval(start, jnp.where(is_past, whole + displacement(step), step))

    x1, y1, x2, y2 = corners.T
    image = jnp.where(is_sound, image, 0).astype(np.int32)
    plan = RegionPlan(x.shape, image.shape, (1, 2), plan.bins, plan.samples)
    y = Blend()(plan, x, Boxes(image, side(y1, y2, plan.bins[0]), side(x1, x2, plan.bins[1])))
    return jnp.where(with_rank(is_sound, 4), y, with_rank(poison, 4).astype(y.dtype))


@dataclass(frozen=True)
class Blend(Linear[RegionPlan, Regions]):
    slopes: Slopes = (None, None)

    def forward(self, method: Regions, x: Array, boxes: Boxes) -> Array:
        return method.blend(x, boxes, self.slopes).astype(x.dtype)

    def backward(self, method: Regions, g: Array, boxes: Boxes) -> Array:
        return method.unblend(g, boxes, self.slopes).astype(g.dtype)

    def through_others(self, plan: RegionPlan, arrays: Any, tangents: Any) -> list[Array]:
        (first, boxes), terms = arrays, []
        for axis, side in enumerate(tangents[1][1:]):
            for name, tangent in side._asdict().items():
                if tangent is None or self.slopes[axis]:
                    continue
                steeper = dataclasses.replace(self, slopes=resized(self.slopes, {axis: name}))
                tangent = with_rank(tangent, 4).astype(first.dtype)
                if self.is_transposed:
                    terms.append(steeper(plan, first * tangent, boxes))
                else:
                    terms.append(steeper(plan, first, boxes) * tangent)
        return terms

    def merges_batch(self, is_mapped: Sequence[bool]) -> bool:
        """Boxes on shared images are more boxes, whose gradients add up in one copy of those."""
        return not self.is_transposed and not is_mapped[0]

    def merged_batch(self, plan: RegionPlan, arrays: Any) -> Array:
        x, boxes = arrays
        shape = jnp.broadcast_shapes(*(a.shape for a in jax.tree.leaves(boxes)))
        if 0 in shape:
            return lax.full_like(x, 0, shape=(shape[0], *plan.pooled_shape))
        boxes = jax.tree.map(lambda a: jnp.broadcast_to(a, shape).ravel(), boxes)
        return split_axis(self(plan._replace(boxes=boxes.image.shape), x, boxes), 0, *shape)
