"""Padding an array beforehand, so that no tap leaves it.

On the innermost axis a tap that leaves is a branch in the vectorised loop, and a few of those cost
more than a copy.
"""

from collections.abc import Callable, Sequence
from typing import Any

from jax import Array, lax

from jaxops._kernels.core.indexing import padded
from jaxops._kernels.core.monoids import Parts
from jaxops._kernels.methods.windows.schedule import Stage
from jaxops._plan.sizes import known, resized


def with_fill(
    barrier: Callable[[Array], Array],
    parts: Parts,
    fills: Sequence[Any],
    margins: dict[int, tuple[int, int]],
) -> Parts | None:
    """`parts` with `(lo, hi)` margins by axis, or `None` if those are absent or too wide."""
    wide = any(sum(margin) > parts[0].shape[axis] for axis, margin in margins.items())
    if wide or not any(map(any, margins.values())):
        return None
    pairs = zip(parts, fills, strict=True)
    return tuple(barrier(_padded(barrier, x, fill, margins)) for x, fill in pairs)


def _padded(
    barrier: Callable[[Array], Array], x: Array, fill: Any, margins: dict[int, tuple[int, int]]
) -> Array:
    """For a single series, threads split the padded axis itself, and a pad is then not vectorised.

    Joining arrays that are already stored is a plain copy, which is several times faster there.
    """
    axis, *others = margins
    if others or any(length != 1 for length in x.shape[:axis]):
        return padded(x, fill, margins)
    lo, hi = (lax.full_like(x, fill, shape=resized(x.shape, {axis: n})) for n in margins[axis])
    return lax.concatenate([barrier(piece) for piece in (lo, x, hi) if piece.shape[axis]], axis)


def with_margins(
    barrier: Callable[[Array], Array], stage: Stage, inputs: Parts, fills: Sequence[Any]
) -> tuple[Stage, Parts]:
    """The same stage over padded inputs."""
    if not known(*(slide.length for slide in stage)):
        return stage, inputs
    margins = {}
    for s in stage:
        stop = s.start + (s.outputs - 1) * s.stride + s.taps[-1] + 1
        margins[s.axis] = max(0, -s.start - s.taps[0]), max(0, stop - s.length)
    if (wider := with_fill(barrier, inputs, fills, margins)) is None:
        return stage, inputs
    slides = (
        s._replace(start=s.start + margins[s.axis][0], length=wider[0].shape[s.axis]) for s in stage
    )
    return tuple(slides), wider
