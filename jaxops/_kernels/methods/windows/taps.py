"""Reading a stage's taps, so that XLA fuses them all into one loop.

A tap that leaves the array is read in one of two ways:

- A *shift* slices what is in range and pads the rest. It works on any axis, but on CPU each is a
  branch, and LLVM stops vectorising a loop with many of those.
- A *gather* clamps the position. It has no branch and takes symbolic lengths, but it is fast
  only when it copies whole vectors, which rules out the innermost axis.
"""

import functools
import itertools
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxops._kernels.core.indexing import along, as_index, pad_axis, padded, positions, take
from jaxops._kernels.core.monoids import Parts, select
from jaxops._kernels.core.targets import Target
from jaxops._kernels.methods.windows.schedule import Slide, Stage
from jaxops._plan.sizes import known
from jaxops._plan.windows import Window, WindowPlan


class Tap(NamedTuple):
    """One tap along one axis."""

    slide: Slide
    offset: int
    shift: bool = True


def tap_dtype(plan: WindowPlan) -> np.dtype:
    """One that holds the number of any tap, or -1."""
    return np.dtype(np.int8 if plan.taps <= np.iinfo(np.int8).max else np.int32)


def each_tap(
    stage: Stage, shifts: Callable[[Stage, Slide], bool] = lambda *_: True
) -> Iterator[tuple[Tap, ...]]:
    """The taps of a stage in row-major order."""
    return itertools.product(*([Tap(s, tap, shifts(stage, s)) for tap in s.taps] for s in stage))


def read(
    target: Target,
    taps: Sequence[Tap],
    inputs: Parts,
    fills: Sequence[Any],
    term: Callable[..., Parts] | None = None,
) -> Parts:
    """For each output, `term(*inputs)` at one tap, or `fills` where that is outside the input.

    Without a term, it is the inputs themselves.
    """
    if term is None and _are_shifts_across_shards(target, taps):
        return _shifted(taps, 1, inputs, fills)
    inside, borders = [], []
    for slide, offset, shift in taps:
        axis, stride = slide.axis, slide.stride
        live = slide.in_range(offset) if known(slide.length) else None
        if live is not None and (shift or len(live) in (0, slide.outputs)):
            lo = live.start if live else 0
            first = slide.start + offset + lo * stride if live else 0
            inputs = tuple(target.strided(x, first, len(live), stride, axis) for x in inputs)
            if len(live) < slide.outputs:
                borders.append((lo, slide.outputs - lo - len(live), axis))
        else:
            at = positions(slide.outputs) * stride + as_index(slide.start + offset)
            inside.append(along((at >= 0) & (at < inputs[0].shape[axis]), axis, inputs[0].ndim))
            inputs = tuple(take(x, at, axis) for x in inputs)

    def filled(value: Array, fill: Any) -> Array:
        if inside:
            keep = functools.reduce(lax.bitwise_and, inside)
            value = select(keep, value, np.array(fill, value.dtype))
        for border in borders:
            value = pad_axis(value, fill, *border)
        return value

    return tuple(map(filled, term(*inputs) if term else inputs, fills))


def place(target: Target, taps: Sequence[Tap], outputs: Parts, fills: Sequence[Any]) -> Parts:
    """The transpose of `read`: each output at the input that its tap falls on."""
    if _are_shifts_across_shards(target, taps):
        return _shifted(taps, -1, outputs, fills)

    def placed(y: Array, fill: Any) -> Array:
        amounts = [(0, 0, 0)] * y.ndim
        for slide, offset, _ in taps:
            live = slide.in_range(offset) or range(0)
            y = lax.slice_in_dim(y, live.start, live.stop, axis=slide.axis)
            first = slide.start + offset + live.start * slide.stride if live else 0
            stop = first + (len(live) - 1) * slide.stride + 1 if live else 0
            amounts[slide.axis] = (first, slide.length - stop, slide.stride - 1)
        return target.spaced(y, fill, amounts)

    return tuple(map(placed, outputs, fills))


def _are_shifts_across_shards(target: Target, taps: Sequence[Tap]) -> bool:
    return target.shards > 1 and all(
        shift and slide.stride == 1 and known(slide.length) and slide.in_range(offset)
        for slide, offset, shift in taps
    )


def _shifted(taps: Sequence[Tap], way: int, parts: Parts, fills: Sequence[Any]) -> Parts:
    """`read` for a `way` of 1, and `place` for -1, as a pad and then a slice.

    In that order XLA moves the elements between shards once. After a slice it would first cut the
    shorter array into equal shards, and so move them twice.
    """

    def shifted(x: Array, fill: Any) -> Array:
        for slide, offset, _ in taps:
            first, count = way * (slide.start + offset), slide.outputs if way > 0 else slide.length
            lo, hi = max(0, -first), max(0, first + count - x.shape[slide.axis])
            x = pad_axis(x, fill, lo, hi, slide.axis)
            x = lax.slice_in_dim(x, first + lo, first + lo + count, axis=slide.axis)
        return x

    return tuple(map(shifted, parts, fills))


def spanned(x: Array, windows: Sequence[Window], fill: Any) -> Array:
    """`x` padded or cropped to run from the first tap of `windows` to the last."""
    amounts = {}
    for w in windows:
        if not known(w.length, w.lo, w.span):
            at = positions(w.span) - as_index(w.lo)
            inside = along((at >= 0) & (at < as_index(w.length)), w.axis, x.ndim)
            x = jnp.where(inside, take(x, at, w.axis), np.array(fill, x.dtype))
            continue
        start, stop = (min(max(at - w.lo, 0), w.length) for at in (0, w.span))
        x, before = lax.slice_in_dim(x, start, stop, axis=w.axis), min(max(w.lo, 0), w.span)
        amounts[w.axis] = (before, w.span - before - (stop - start))
    return padded(x, fill, amounts) if any(map(any, amounts.values())) else x


def unspanned(x: Array, windows: Sequence[Window], fill: Any = 0) -> Array:
    """The way back, to the lengths of the input."""
    back = [Window(w.axis, x.shape[w.axis], 1, 1, 1, -w.lo, 0, w.length) for w in windows]
    return spanned(x, back, fill)
