"""Boxes: each bin is a weighted sum of pixels."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxops._kernels.core.dtypes import wide_dtype, widened
from jaxops._kernels.core.indexing import (
    along,
    pad_axis,
    positions,
    scatter,
    starts_of,
    take,
    with_rank,
)
from jaxops._kernels.core.monoids import Op, Parts, added
from jaxops._kernels.core.thresholds import BOX_TILE, MAX_SAMPLES
from jaxops._kernels.methods.base import GpuMethod, Method
from jaxops._kernels.methods.sampling import Interval, Sampler, Slope
from jaxops._plan.layout.regions import RegionPlan
from jaxops._plan.sizes import ceil_div

Slopes: TypeAlias = tuple[Slope, Slope]


class Boxes(NamedTuple):
    image: Array
    rows: Interval
    columns: Interval


class Regions(Method[RegionPlan]):
    """By products with dense weights, which needs no loop.

    The plan is for (batch, height, width, channels), with one axis of boxes.
    """

    def samplers(self, slopes: Slopes) -> list[Sampler]:
        sides = zip(self.plan.shape[1:3], self.plan.bins, slopes, strict=True)
        return [
            Sampler(n, bins, self.plan.samples, slope, self.barrier) for n, bins, slope in sides
        ]

    def _dense(self, boxes: Boxes, slopes: Slopes) -> list[Array]:
        pairs = zip(self.samplers(slopes), boxes[1:], strict=True)
        return [
            jax.vmap(s.by_pixel, (0, None))(side, positions(s.length)[None]) for s, side in pairs
        ]

    def blend(self, x: Array, boxes: Boxes, slopes: Slopes) -> Array:
        """Each bin's weighted sum of pixels."""
        # JAX's derivative of this gather is a scatter, which may need a spare row.
        spare = self.target.spare_rows
        x = pad_axis(x, 0, spare, 0, 0) if spare else x
        x, weights = take(widened(x), boxes.image + spare, 0), self._dense(boxes, slopes)

        def product(x: Array, weights: list[Array]) -> Array:
            # One einsum may start with an outer product, which jax2onnx converts wrongly.
            down, across = (a.astype(x.dtype) for a in weights)
            rows = jnp.einsum("nih,nhwc->niwc", down, x, precision="highest")
            return jnp.einsum("njw,niwc->nijc", across, rows, precision="highest")

        # 0 times NaN or inf is NaN, so such a pixel would reach bins that do not sample it. Those
        # pixels are therefore left out of the product. Each kind is then added to just the bins
        # that do sample it, by a product that also gives it its gradient.
        y = product(jnp.where(jnp.isfinite(x), x, 0), weights)
        positive = [jnp.maximum(lax.stop_gradient(w), 1e-18) for w in weights]
        for found in (x == math.inf, x == -math.inf, jnp.isnan(x)):
            is_sampled = product(found.astype(x.dtype), [w != 0 for w in weights]) > 0
            y += jnp.where(is_sampled, product(jnp.where(found, x, 0), positive), 0)
        return y

    def unblend(self, g: Array, boxes: Boxes, slopes: Slopes) -> Array:
        """The transpose of `blend`."""
        g = widened(g)
        weights = (w.astype(g.dtype) for w in self._dense(boxes, slopes))
        images = jnp.einsum("nih,njw,nijc->nhwc", *weights, g, precision="highest")
        spare = self.target.spare_rows
        return scatter(Op.SUM, images, boxes.image + spare, self.plan.shape[0] + spare)[spare:]


class Tiling(NamedTuple):
    """Boxes, with the square tiles of pixels that cover each of their bins."""

    boxes: Boxes
    firsts: Parts  # each bin's first row, and its first column
    across: Array  # the tiles in a row
    tiles: Array


@jax.custom_batching.custom_vmap
def _most(counts: Array) -> Array:
    """The largest count, also over a whole `vmap`.

    If each example had its own, JAX would select between two copies of the loop's carry in each
    turn.
    """
    return counts.max(initial=0)


