"""Which elements each output of a resize reads, and with what weights, as in PyTorch.

For a short axis NumPy works them out, and they are constants of the program. For a long one those
would take seconds to compile, so the program itself does the same steps. `xp` is NumPy or
`jax.numpy` accordingly.
"""

import math
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np

from jaxops._kernels.core.thresholds import MAX_LISTED_TAPS
from jaxops._plan.layout.resizing import Resampling, Stretch
from jaxops._plan.sizes import ceil_div

# Without antialiasing an output has at most this many taps, and at an end several read one element.
MOST_PLAIN_TAPS = 4


class Taps(NamedTuple):
    """Each has a row for each output. A position of -1 stands for no tap."""

    positions: Any
    weights: Any


class Placing(NamedTuple):
    stretch: Stretch
    how: Resampling
    dtype: np.dtype  # of the weights

    @property
    def radius(self) -> float:
        """How far the taps of an output reach from its centre."""
        own = 2 if self.how.method == "cubic" else 1
        return own * max(self.stretch.step, 1) if self.how.antialias else own

    @property
    def xp(self) -> Any:
        most = max(self.stretch.length, self.stretch.outputs * 2 * self.radius)
        return np if most <= MAX_LISTED_TAPS else jnp

    def _line(self, count: int, step: float, shift: float, *offsets: float) -> tuple[Any, Any]:
        """`(arange(count) + shift) * step` plus the offsets, as whole numbers and fractions.

        A float32 has no digits left for the fraction of a large position. So NumPy places the
        starts of some blocks, and the numbers within one, in doubles. Each position is a sum of two
        of those.
        """
        xp, block = self.xp, 1 if self.xp is np else math.isqrt(count)
        starts: Any = sum(offsets, (block * np.arange(ceil_div(count, block)) + shift) * step)

        def parts(table: np.ndarray) -> tuple[Any, Any]:
            whole, fraction = np.divmod(table, 1)
            floats = table.dtype if xp is np else self.dtype
            return xp.asarray(whole.astype(np.int32)), xp.asarray(fraction.astype(floats))

        a, b = parts(starts[:, None]), parts(step * np.arange(block)[None])
        carries = a[1] + b[1] >= 1
        whole = a[0] + b[0] + carries.astype(np.int32)
        fraction = a[1] + b[1] - carries.astype(a[1].dtype)
        return whole.reshape(-1, 1)[:count], fraction.reshape(-1, 1)[:count]

    def taps(self) -> Taps:
        xp, (_, length, outputs, step) = self.xp, self.stretch
        if self.how.is_nearest:  # PyTorch rounds in float32
            half = np.float32(0.5 * (self.how.method == "nearest-exact"))
            at = (xp.arange(outputs, dtype=np.float32)[:, None] + half) * np.float32(step)
            return Taps(xp.minimum(at.astype(np.int32), length - 1), xp.ones(at.shape, self.dtype))
        shift = 0 if self.how.align_corners else 0.5
        whole, fraction = self._line(outputs, step, shift, -shift)
        if self.how.antialias:
            return self._antialiased(whole, fraction)
        radius = int(self.radius)
        if radius == 1:
            fraction = xp.where((whole < 0) | (whole >= length - 1), 0, fraction)
            whole = whole.clip(0, length - 1)
        offsets = np.arange(1 - radius, 1 + radius, dtype=np.int32)[None]
        weights = self._filter(offsets.astype(fraction.dtype) - fraction, -0.75)
        return Taps((whole + offsets).clip(0, length - 1), weights)

    def _antialiased(self, whole: Any, fraction: Any) -> Taps:
        xp, (_, length, outputs, step) = self.xp, self.stretch
        first, stop = (
            self._line(outputs, step, 0.5, side * self.radius, 0.5)[0].clip(0, length)
            for side in (-1, 1)
        )
        most = (stop - first).max() if xp is np else min(int(2 * self.radius) + 1, length)
        at = first + xp.arange(most, dtype=np.int32)[None]
        offsets = ((at - whole).astype(fraction.dtype) - fraction) / max(step, 1)
        weights = xp.where(at < stop, self._filter(offsets, -0.5), 0)
        return Taps(xp.where(at < stop, at, -1), weights / weights.sum(1, keepdims=True))

    def _filter(self, offset: Any, a: float) -> Any:
        """A triangle, or Keys' cubic whose slope at 1 is `a`."""
        xp, d = self.xp, abs(offset)
        if self.how.method == "linear":
            return xp.maximum(1 - d, 0)
        near, far = ((a + 2) * d - (a + 3)) * d * d + 1, a * (d - 1) * (d - 2) ** 2
        return xp.where(d <= 1, near, xp.where(d < 2, far, 0))

    def transposed(self, taps: Taps) -> Taps:
        """For each element, the outputs that read it."""
        xp, (_, length, outputs, _) = self.xp, self.stretch
        element = xp.arange(length, dtype=np.int32)[:, None]
        first, count = self._readers(taps)
        numbers = first + xp.arange(count, dtype=np.int32)[None]
        rows, width = xp.minimum(numbers, outputs - 1), taps.positions.shape[1]

        def read(table: Any, column: Any) -> Any:
            return xp.take(table.ravel(), rows * width + column, mode="clip")

        columns: Any = range(width)
        if width > MOST_PLAIN_TAPS:
            columns = [(element - read(taps.positions, 0)).clip(0, width - 1)]
        is_read, weights = False, 0
        for column in columns:
            is_here = (read(taps.positions, column) == element) & (numbers < outputs)
            is_read = is_read | is_here
            weights = weights + xp.where(is_here, read(taps.weights, column), 0)
        return Taps(xp.where(is_read, numbers, -1), weights)

    def _readers(self, taps: Taps) -> tuple[Any, int]:
        """For each element, the first of so many outputs among which are all that read it."""
        _, length, outputs, step = self.stretch
        if self.xp is np:
            first = np.searchsorted(taps.positions.max(1), np.arange(length))
            stop = np.searchsorted(taps.positions[:, 0], np.arange(length), "right")
            return first[:, None], (stop - first).max()
        if step == 0:
            return jnp.zeros((length, 1), np.int32), outputs
        reach, centre = self.radius, 0 if self.how.align_corners else 0.5 * step - 0.5
        if self.how.is_nearest:  # which is found in float32, and so may be somewhat off
            reach = 0.75 + length * 2.0**-22
            centre = 0.5 * step * (self.how.method == "nearest-exact") - 0.5
        first = self._line(length, 1 / step, -reach - centre, 1)[0]
        return jnp.maximum(first, 0), min(math.ceil(2 * reach / step), outputs)
