"""What a routine may ask of a method."""

from collections.abc import Callable
from typing import Any

import jax
import numpy as np
from jax import Array

from jaxops._kernels.core.barriers import NoBarrier
from jaxops._kernels.core.dtypes import widened
from jaxops._kernels.core.library import keeping_nan
from jaxops._kernels.core.monoids import Monoid, Op, Parts

Term = Callable[..., Parts]
Winners = tuple[Array, ...]


class Method:
    """One way to carry out a plan, which sorts elements into groups: one group for each output."""

    def __init__(self, plan: Any, barrier: NoBarrier) -> None:
        self.plan, self.barrier = plan, barrier

    def run(self, body: Callable[..., Any], *arrays: Any) -> Any:
        """Carry out a routine. A method may keep it apart from the program around it."""
        return body(self, *arrays)

    def once(self, x: Any) -> Any:
        """Arrays that will be read many times: stored, unless the compiler weighs that itself."""
        return jax.tree.map(self.barrier, x)

    def each_part(self, function: Callable[[Parts], Parts], parts: Parts) -> Parts:
        """`function(parts)`, where its results share much of their work."""
        return function(parts)

    def has_gaps(self, mask: Array | None) -> bool:
        """Whether `fold` may merge a group that has no element."""
        return True

    def fold(self, monoid: Monoid, term: Term, *arrays: Any) -> Parts:
        """Merge each group's elements. The elementwise `term(*arrays)` gives their parts.

        The first array has the plan's shape. The others broadcast to it, or are `None`.
        """
        raise NotImplementedError

    def spread(self, monoid: Monoid, parts: Parts) -> Parts:
        """For each element, merge the `parts` of the groups that hold it. They may broadcast."""
        raise NotImplementedError

    def reduce(self, op: Op, term: Callable[..., Array], *arrays: Any) -> Array:
        """`fold`, for one part."""
        return self.fold(op, lambda *here: (term(*here),), *arrays)[0]

    def by_library(self, reduce: Callable[[Op, Array], Array], op: Op, x: Array) -> Array:
        """`reduce(op, x)`, which XLA hands to a library that may drop NaN."""
        return keeping_nan(reduce, op, x) if self.barrier.drops_nan else reduce(op, x)

    # A max or min needs more than a monoid: its backward pass has to find the winners again.

    def extremes(self, op: Op, x: Array, mask: Array | None) -> Array:
        """The max or min of each group. JAX's own derivative gives a tie to the first."""
        return self.contest(op, x, mask)[0]

    def _folded_extremes(self, op: Op, x: Array, mask: Array | None) -> Array:
        """A faster `extremes`, for methods that JAX never differentiates."""
        return self.reduce(op, lambda x, mask: op.masked(widened(x), mask), x, mask).astype(x.dtype)

    def contest(self, op: Op, x: Array, mask: Array | None) -> tuple[Array, Winners]:
        """The extremes, and a record of the winners."""
        raise NotImplementedError

    def record(self) -> tuple[jax.ShapeDtypeStruct, ...]:
        """The shapes and dtypes of that record, which are the same for every method."""
        return (jax.ShapeDtypeStruct(self.plan.pooled_shape, np.int32),)

    def indices(self, winners: Winners) -> Array:
        """The flat position of each winner over the plan's axes, or -1."""
        return winners[-1]

    def follow(self, winners: Winners, x: Array) -> Array:
        """For each group, `x` at its winner, or 0."""
        raise NotImplementedError

    def route(self, op: Op, winners: Winners, g: Array, x: Array | None) -> Array:
        """The transpose of `follow`. Given the operand `x`, a method may find the winners anew."""
        raise NotImplementedError


class GpuMethod(Method):
    def once(self, x: Any) -> Any:
        return x


class CpuMethod(Method):
    """What the CPU's windows, bins and borders share."""

    def run(self, body: Callable[..., Any], *arrays: Any) -> Any:
        # Left open, it is computed again inside each of its readers, in whatever order those read.
        # Behind a transpose, as in a convolution's gradient, that is ten times slower.
        results = body(self, *arrays)
        first = jax.tree.leaves(results)[0]
        stored = self.barrier(first)  # for each of its uses, or the fence would copy it
        return jax.tree.map(lambda result: stored if result is first else result, results)

    def each_part(self: Any, function: Callable[[Parts], Parts], parts: Parts) -> Parts:
        """Each result takes a loop. Barriers part their work, which XLA would store to share."""
        found = []
        for number in range(len(parts)):
            parts = jax.lax.optimization_barrier(parts) if number else parts
            found.append(function(parts)[number])
        return tuple(found)
