"""The backward pass of a stage on CPU: sending values from windows back to their elements.

Each element looks up the windows that cover it. Unlike a scatter, that vectorises, runs on every
core, and adds in a fixed order. There are three ways to look them up:

- *Repeating*, where windows tile the innermost axis. Each output is broadcast over its own.
- *Weaving*, on the innermost axis, where gathers are slow. Elements a stride apart are seen
  through the same taps, so each such phase is a merge of shifts. The phases are interleaved.
- *Covering*, elsewhere. Each element works out its windows' positions, and gathers them.
"""

import functools
import itertools
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxops._kernels.core.indexing import along, as_index, flat_positions, positions, take
from jaxops._kernels.core.monoids import Monoid, Parts, Term, blanked
from jaxops._kernels.core.targets import Target
from jaxops._kernels.core.thresholds import VECTOR_WIDTH
from jaxops._kernels.methods.windows.margins import with_fill
from jaxops._kernels.methods.windows.schedule import Slide, Stage
from jaxops._kernels.methods.windows.taps import Tap, each_tap, read
from jaxops._plan.sizes import ceil_div, known, resized


def spread(target: Target, monoid: Monoid, stage: Stage, outputs: Parts, term: Term) -> Parts:
    """For each input element, merge `term(number, *outputs)` over its windows.

    `number` is that of the tap through which the window sees the element, and may be an array.
    """
    shape = resized(outputs[0].shape, {slide.axis: slide.length for slide in stage})
    example = jax.eval_shape(functools.partial(term, 0), *outputs)
    blank, barrier = monoid.blank(example), target.barrier

    def nothing(shape: Any) -> Parts:
        return tuple(lax.full_like(outputs[0], fill, fill.dtype, shape) for fill in blank)

    def shifted(number: int, taps: list[Tap]) -> Parts:
        return read(target, taps, outputs, blank, functools.partial(term, number))

    if 0 in shape or 0 in outputs[0].shape:
        return nothing(shape)
    if stage[-1].innermost and _tiles(stage):
        return _repeated(barrier, stage, outputs, term)
    if _weaves(stage):
        fills = (*blank, *[0] * (len(outputs) - len(blank)))
        stage, outputs = _with_idle_windows(barrier, stage, outputs, fills)
        counts = resized(shape, {s.axis: ceil_div(s.length, s.stride) for s in stage})

        def phase(phases: tuple[int, ...]) -> Parts:
            terms = [shifted(number, taps) for number, taps in _taps_in_phase(stage, phases)]
            return monoid.merge(terms) if terms else nothing(counts)

        return tuple(_unravelled(barrier, stage, part, shape) for part in _woven(stage, phase))
    covers = _covers(target, stage, outputs)
    return monoid.merge([blanked(monoid, term(c.number, *c.outputs), c.exists) for c in covers])


def _tiles(stage: Stage) -> bool:
    return known(*(s.length for s in stage)) and all(
        s.start == 0 and s.taps == tuple(range(s.stride)) and s.length == s.outputs * s.stride
        for s in stage
    )


def _repeated(barrier: Callable[[Array], Array], stage: Stage, outputs: Parts, term: Term) -> Parts:
    strides = {slide.axis + 1 + number: slide.stride for number, slide in enumerate(stage)}
    outputs = tuple(jnp.expand_dims(y, tuple(strides)) for y in outputs)
    number = flat_positions(resized(outputs[0].shape, strides), list(strides))
    parts = term(number, *outputs)
    lengths = {slide.axis: slide.length for slide in stage}
    return tuple(
        barrier(jnp.broadcast_to(part, resized(part.shape, strides))).reshape(
            resized(tuple(n for a, n in enumerate(part.shape) if a not in strides), lengths)
        )
        for part in parts
    )


def _weaves(stage: Stage) -> bool:
    few_phases = math.prod(slide.stride for slide in stage) <= VECTOR_WIDTH
    return stage[-1].innermost and few_phases and known(*(slide.length for slide in stage))


