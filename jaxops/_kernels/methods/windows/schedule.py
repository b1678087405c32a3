"""How a pool is cut into stages, each of a few taps and one pass over memory.

A window is separable: pooling one axis after another gives the same result. A long window
is a short window over blocks, which are shorter windows in turn. So any pool takes a number of
passes, and an amount of tracing, that grows with the logarithm of its size.

Axes go last to first and blocks left to right. Then the first winner of each stage is the first
winner of the whole window in row-major order.

A sum over 29 elements is a sum of 3 blocks of 9, and of two elements that are left over:

    x        0 1 2 3 4 5 6 7 8 9 ... 17 18 ... 26 27 28
    threes   '---' '---' '---'                    |  |    taps 0 1 2 of x
    nines    '-----'-----'---' '------' '-------' |  |    taps 0 3 6 of the threes
    window   '-----------------'--------'---------'--'    taps 0 9 18 of the nines, 27 28 of x

>>> from jaxops._plan.windows import window_plan
>>> plan = window_plan((100,), 29, {"strides": 1})
>>> [[slide.taps for slide in step.stage + step.rest] for step in schedule(plan, overlap=False)[0]]
[[(0, 1, 2)], [(0, 3, 6)], [(0, 9, 18), (27, 28)]]

A max may read an element twice, so its last block steps back to end with the window:

>>> [step.stage[0].taps for step in schedule(plan, overlap=True)[0]]
[(0, 1, 2, 3, 4, 5), (0, 6, 12, 18, 23)]
"""

import functools
import math
from typing import NamedTuple, TypeAlias

from jaxops._kernels.core.thresholds import MAX_AXIS_TAPS, MAX_STAGE_TAPS, PASS_COST, VECTOR_WIDTH
from jaxops._plan.sizes import Shape, Size, ceil_div, known, known_product, resized
from jaxops._plan.windows import Window, WindowPlan


class Slide(NamedTuple):
    """Taps moving along an axis: output `j` reads `start + j * stride + tap` for each tap."""

    axis: int
    length: Size
    outputs: Size
    start: Size
    stride: int
    taps: tuple[int, ...]
    innermost: bool

    def in_range(self, tap: int) -> range:
        """The outputs for which `tap` falls inside the input."""
        first = self.start + tap
        stop = min(self.outputs, ceil_div(self.length - first, self.stride))
        return range(max(0, ceil_div(-first, self.stride)), stop)


Stage: TypeAlias = tuple[Slide, ...]  # in the array's axis order


class Step(NamedTuple):
    stage: Stage
    rest: Stage = ()  # taps that the blocks leave over, read from the input of the chain


Chain: TypeAlias = tuple[Step, ...]


def is_innermost(shape: Shape, axis: int) -> bool:
    return known_product(shape[axis + 1 :]) < VECTOR_WIDTH


def are_large_tiles(plan: WindowPlan) -> bool:
    """Whether the windows lie edge to edge on the input, and need several stages."""
    return plan.stays_inside and plan.taps > MAX_STAGE_TAPS and all(w.abuts for w in plan.windows)


def is_one_series(plan: WindowPlan) -> bool:
    """Whether XLA's threads on a CPU must split the innermost loop among themselves.

    Unless their shares are equal, that loop then checks each position and is not vectorised, which
    takes five times as long. So a kernel wins sooner.
    """
    axis = max(plan.windows, key=lambda w: w.size).axis
    return is_innermost(plan.shape, axis) and all(length == 1 for length in plan.shape[:axis])


def schedule(plan: WindowPlan, *, overlap: bool) -> tuple[Chain, ...]:
    """The chains of steps that make up a pool. With `overlap`, a tap may be read twice."""
    chains: list[Chain] = []
    for window in reversed(plan.windows):
        if window.size == window.stride == 1 and window.lo == 0 and window.outputs == window.length:
            continue
        chain = _chain(trimmed(window), is_innermost(plan.shape, window.axis), overlap)
        if chains and len(chain) == len(chains[-1]) == 1:
            merged = chain[0].stage + chains[-1][0].stage
            if math.prod(len(slide.taps) for slide in merged) <= MAX_STAGE_TAPS:
                chains[-1] = (Step(merged),)
                continue
        chains.append(chain)
    return tuple(chains)


def one_stage(plan: WindowPlan) -> Stage:
    """The whole window in one pass."""
    return tuple(_slide(w, range(w.size), is_innermost(plan.shape, w.axis)) for w in plan.windows)


def stage_shape(stage: Stage, shape: Shape) -> Shape:
    """The shape that `stage` makes of `shape`."""
    return resized(shape, {slide.axis: slide.outputs for slide in stage})


def _slide(w: Window, taps: range, innermost: bool) -> Slide:
    offsets = tuple(tap * w.dilation for tap in taps)
    return Slide(w.axis, w.length, w.outputs, -w.lo, w.stride, offsets, innermost)


def trimmed(window: Window) -> Window:
    """A long window without the outer taps that fall on padding for every output."""
    if window.size <= MAX_AXIS_TAPS or not known(window.length):
        return window
    first = max(0, ceil_div(window.lo - (window.outputs - 1) * window.stride, window.dilation))
    stop = min(window.size, ceil_div(window.lo + window.length, window.dilation))
    if first >= stop:
        return window
    return window._replace(size=stop - first, lo=window.lo - first * window.dilation)


def _chain(window: Window, innermost: bool, overlap: bool) -> Chain:
    def direct(taps: range) -> Stage:
        return (_slide(window, taps, innermost),)

    if window.size <= MAX_AXIS_TAPS:
        return (Step(direct(range(window.size))),)

    _, radix = _cheapest_cut(window.size, overlap)
    block = ceil_div(window.size, radix) if overlap else window.size // radix
    firsts = sorted({min(i * block, window.size - block) for i in range(radix)})
    offsets = [first * window.dilation for first in firsts]
    # Blocks are needed only where some window starts one, and where they touch the input.
    grid = math.gcd(window.stride, *offsets)
    stride, taps = window.stride // grid, tuple(offset // grid for offset in offsets)
    skipped, count = 0, (window.outputs - 1) * stride + taps[-1] + 1
    if known(window.length):
        skipped = max(0, ceil_div(window.lo - (block - 1) * window.dilation, grid))
        count = max(0, min(count, ceil_div(window.lo + window.length, grid)) - skipped)

    blocks = window._replace(size=block, stride=grid, lo=window.lo - skipped * grid, outputs=count)
    over_blocks = Slide(window.axis, count, window.outputs, -skipped, stride, taps, innermost)
    left_over = range(firsts[-1] + block, window.size)
    last = Step((over_blocks,), direct(left_over) if left_over else ())
    return (*_chain(blocks, innermost, overlap), last)


@functools.lru_cache(maxsize=4096)
def _cheapest_cut(size: int, overlap: bool) -> tuple[int, int]:
    """The least cost of a window, and the number of blocks to cut it into for that."""
    if size <= MAX_AXIS_TAPS:
        return size**2, size

    def cost(radix: int) -> int:
        block, left_over = (ceil_div(size, radix), 0) if overlap else divmod(size, radix)
        return _cheapest_cut(block, overlap)[0] + PASS_COST + (radix + left_over) ** 2

    return min((cost(radix), radix) for radix in range(2, MAX_AXIS_TAPS + 1))
