"""Boxes as gathers of whole pixels, for all boxes at once."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxops._kernels.algebra import Op, wide_dtype, widened
from jaxops._kernels.indexing import positions, take
from jaxops._kernels.portable.regions import Boxes, Regions, Slopes
from jaxops._kernels.portable.sampling import Sampler, Side
from jaxops._plan.sizes import ceil_div

# Up to this many samples a side, a bin's taps are one tile. With more, or an adaptive number, a
# loop walks over tiles of the pixels under it, so that no box costs more than its image.
MAX_SAMPLES = 2
TILE = 3


class Taps(NamedTuple):
    """Along one axis, by (box, bin, tap)."""

    pixels: Array
    weights: Array
    tiles: Array | None  # for each box, how many hold a weight. `None` if there is just one.


@jax.custom_batching.custom_vmap
def _most(counts: Array) -> Array:
    """One count for a whole `vmap`. A loop with one for each example would copy its carry."""
    return counts.max()


_most.def_vmap(lambda size, is_mapped, counts: (_most(counts), False))


class NativeRegions(Regions):
    def taps(self, boxes: Boxes, slopes: Slopes) -> list[Taps]:
        def of_box(sampler: Sampler, side: Side) -> Taps:
            if sampler.samples and sampler.samples <= MAX_SAMPLES:
                return Taps(*sampler.by_sample(side), None)
            first, count = sampler.reach(side)
            pixels = self.store(first) + positions(ceil_div(sampler.length, TILE) * TILE)[None]
            weights = sampler.by_pixel(side, pixels)
            return Taps(jnp.minimum(pixels, sampler.length - 1), weights, ceil_div(count, TILE))

        pairs = zip(self.samplers(slopes), boxes[1:], strict=True)
        found = [jax.vmap(functools.partial(of_box, sampler))(side) for sampler, side in pairs]
        return jax.tree.map(self.store, found)

    def over_tiles(
        self, visit: Callable[..., Array], total: Array, image: Array, rows: Taps, columns: Taps
    ) -> Array:
        """`total = visit(total, pixels, weights)`, which are by (tap, box, row, column)."""
        _, height, width, _ = self.plan.shape

        def tile(total: Array, rows: Any, columns: Any) -> Array:
            down, across = ([jnp.moveaxis(a, -1, 0) for a in side[:2]] for side in (rows, columns))
            starts = (image[None, :, None] * height + down[0]) * width
            pixels = starts[:, None, :, :, None] + across[0][None, :, :, None]
            weights = down[1][:, None, :, :, None] * across[1][None, :, :, None]
            return visit(total, *(self.store(lax.collapse(a, 0, 2)) for a in (pixels, weights)))

        if rows.tiles is None or columns.tiles is None:
            return tile(total, rows, columns)
        down, across = _most(rows.tiles), _most(columns.tiles)

        def step(number: Array, total: Array) -> Array:
            corner = zip((rows, columns), (number // across, number % across), strict=True)
            sides = (
                [lax.dynamic_slice_in_dim(a, at * TILE, TILE, 2) for a in side[:2]]
                for side, at in corner
            )
            return tile(total, *sides)

        return lax.fori_loop(np.int32(0), down * across, step, total)

    def blend_some(self, flat: Array, image: Array, rows: Taps, columns: Taps) -> Array:
        def add(total: Array, pixels: Array, weights: Array) -> Array:
            for at, weight in zip(pixels, weights.astype(total.dtype)[..., None], strict=True):
                found = take(flat, at.ravel(), 0).reshape(total.shape)
                total += Op.SUM.masked(weight * widened(found), weight != 0)
            return total

        shape = (image.shape[0], *self.plan.pooled_shape[1:])
        return self.over_tiles(
            add, lax.full_like(flat, 0, wide_dtype(flat.dtype), shape), image, rows, columns
        )

    def unblend_some(self, flat: Array, g: Array, image: Array, rows: Taps, columns: Taps) -> Array:
        def add(total: Array, pixels: Array, weights: Array) -> Array:
            weights = weights.astype(total.dtype)[..., None]
            sent = Op.SUM.masked(weights * widened(g)[None], weights != 0)
            return total.at[pixels].add(sent, mode="promise_in_bounds", wrap_negative_indices=False)

        return self.over_tiles(add, flat, image, rows, columns)

    def blank(self, g: Array) -> Array:
        return lax.collapse(lax.full_like(g, 0, wide_dtype(g.dtype), self.plan.shape), 0, 3)

    def blend(self, x: Array, boxes: Boxes, slopes: Slopes) -> Array:
        return self.blend_some(lax.collapse(x, 0, 3), boxes.image, *self.taps(boxes, slopes))

    def unblend(self, g: Array, boxes: Boxes, slopes: Slopes) -> Array:
        flat = self.unblend_some(self.blank(g), g, boxes.image, *self.taps(boxes, slopes))
        return flat.reshape(self.plan.shape)