def _with_idle_windows(
    barrier: Callable[[Array], Array], stage: Stage, outputs: Parts, fills: Any
) -> tuple[Stage, Parts]:
    """Windows that send nothing, added at the ends so that no shift leaves the outputs."""
    margins = {}
    for s in stage:
        last = (ceil_div(s.length, s.stride) * s.stride - 1 - s.start - s.taps[0]) // s.stride
        margins[s.axis] = max(0, (s.start + s.taps[-1]) // s.stride), max(0, last + 1 - s.outputs)
    if (wider := with_fill(barrier, outputs, fills, margins)) is None:
        return stage, outputs
    slides = (
        s._replace(start=s.start - margins[s.axis][0] * s.stride, outputs=wider[0].shape[s.axis])
        for s in stage
    )
    return tuple(slides), wider


def _taps_in_phase(stage: Stage, phases: tuple[int, ...]) -> list[tuple[int, list[Tap]]]:
    """The numbered taps that land on a phase, each as the shift that brings its window there."""
    found = []
    for number, taps in enumerate(each_tap(stage)):
        shifts = []
        for (s, offset, _), phase in zip(taps, phases, strict=True):
            first, misses = divmod(phase - s.start - offset, s.stride)
            count = ceil_div(s.length, s.stride)
            if not misses:
                shifts.append(
                    Tap(s._replace(length=s.outputs, outputs=count, start=0, stride=1), first)
                )
        if len(shifts) == len(stage):
            found.append((number, shifts))
    return found


def _woven(stage: Stage, phase: Term, chosen: tuple[int, ...] = ()) -> Parts:
    """Every phase, stacked on a new axis behind the one that it belongs to."""
    if len(chosen) == len(stage):
        return phase(chosen)
    slide = stage[len(chosen)]
    strands = [_woven(stage, phase, (*chosen, next_one)) for next_one in range(slide.stride)]
    return tuple(jnp.stack(part, slide.axis + 1) for part in zip(*strands, strict=True))


def _unravelled(barrier: Callable[[Array], Array], stage: Stage, woven: Array, shape: Any) -> Array:
    rounded = resized(shape, {s.axis: ceil_div(s.length, s.stride) * s.stride for s in stage})
    if rounded == shape:
        return woven.reshape(shape)
    # Without the barrier, XLA fuses the weaving into the crop. That loop has to divide each
    # position by the stride to find its phase, and does not vectorise.
    return lax.slice(barrier(woven).reshape(rounded), (0,) * len(shape), shape)


class Cover(NamedTuple):
    """For each element, one of the windows that may cover it."""

    number: Any  # of the tap that lands on the element
    exists: Array | None
    outputs: Parts  # the window's


def _covers(target: Target, stage: Stage, outputs: Parts) -> list[Cover]:
    covers, rank = [Cover(0, None, outputs)], outputs[0].ndim
    # `take_in_order` is for a gather that XLA would lay out badly. It does not do that to gathers
    # on several axes, which it fuses, and those are faster left plain if LLVM can vectorise them.
    vectorises = any(s.stride > 1 or s.length == s.outputs for s in stage)
    look_up = take if len(stage) > 1 and vectorises else target.take_in_order
    for slide in stage:
        at = positions(slide.length) - as_index(slide.start)
        phase = at % slide.stride
        wider = []
        for group in _distinct_phases(slide):
            index = offset = jnp.full_like(at, -1)
            for i, tap in group:
                matches = phase == tap % slide.stride
                index, offset = jnp.where(matches, i, index), jnp.where(matches, tap, offset)
            window = lax.div(at - offset, np.int32(slide.stride))
            exists = (index >= 0) & (window >= 0) & (window < outputs[0].shape[slide.axis])
            index, exists = along(index, slide.axis, rank), along(exists, slide.axis, rank)
            wider += [
                Cover(
                    cover.number * len(slide.taps) + index,
                    exists if cover.exists is None else cover.exists & exists,
                    tuple(look_up(y, window, slide.axis) for y in cover.outputs),
                )
                for cover in covers
            ]
        covers = wider
    return covers


def _distinct_phases(slide: Slide) -> list[list[tuple[int, int]]]:
    """Numbered taps, in groups of which at most one tap can land on any element."""
    by_phase: dict[int, list[tuple[int, int]]] = {}
    for index, tap in enumerate(slide.taps):
        by_phase.setdefault(tap % slide.stride, []).append((index, tap))
    return [[tap for tap in row if tap] for row in itertools.zip_longest(*by_phase.values())]
