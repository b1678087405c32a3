"""Which pixels a box's bins sample along one axis, and with what weights."""

from collections.abc import Callable
from typing import Literal, NamedTuple, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

Slope: TypeAlias = Literal["start", "step"] | None
"""To get, in place of the weights, their derivative by one number of a `Interval`."""


class Interval(NamedTuple):
    """Bin `i` runs from `start + i * step`, for a length of `step`."""

    start: Array
    step: Array


class Sampler(NamedTuple):
    """Each method takes the side of one box, and gives arrays with a row for each bin."""

    length: int
    bins: int
    samples: int | None
    slope: Slope
    barrier: Callable[[Array], Array]

    def _starts(self, side: Interval) -> Array:
        return side.start + lax.broadcasted_iota(side.step.dtype, (self.bins, 1), 0) * side.step

    def _sloped(self, weights: Callable[[Interval], Array], side: Interval) -> Array:
        if self.slope is None:
            return weights(side)
        direction = Interval(
            *(jnp.full_like(side.step, name == self.slope) for name in Interval._fields)
        )
        return jax.jvp(weights, [side], [direction])[1]

    def by_sample(self, side: Interval) -> tuple[Array, Array]:
        """The two pixels around each of a fixed number of samples, and their weights."""
        count = self.samples or 1

        def points(side: Interval) -> Array:
            centres = lax.broadcasted_iota(side.step.dtype, (1, count), 1) + 0.5
            return self._starts(side) + centres * side.step / count

        # Without the barrier, XLA computes the points once for the pixels and once for the weights.
        # If those round to different sides of a whole number, a weight goes to the wrong pixel.
        found = lax.stop_gradient(self.barrier(points(side)))
        below = jnp.floor(jnp.clip(found, 0, self.length - 1))

        def weights(side: Interval) -> Array:
            moved = points(side) - lax.stop_gradient(points(side))
            fraction = jnp.where(
                (found < 0) | (found >= self.length - 1), 0.0, found - below + moved
            )
            inside = (found >= -1) & (found <= self.length)
            return jnp.concatenate(
                [jnp.where(inside, w / count, 0.0) for w in (1 - fraction, fraction)], 1
            )

        pixels = jnp.concatenate([below, jnp.minimum(below + 1, self.length - 1)], 1)
        return pixels.astype(np.int32), self._sloped(weights, side)

    def reach(self, side: Interval) -> tuple[Array, Array]:
        """Each bin's first pixel, and how many from there on are enough for every bin."""
        first, gap, count = self._progression(side)
        # The 0.01 covers the rounding of the samples, which `by_pixel` computes again.
        lo, hi = (
            jnp.floor(jnp.clip(v, 0, self.length - 1))
            for v in (first - 0.01, first + (count - 1) * gap + 1.01)
        )
        return lo.astype(np.int32), (hi - lo).max().astype(np.int32) + 1

    def _progression(self, side: Interval) -> tuple[Array, Array, Array]:
        """Each bin's least sample, the gap between samples, and their number."""
        count = jnp.maximum(jnp.ceil(side.step), 0.0) if self.samples is None else self.samples
        count = lax.stop_gradient(jnp.asarray(count, side.step.dtype))
        is_reversed = side.step < 0
        gap = jnp.where(is_reversed, -side.step, side.step) / jnp.maximum(count, 1.0)
        return self._starts(side) + jnp.where(is_reversed, side.step, 0.0) + gap / 2, gap, count

    def by_pixel(self, side: Interval, pixels: Array) -> Array:
        """The weights of `pixels`, summed over any number of samples in closed form."""
        at = pixels.astype(side.step.dtype)

        def weights(side: Interval) -> Array:
            first, gap, count = self._progression(side)

            def samples_before(edge: Array | int, *, or_at: bool = False) -> Array:
                gaps = (edge - first) / jnp.where(gap == 0, 1.0, gap)
                spaced = jnp.floor(gaps) + 1 if or_at else jnp.ceil(gaps)
                together = jnp.where(gaps >= 0 if or_at else gaps > 0, count, 0.0)
                return lax.stop_gradient(jnp.where(gap == 0, together, jnp.clip(spaced, 0, count)))

            def past(edge: Array, lo: Array, hi: Array) -> Array:
                """How far samples `lo` to `hi` are past `edge`, on average."""
                distance = first - edge + (lo + hi - 1) / 2 * gap
                return jnp.where(distance < 0, 0.0, jnp.where(distance > 1, 1.0, distance))

            is_first, is_last = at == 0, at == self.length - 1
            lo, middle = samples_before(at - 1), samples_before(at)
            hi = jnp.where(is_last, samples_before(self.length, or_at=True), samples_before(at + 1))
            rising = (middle - lo) * jnp.where(is_first, 1.0, past(at - 1, lo, middle))
            falling = (hi - middle) * jnp.where(is_last, 1.0, 1 - past(at, middle, hi))
            return jnp.where(at < self.length, (rising + falling) / jnp.maximum(count, 1.0), 0.0)

        return self._sloped(weights, side)
