"""Reading a stage's taps, so that XLA fuses them all into one vectorised loop.

A tap that leaves the array is read in one of two ways:

- A *gather* clamps the position. It has no branch, but it is fast only when it copies whole
  vectors, which rules out the innermost axis.
- A *shift* slices what is in range and pads the rest. It is fast on any axis, but each is a
  branch, and LLVM stops vectorising a loop with many of those.
"""

import functools
import itertools
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxops._kernels.algebra import Op
from jaxops._kernels.fence import fence
from jaxops._kernels.indexing import along, as_index, pad_axis, positions, take
from jaxops._plan.sizes import ceil_div, known
from jaxops._plan.stages import Chain, Slide, Stage

Term = Callable[..., Array]


def run(
    chains: Sequence[Chain],
    x: Array,
    apply: Callable[[Stage, Array], Array],
    combine: Callable[[Array, Array], Array],
) -> Array:
    """Pass `x` through every stage, joining left-over taps with `combine`."""
    for chain in chains:
        origin = x
        for step in chain:
            x = apply(step.stage, x)
            if step.rest:
                x = combine(x, apply(step.rest, origin))
            if step is not chains[-1][-1]:
                x = fence(x)
    return x


def fold(op: Op, stage: Stage, x: Array) -> Array:
    """Combine the taps of each window."""
    for slide in stage:
        shift = _shifts(stage, slide)
        fill = op.identity(x.dtype)
        taps = [read([(slide, tap, shift)], lambda v: v, [x], [], fill) for tap in slide.taps]
        x = functools.reduce(op.combine, taps)
    return x


def each_tap(
    stage: Stage, term: Term, inputs: Sequence[Array], outputs: Sequence[Array], fill: Any
) -> Iterator[Array]:
    """`term(number, *inputs at the tap, *outputs)` for each tap in row-major order.

    Where the tap falls outside the input, the result is `fill`.
    """
    per_axis = [[(s, tap, _shifts(stage, s)) for tap in s.taps] for s in stage]
    for number, taps in enumerate(itertools.product(*per_axis)):
        yield read(taps, functools.partial(term, number), inputs, outputs, fill)


def _shifts(stage: Stage, slide: Slide) -> bool:
    # Gathers on two axes share index vectors, which XLA then reloads in the inner loop.
    crowded = len(stage) > 1 and slide is stage[-1]
    return known(slide.length) and (slide.innermost or crowded)


def _in_range(slide: Slide, tap: int) -> range:
    """The outputs for which `tap` falls inside the input."""
    first = slide.start + tap
    stop = min(slide.outputs, ceil_div(slide.length - first, slide.stride))
    return range(max(0, ceil_div(-first, slide.stride)), stop)


def read(
    taps: Sequence[tuple[Slide, int, bool]],
    term: Term,
    inputs: Sequence[Array],
    outputs: Sequence[Array],
    fill: Any,
) -> Array:
    """`term` at one tap, given per axis as its slide, its offset and whether to shift."""
    inside, borders = [], []
    for slide, tap, shift in taps:
        axis, stride = slide.axis, slide.stride
        live = _in_range(slide, tap) if known(slide.length) else None
        if live is not None and (shift or len(live) in (0, slide.outputs)):
            lo = live.start if live else 0
            first = slide.start + tap + lo * stride if live else 0
            stop = first + (len(live) - 1) * stride + 1 if live else 0
            inputs = [lax.slice_in_dim(x, first, stop, stride, axis) for x in inputs]
            outputs = [lax.slice_in_dim(y, lo, lo + len(live), 1, axis) for y in outputs]
            if len(live) < slide.outputs:
                borders.append((lo, slide.outputs - lo - len(live), axis))
        else:
            at = positions(slide.outputs) * stride + as_index(slide.start + tap)
            inside.append(along((at >= 0) & (at < inputs[0].shape[axis]), axis, inputs[0].ndim))
            inputs = [take(x, at, axis) for x in inputs]
    value = term(*inputs, *outputs)
    if inside:
        value = jnp.where(
            functools.reduce(lax.bitwise_and, inside), value, np.array(fill, value.dtype)
        )
    for border in borders:
        value = pad_axis(value, fill, *border)
    return value
