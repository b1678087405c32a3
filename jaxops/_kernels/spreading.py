"""The backward pass of a stage: sending values from windows back to their elements.

Each element looks up the windows that cover it. Unlike a scatter, that vectorises, runs on every
core, and adds in a fixed order.
"""

import functools
import itertools
import math
from collections.abc import Sequence
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxops._kernels.fence import fence
from jaxops._kernels.indexing import along, as_index, pad_axis, positions, take
from jaxops._kernels.taps import Term, each_tap, read
from jaxops._plan.sizes import ceil_div, known, resized
from jaxops._plan.stages import VECTOR_WIDTH, Slide, Stage

# One way a window covers elements: the tap's number, where it does so, and the window's outputs.
Cover = tuple[Any, Array | None, Sequence[Array]]


def spread(
    stage: Stage, term: Term, outputs: Sequence[Array], inputs: Sequence[Array], shape: Any
) -> Array:
    """For each input element, the sum of `term(number, *outputs, *inputs)` over its windows.

    `number` is that of the tap through which the window sees the element, and may be an array.
    The result has `shape`, that of the stage's input.
    """
    if 0 in shape or 0 in outputs[0].shape:
        return lax.full_like(outputs[0], 0, shape=shape)
    if _spreads_by_phase(stage):
        return _spread_by_phase(stage, term, outputs, inputs, shape)
    if len(stage) == 1 and stage[0].stride == 1:  # the same taps, mirrored; less to compile
        (s,) = stage
        back = s._replace(
            length=s.outputs, outputs=s.length, start=-s.start, taps=tuple(-tap for tap in s.taps)
        )
        return _total(list(each_tap((back,), term, outputs, inputs, 0)))
    covers = _covers(stage, outputs, shape)
    return _total([_where(live, term(number, *seen, *inputs)) for number, live, seen in covers])


def _spread_by_phase(
    stage: Stage, term: Term, outputs: Sequence[Array], inputs: Sequence[Array], shape: Any
) -> Array:
    """Elements a stride apart are seen through the same taps, so each phase is a sum of shifts."""
    counts = {slide.axis: ceil_div(slide.length, slide.stride) for slide in stage}

    def one_phase(phases: tuple[int, ...]) -> Array:
        here = inputs
        for slide, phase in zip(stage, phases, strict=True):
            missing = counts[slide.axis] * slide.stride - slide.length
            here = [pad_axis(x, 0, 0, missing, slide.axis) for x in here]
            here = [lax.slice_in_dim(x, phase, None, slide.stride, slide.axis) for x in here]
        terms = []
        for number, taps in enumerate(itertools.product(*(slide.taps for slide in stage))):
            back = []
            for s, phase, tap in zip(stage, phases, taps, strict=True):
                first, misses = divmod(phase - s.start - tap, s.stride)
                if not misses:
                    shift = s._replace(length=s.outputs, outputs=counts[s.axis], start=0, stride=1)
                    back.append((shift, first, True))
            if len(back) == len(stage):
                terms.append(read(back, functools.partial(term, number), outputs, here, 0))
        return _total(terms or [lax.full_like(outputs[0], 0, shape=resized(shape, counts))])

    def weave(phases: tuple[int, ...]) -> Array:
        if len(phases) == len(stage):
            return one_phase(phases)
        slide = stage[len(phases)]
        return jnp.stack([weave((*phases, phase)) for phase in range(slide.stride)], slide.axis + 1)

    rounded = resized(shape, {s.axis: counts[s.axis] * s.stride for s in stage})
    if rounded == shape:
        return weave(()).reshape(shape)
    # Fused with the crop, the loop would run over the woven axis and divide to find its phase.
    return lax.slice(fence(weave(())).reshape(rounded), (0,) * len(shape), shape)


def _spreads_by_phase(stage: Stage) -> bool:
    few_phases = math.prod(slide.stride for slide in stage) <= VECTOR_WIDTH
    return stage[-1].innermost and few_phases and known(*(slide.length for slide in stage))


def _covers(slides: Sequence[Slide], outputs: Sequence[Array], shape: Any) -> list[Cover]:
    covers: list[Cover] = [(0, None, outputs)]
    for slide in slides:
        axis, rank = slide.axis, len(shape)
        at = positions(shape[axis]) - as_index(slide.start)
        phase = at % slide.stride
        wider: list[Cover] = []
        for group in _distinct_phases(slide):
            index = offset = jnp.full_like(at, -1)
            for i, tap in group:
                matches = phase == tap % slide.stride
                index, offset = jnp.where(matches, i, index), jnp.where(matches, tap, offset)
            window = lax.div(at - offset, np.int32(slide.stride))
            exists = (index >= 0) & (window >= 0) & (window < outputs[0].shape[axis])
            index, exists = along(index, axis, rank), along(exists, axis, rank)
            wider += [
                (
                    number * len(slide.taps) + index,
                    exists if live is None else live & exists,
                    [take(y, window, axis) for y in seen],
                )
                for number, live, seen in covers
            ]
        covers = wider
    return covers


def _distinct_phases(slide: Slide) -> list[list[tuple[int, int]]]:
    """Numbered taps, in groups of which at most one tap can land on any element."""
    by_phase: dict[int, list[tuple[int, int]]] = {}
    for index, tap in enumerate(slide.taps):
        by_phase.setdefault(tap % slide.stride, []).append((index, tap))
    return [[tap for tap in row if tap] for row in itertools.zip_longest(*by_phase.values())]


def _where(live: Array | None, value: Array) -> Array:
    return value if live is None else jnp.where(live, value, 0)


def _total(terms: Sequence[Array]) -> Array:
    return functools.reduce(lax.add, terms)