_most.def_vmap(lambda size, is_mapped, counts: (_most(counts), False))


class TiledRegions(Regions):
    """By gathers of whole pixels, a tile of every bin at a time."""

    @property
    def has_few_samples(self) -> bool:
        return self.plan.samples is not None and self.plan.samples <= MAX_SAMPLES

    def tiling(self, boxes: Boxes, slopes: Slopes) -> Any:
        """What `reads` needs of each box: with few samples, their pixels and weights."""
        pairs = list(zip(self.samplers(slopes), boxes[1:], strict=True))
        if self.has_few_samples:
            found = [jax.vmap(sampler.by_sample)(side) for sampler, side in pairs]
            return boxes.image, *self.reused(found)
        firsts, lengths = zip(*(jax.vmap(s.reach)(side) for s, side in pairs), strict=True)
        down, across = (ceil_div(length, BOX_TILE) for length in lengths)
        return Tiling(boxes, *jax.tree.map(self.barrier, (firsts, across, down * across)))

    def tile(self, tiling: Tiling, number: Array, slopes: Slopes) -> Any:
        """The pixels and weights of a tile of each box. Past its last tile, the weights are 0."""
        corner, sides = (number // tiling.across, number % tiling.across), []
        for sampler, side, first, at in zip(
            self.samplers(slopes), tiling.boxes[1:], tiling.firsts, corner, strict=True
        ):
            pixels = first + with_rank(at, 3) * BOX_TILE + along(positions(BOX_TILE), 2, 3)
            weights = jax.vmap(sampler.by_pixel)(side, pixels)
            weights = Op.SUM.masked(weights, with_rank(number < tiling.tiles, 3))
            sides.append((jnp.minimum(pixels, sampler.length - 1), self.barrier(weights)))
        return tiling.boxes.image, *sides

    def reads(self, image: Array, rows: Any, columns: Any) -> Parts:
        """Flat pixels and their weights, by (tap, box, row, column)."""
        _, height, width, _ = self.plan.shape
        down, across = ([jnp.moveaxis(a, -1, 0) for a in side] for side in (rows, columns))
        starts = (image[None, :, None] * height + down[0]) * width
        pixels = starts[:, None, :, :, None] + across[0][None, :, :, None]
        weights = down[1][:, None, :, :, None] * across[1][None, :, :, None]
        return tuple(self.reused(lax.collapse(a, 0, 2)) for a in (pixels, weights))

    def walk(self, visit: Callable[..., Array], total: Array, tiling: Any, slopes: Slopes) -> Array:
        """`total = visit(total, box, pixels, weights)` for every tile.

        `box` is `None` if the tiles are one of each box, or else the one box that they are all of.
        """
        if self.has_few_samples:
            return visit(total, None, *self.reads(*tiling))
        return self.in_step(visit, total, tiling, slopes, _most(tiling.tiles))

    def in_step(
        self,
        visit: Callable[..., Array],
        total: Array,
        tiling: Tiling,
        slopes: Slopes,
        turns: Array,
    ) -> Array:
        def step(number: Array, total: Array) -> Array:
            return visit(total, None, *self.reads(*self.tile(tiling, number, slopes)))

        return lax.fori_loop(np.int32(0), turns, step, total)

    def blend_some(self, flat: Array, tiling: Any, slopes: Slopes) -> Array:
        def add(total: Array, box: Array | None, pixels: Array, weights: Array) -> Array:
            terms = [] if box is not None else [total]
            for at, weight in zip(pixels, weights.astype(total.dtype)[..., None], strict=True):
                found = take(flat, at.ravel(), 0).reshape(total.shape)
                terms.append(Op.SUM.masked(weight * widened(found), weight != 0))
            return added(terms) if box is None else total.at[box].add(added(terms).sum(0))

        shape = (jax.tree.leaves(tiling)[0].shape[0], *self.plan.pooled_shape[1:])
        return self.walk(add, lax.full_like(flat, 0, wide_dtype(flat.dtype), shape), tiling, slopes)

    def unblend_some(self, flat: Array, g: Array, tiling: Any, slopes: Slopes) -> Array:
        def add(total: Array, box: Array | None, pixels: Array, weights: Array) -> Array:
            weights = weights.astype(total.dtype)[..., None]
            own = g if box is None else lax.dynamic_index_in_dim(g, box)
            sent = Op.SUM.masked(weights * widened(own)[None], weights != 0)
            at = total.at[pixels + self.target.spare_rows]
            return at.add(sent, mode="promise_in_bounds", wrap_negative_indices=False)

        return self.walk(add, flat, tiling, slopes)

    def blank(self, g: Array) -> Array:
        *pixels, channels = self.plan.shape
        return lax.full_like(
            g, 0, wide_dtype(g.dtype), (self.target.spare_rows + math.prod(pixels), channels)
        )

    def blend(self, x: Array, boxes: Boxes, slopes: Slopes) -> Array:
        return self.blend_some(lax.collapse(x, 0, 3), self.tiling(boxes, slopes), slopes)

    def unblend(self, g: Array, boxes: Boxes, slopes: Slopes) -> Array:
        flat = self.unblend_some(self.blank(g), g, self.tiling(boxes, slopes), slopes)
        return flat[self.target.spare_rows :].reshape(self.plan.shape)


class GpuRegions(GpuMethod[RegionPlan], TiledRegions):
    """Each turn takes one tile of every box, for as long as many boxes have tiles left.

    The few large boxes that remain then take turns of their own, with many tiles in each.
    """

    def walk(self, visit: Callable[..., Array], total: Array, tiling: Any, slopes: Slopes) -> Array:
        walk = super().walk if self.has_few_samples else self._unevenly
        return walk(visit, total, tiling, slopes)

    def _unevenly(self, visit: Any, total: Array, tiling: Any, slopes: Slopes) -> Array:
        slots = positions(tiling.tiles.shape[0])
        width, falling = slots[-1] + 1, -jnp.sort(-tiling.tiles)
        # With the boxes in falling order, taking as many shared turns as box i has tiles leaves i
        # boxes that need at least one turn of their own. This picks the i with the fewest turns in
        # all.
        shared = _most(falling[jnp.argmin(falling + slots)])
        total = self.in_step(visit, total, tiling, slopes, shared)
        turns = ceil_div(jnp.maximum(tiling.tiles - shared, 0), width)
        starts = starts_of(turns)
        ends = starts + turns

        def own_turn(turn: Array, total: Array) -> Array:
            box = jnp.minimum((ends <= turn).sum(dtype=np.int32), width - 1)
            numbers = shared + (turn - starts[box]) * width + slots
            copies = jax.tree.map(lambda a: jnp.broadcast_to(a[box], a.shape), tiling)
            return visit(total, box, *self.reads(*self.tile(copies, numbers, slopes)))

        return lax.fori_loop(np.int32(0), _most(ends[-1]), own_turn, total)


class CpuRegions(TiledRegions):
    """One box at a time: each pays for its own size alone, and stays in the cache."""

    def blend(self, x: Array, boxes: Boxes, slopes: Slopes) -> Array:
        if self.has_few_samples:  # one loop over all the boxes runs on every core
            return super().blend(x, boxes, slopes)
        flat, each = lax.collapse(x, 0, 3), _one_by_one(self.tiling(boxes, slopes))
        return lax.map(lambda tiling: self.blend_some(flat, tiling, slopes)[0], each)

    def unblend(self, g: Array, boxes: Boxes, slopes: Slopes) -> Array:
        def add(flat: Array, box: tuple[Array, Any]) -> tuple[Array, None]:
            return self.unblend_some(flat, *box, slopes), None

        flat, _ = lax.scan(add, self.blank(g), _one_by_one((g, self.tiling(boxes, slopes))))
        return flat[self.target.spare_rows :].reshape(self.plan.shape)


def _one_by_one(arrays: Any) -> Any:
    return jax.tree.map(lambda a: a[:, None], arrays)
