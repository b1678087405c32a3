"""Adaptive pooling on TPU, where every gather is a pass over memory."""

import itertools
from collections.abc import Callable

import jax.numpy as jnp
from jax import Array, lax

from jaxops._kernels.algebra import Monoid, Op, Parts
from jaxops._kernels.native.axes import NativeAxes
from jaxops._kernels.portable.bins import Bins, own_parts
from jaxops._plan.sizes import ceil_div, resized

# Up to this many bins get a slice each. With more, the program compiles too slowly.
MAX_SLICES = 32


class NativeBins(Bins):
    reduction = NativeAxes
    extremes = Bins._folded_extremes

    def fold_axis(
        self,
        monoid: Monoid,
        axis: int,
        count: int,
        inputs: Parts,
        term: Callable[..., Parts] = own_parts,
    ) -> Parts:
        length = inputs[0].shape[axis]
        if not isinstance(monoid, Op) or term is not own_parts or min(length, count) > MAX_SLICES:
            return super().fold_axis(monoid, axis, count, inputs, term)
        return tuple(_by_slices(monoid, axis, count, x) for x in inputs)


def _by_slices(op: Op, axis: int, count: int, x: Array) -> Array:
    """Each run of equal bins reduces its slice once."""
    length = x.shape[axis]
    if count <= length:
        firsts = range(count)
    else:  # a run ends only beside the edge of an element
        firsts = sorted(
            {j * count // length + step for j in range(length) for step in (0, 1)} - {count}
        )  # type: ignore[assignment]
    runs = []
    for first, stop in itertools.pairwise([*firsts, count]):
        piece = lax.slice_in_dim(
            x, first * length // count, ceil_div((first + 1) * length, count), axis=axis
        )
        piece = jnp.expand_dims(lax.reduce(piece, op.identity(x.dtype), op.combine, (axis,)), axis)
        runs.append(jnp.broadcast_to(piece, resized(x.shape, {axis: stop - first})))
    return lax.concatenate(runs, axis)
