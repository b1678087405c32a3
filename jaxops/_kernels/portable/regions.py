"""Boxes as products with dense weights, which needs no loop."""

import math
from typing import NamedTuple, TypeAlias

import jax
import jax.numpy as jnp
from jax import Array

from jaxops._kernels.algebra import widened
from jaxops._kernels.indexing import positions, take
from jaxops._kernels.portable.base import Method
from jaxops._kernels.portable.sampling import Sampler, Side, Slope
from jaxops._plan.regions import RegionPlan

Slopes: TypeAlias = tuple[Slope, Slope]


class Boxes(NamedTuple):
    image: Array
    rows: Side
    columns: Side


class Regions(Method):
    """The plan is for (batch, height, width, channels), with one axis of boxes."""

    plan: RegionPlan

    def samplers(self, slopes: Slopes) -> list[Sampler]:
        sides = zip(self.plan.shape[1:3], self.plan.bins, slopes, strict=True)
        return [Sampler(n, bins, self.plan.samples, slope, self.store) for n, bins, slope in sides]

    def _dense(self, boxes: Boxes, slopes: Slopes) -> list[Array]:
        pairs = zip(self.samplers(slopes), boxes[1:], strict=True)
        return [
            jax.vmap(s.by_pixel, (0, None))(side, positions(s.length)[None]) for s, side in pairs
        ]

    def blend(self, x: Array, boxes: Boxes, slopes: Slopes) -> Array:
        """Each bin's weighted sum of pixels."""
        x, weights = take(widened(x), boxes.image, 0), self._dense(boxes, slopes)

        def product(x: Array, weights: list[Array]) -> Array:
            operands = (a.astype(x.dtype) for a in weights)
            return jnp.einsum("nih,njw,nhwc->nijc", *operands, x, precision="highest")

        # Times a weight of 0, NaN and inf would reach bins that do not sample them.
        y = product(jnp.where(jnp.isfinite(x), x, 0), weights)
        for infinity in (math.inf, -math.inf):
            found = ((x == infinity) | jnp.isnan(x)).astype(x.dtype)
            y += jnp.where(product(found, [w != 0 for w in weights]) > 0, infinity, 0)
        return y

    def unblend(self, g: Array, boxes: Boxes, slopes: Slopes) -> Array:
        """The transpose of `blend`."""
        g = widened(g)
        weights = (w.astype(g.dtype) for w in self._dense(boxes, slopes))
        images = jnp.einsum("nih,njw,nijc->nhwc", *weights, g, precision="highest")
        return jnp.zeros_like(g, shape=self.plan.shape).at[boxes.image].add(images)
