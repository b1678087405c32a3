"""Where a program will run, and the basic steps that have to be written differently for that."""

import dataclasses
import functools
import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxops._kernels.core import settings
from jaxops._kernels.core.barriers import Barrier, Fence, NoBarrier
from jaxops._kernels.core.indexing import pad_axis, padded, positions, split_axis, take
from jaxops._kernels.core.monoids import Monoid, Parts
from jaxops._kernels.core.workarounds import (
    CONFUSES_FILLS,
    CPU_COPIES_GATHERS,
    CPU_NEEDS_FENCE,
    SCATTERS_FILLER,
)
from jaxops._plan.sizes import Size

NO_BARRIER = NoBarrier()


@dataclass(frozen=True)
class Target:
    """Every method is handed one of these, and reads no global setting."""

    # Among how many devices the axes that the op works on may be split, and whether they surely
    # are.
    shards: int
    crosses_shards: bool
    # `None`, or what `portable` was entered for. A portable program has only the plainest steps.
    portable: str | None
    # These three are known only once the program is lowered.
    platform: str | None = None
    is_one_cpu: bool = False  # it runs here and now, on one CPU device, and is not exported
    barrier: NoBarrier = NO_BARRIER

    @classmethod
    def current(cls) -> "Target":
        """What is known while the program is traced."""
        contexts = settings.shards, settings.crosses_shards, settings.portable_target
        return cls(*(context.value for context in contexts))

    def on(self, platform: str | None, *, is_one_cpu: bool) -> "Target":
        """The same when it is lowered. `None` is a platform that jaxops does not know."""
        barrier = Fence() if platform == "cpu" and CPU_NEEDS_FENCE else Barrier()
        known = dataclasses.replace(self, platform=platform, is_one_cpu=is_one_cpu)
        return known.with_barrier(barrier if platform else NO_BARRIER)

    def with_barrier(self, barrier: NoBarrier = NO_BARRIER) -> "Target":
        return dataclasses.replace(self, barrier=barrier)

    @property
    def is_for_onnx(self) -> bool:
        return self.portable == "onnx"

    @property
    def spare_rows(self) -> int:
        """1 if a scatter needs a row 0 for the filler of uneven shards, and otherwise 0."""
        return int(SCATTERS_FILLER and (self.shards > 1 or self.portable is not None))

    def with_own_fills(self, monoid: Monoid, parts: Parts) -> Parts:
        """Parts that may be one array, and are about to be padded each with its own blank."""
        if not CONFUSES_FILLS or self.shards == 1:
            return parts
        fills = {blank.item() for blank in monoid.blank(parts)}
        return self.barrier.told_apart(parts) if len(fills) > 1 else parts

    def take_in_order(self, x: Array, indices: Any, axis: int) -> Array:
        """`take` for CPU, whose compiler may gather with `axis` outermost and copy the result.

        With indices for each position on the axes before, it writes the result in place.
        """
        if self.portable or not CPU_COPIES_GATHERS:
            return take(x, indices, axis)
        before, after = tuple(range(axis)), tuple(range(axis + 1, x.ndim))
        indices = lax.broadcast_in_dim(indices, (*x.shape[:axis], indices.shape[0], 1), [axis])
        numbers = lax.GatherDimensionNumbers(after, (axis,), (axis,), before, before)
        return lax.gather(x, indices, numbers, (1,) * (axis + 1) + x.shape[axis + 1 :], mode="clip")

    # On a sharded axis, XLA gives wrong values for a pad that adds both between the elements and at
    # the ends, and for a strided slice of one element. `spaced` and `strided` therefore take two
    # steps each. Those steps would send data between devices, so where whole strides fill the axis,
    # they reshape it instead.

    def spaced(self, x: Array, fill: Any, amounts: Sequence[tuple[int, int, int]]) -> Array:
        """`lax.pad`. A portable program reshapes, as converters do not pad between elements."""
        fills_strides = all(lo + hi == gap and min(lo, hi) >= 0 for lo, hi, gap in amounts)
        if self.shards > 1 and fills_strides and 0 not in x.shape:
            for axis, (lo, hi, _) in enumerate(amounts):
                x = pad_axis(split_axis(x, axis, x.shape[axis], 1), fill, lo, hi, axis + 1)
                x = lax.collapse(x, axis, axis + 2)
            return x
        if not self.portable and any(gap for *_, gap in amounts):
            x = lax.pad(x, np.array(fill, x.dtype), [(0, 0, gap) for *_, gap in amounts])
        for axis, (*_, gap) in enumerate(amounts):
            if self.portable and gap and (length := x.shape[axis]) > 1:
                x = pad_axis(split_axis(x, axis, length, 1), fill, 0, gap, axis + 1)
                x = lax.slice_in_dim(lax.collapse(x, axis, axis + 2), 0, -gap, axis=axis)
        return padded(x, fill, {axis: (lo, hi) for axis, (lo, hi, _) in enumerate(amounts)})

    def strided(self, x: Array, start: Size, count: Size, stride: int, axis: int) -> Array:
        """`count` slabs of `x`, a stride apart."""
        if count in (0, 1) or stride == 1:
            return lax.slice_in_dim(x, start, start + count, axis=axis)
        if self.shards > 1 and count * stride == x.shape[axis]:
            return lax.index_in_dim(split_axis(x, axis, count, stride), start, axis + 1, False)
        x = lax.slice_in_dim(x, start, start + (count - 1) * stride + 1, axis=axis)
        return lax.slice_in_dim(x, 0, None, stride, axis)

    def repeat(self, step: Callable[[Any, Any], Any], carry: Any, count: int) -> Any:
        """`carry = step(carry, turn)` for `count` turns. A portable program has no loops."""
        if self.portable:
            return functools.reduce(step, map(np.int32, range(count)), carry)
        return lax.scan(lambda *both: (step(*both), None), carry, positions(count))[0]

    def accumulate(self, step: Callable[[Any, Any], Any], carry: Any, xs: Any) -> tuple[Any, Any]:
        """`carry = step(carry, x)` along the first axis of `xs`: the last carry, and all."""
        if not self.portable:
            return lax.scan(lambda *both: (step(*both),) * 2, carry, xs)
        each = []
        for number in range(len(jax.tree.leaves(xs)[0])):
            each.append(carry := step(carry, jax.tree.map(operator.itemgetter(number), xs)))
        return carry, jax.tree.map(lambda *rows: jnp.stack(rows), *each)
