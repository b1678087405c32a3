"""What a routine may ask of a method."""

from collections.abc import Callable, Sequence
from typing import Any, Generic, NamedTuple, TypeAlias, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxops._kernels.core.dtypes import widened
from jaxops._kernels.core.indexing import take
from jaxops._kernels.core.monoids import Monoid, Op, Parts, Term
from jaxops._kernels.core.ranks import Quantile
from jaxops._kernels.core.targets import Target
from jaxops._kernels.core.workarounds import keeping_nan
from jaxops._kernels.statistics.base import Elements, Statistic
from jaxops._plan.plans import GroupPlan as GroupPlan
from jaxops._plan.plans import Plan

Winners: TypeAlias = tuple[Array, ...]
"""What a max or min keeps of which elements won, in a form that suits the kind of plan."""
Finish: TypeAlias = Callable[[Parts, Callable[[Array], Array]], Any]
"""An elementwise `finish(parts, here)`. The parts may be those of only some groups, and `here(a)`
takes the entries for those groups from an array that has, or broadcasts to, an entry for each."""


def everywhere(a: Array) -> Array:
    """The `here` of a `Finish` that is given all the groups."""
    return a


class Operand(NamedTuple):
    """What a max or min was taken of."""

    x: Array
    mask: Array | None


P = TypeVar("P", bound=Plan, covariant=True)
G = TypeVar("G", bound=GroupPlan, covariant=True)


class Method(Generic[P]):
    """One platform's way to carry out a plan. Each kind of plan adds its own operations."""

    def __init__(self, plan: P, target: Target) -> None:
        self.plan, self.target, self.barrier = plan, target, target.barrier

    def read(self, x: Array, indices: Any, axis: int) -> Array:
        """`take`, in the form that is fastest on this platform."""
        return take(x, indices, axis)

    def run(self, body: Callable[..., Any], *arrays: Any) -> Any:
        """Carry out a routine. A method may keep it apart from the program around it."""
        return body(self, *arrays)

    def reused(self, x: Any) -> Any:
        """Arrays that will be read many times, stored so that XLA computes them only once."""
        return jax.tree.map(self.barrier, x)

    def each_part(self, function: Callable[[Parts], Parts], parts: Parts) -> Parts:
        """`function(parts)`, where its results share much of their work."""
        return function(parts)

    def flags(self, bits: Array) -> Array:
        """A part that holds only a few bits, in the dtype that this platform merges fastest."""
        return bits


class Reducer(Method[G]):
    """The method of a plan that sorts elements into groups, with one group for each output."""

    def fold(self, monoid: Monoid, term: Term, *arrays: Any) -> Parts:
        """Merge each group's elements. The elementwise `term(*arrays)` gives their parts.

        The first array has the plan's shape. The others broadcast to it, or are `None`.
        """
        raise NotImplementedError

    def fold_for_one_result(self, monoid: Monoid, finish: Finish, term: Term, *arrays: Any) -> Any:
        """What `finish` makes of the parts of `fold`, which then need not be stored."""
        return finish(self.fold(monoid, term, *arrays), everywhere)

    def spread(self, monoid: Monoid, parts: Parts) -> Parts:
        """For each element, merge the `parts` of the groups that hold it. They may broadcast."""
        raise NotImplementedError

    def reduce(self, op: Op, term: Callable[..., Array], *arrays: Any) -> Array:
        """`fold`, for one part."""
        return self.fold(op, lambda *here: (term(*here),), *arrays)[0]

    def sum(self, x: Array, mask: Array | None, divisor: Array | None) -> Array:
        """Each group's wide sum, over its divisor unless that is `None`."""
        y = self.reduce(Op.SUM, lambda x, mask: Op.SUM.masked(widened(x), mask), x, mask)
        return y if divisor is None else y / divisor.astype(y.dtype)

    def sum_of_products(self, x: Array, mask: Array | None) -> Array:
        """`sum`, for an `x` that is better computed in the loop that adds it."""
        return self.sum(x, mask, None)

    def count(self, mask: Array, dtype: np.dtype) -> Array:
        """How many elements of each group a mask keeps."""
        return self.sum(jnp.broadcast_to(mask.astype(dtype), self.plan.shape), None, None)

    def takes_two_passes(self, statistic: Statistic) -> bool:
        """Whether, over a partition, this statistic is found in two passes and not by merging."""
        return statistic.has_two_passes

    def parts_at_once(self, statistic: Statistic, elements: Elements) -> Parts | None:
        """What merging would give, if this method has a way of its own, such as a kernel."""
        return None

    # A method that has no compiled kernel for the statistic, or none that suits, gives `None`.

    def compiled_result(
        self, statistic: Statistic, elements: Elements, min_count: int, empty: Array | None
    ) -> Array | None:
        return None

    def compiled_with_count(
        self, name: str, x: Array, mask: Array | None, min_count: int, empty: Array
    ) -> Array | None:
        """The same for a sum, a mean, a max or a min."""
        return None

    def compiled_gradient_with_count(
        self, name: str, g: Array, x: Array, mask: Array | None, min_count: int
    ) -> Array | None:
        return None

    def compiled_mode(self, x: Array, mask: Array | None) -> Array | None:
        """The position of each group's mode."""
        return None

    def has_compiled_gradient(self, statistic: Statistic, elements: Elements) -> bool:
        return False

    def compiled_gradient(
        self, statistic: Statistic, g: Array, elements: Elements, min_count: int, wanted: Elements
    ) -> Elements | None:
        """The cotangents of the leaves that are `wanted`, in the shape of the input."""
        return None

    def by_builtin(self, reduce: Callable[[Op, Array], Array], op: Op, x: Array) -> Array:
        """`reduce(op, x)`, for which XLA may use built-in code that drops NaN."""
        return keeping_nan(reduce, op, x) if self.barrier.drops_nan else reduce(op, x)

    # A max or min needs more than a monoid: its backward pass has to find the winners again.

    def extremes(self, op: Op, x: Array, mask: Array | None) -> Array:
        """The max or min of each group. JAX's own derivative gives a tie to the first."""
        return self.arg_extremes(op, x, mask)[0]

    def _folded_extremes(self, op: Op, x: Array, mask: Array | None) -> Array:
        """A faster `extremes`, for methods that JAX never differentiates.

        JAX's derivative of this one would share the gradient among ties.
        """
        return self.reduce(op, lambda x, mask: op.masked(widened(x), mask), x, mask).astype(x.dtype)

    def arg_extremes(self, op: Op, x: Array, mask: Array | None) -> tuple[Array, Winners]:
        """The extremes, and their winners."""
        raise NotImplementedError

    def winner_types(self) -> tuple[jax.ShapeDtypeStruct, ...]:
        """The shapes and dtypes of the winners, which are the same for every method."""
        return (jax.ShapeDtypeStruct(self.plan.pooled_shape, np.int32),)

    def place_dtype(self) -> np.dtype:
        """That of the places of a quantile's neighbours, which is the same for every method."""
        return np.dtype(np.int32)

    def indices(self, winners: Winners) -> Array:
        """The flat position of each winner over the plan's axes, or -1."""
        return winners[-1]

    def may_reread_operand(self, mask: Array | None) -> bool:
        """Whether any method's `scatter_winners` would read the input again.

        The method is not yet known when JAX decides what to keep for the backward pass.
        """
        return False

    def gather_winners(self, winners: Winners, x: Array) -> Array:
        """For each group, `x` at its winner, or 0."""
        raise NotImplementedError

    def scatter_winners(self, op: Op, winners: Winners, g: Array, operand: Operand | None) -> Array:
        """The transpose of that. Given the operand, a method may find the winners anew."""
        raise NotImplementedError


class Selection:
    """One way to find the neighbours of quantiles. An element's *place* is its number in its group.

    Results have the lower and then the upper neighbour of each quantile in turn.
    """

    def __init__(self, quantiles: Sequence[Quantile]) -> None:
        self.quantiles = quantiles

    def neighbours(self, x: Array, mask: Array | None, count: Array) -> Parts:
        """Their values among `count` elements, or NaN if any of those is."""
        raise NotImplementedError

    def located(self, x: Array, mask: Array | None, count: Array) -> tuple[Parts, Parts]:
        """Those, and the places where a stable sort would find them, or that of the first NaN."""
        raise NotImplementedError

    def gather(self, dx: Array, parts: Parts, term: Term) -> Array:
        """For each group, the sum of `term(place, dx, *parts)` over its elements."""
        raise NotImplementedError

    def scatter(self, parts: Parts, term: Term) -> Array:
        """For each element, the sum of `term(place, *parts)` over its groups."""
        raise NotImplementedError


class GpuMethod(Method[P]):
    def reused(self, x: Any) -> Any:
        """The GPU compiler judges well for itself whether to store or to compute again."""
        return x

    def flags(self, bits: Array) -> Array:
        # With three parts of 32 bits, XLA writes each to memory before it reduces them.
        return bits.astype(np.int8)


class CpuMethod(Method[P]):
    """What the CPU's windows, bins and borders share."""

    def read(self, x: Array, indices: Any, axis: int) -> Array:
        return self.target.take_in_order(x, indices, axis)

    def run(self, body: Callable[..., Any], *arrays: Any) -> Any:
        # Without a barrier, XLA computes the result again inside each op that reads it, in the
        # order in which that op reads. If the reader transposes, as the gradient of a convolution
        # does, the windows are then read against the layout of memory, which is ten times slower.
        results = body(self, *arrays)
        first = jax.tree.leaves(results)[0]
        # If the body returns one array twice, both must be this one. Otherwise the array would have
        # a second reader, for which XLA would copy it.
        stored = self.barrier(first)
        return jax.tree.map(lambda result: stored if result is first else result, results)

    def each_part(self: Any, function: Callable[[Parts], Parts], parts: Parts) -> Parts:
        """Compute each result from the parts alone.

        On CPU a loop has only one output. XLA would write the work that the results share to
        memory, which is slower than doing it again in each loop. The barrier makes each result's
        inputs look like other arrays, so that XLA sees nothing to share.
        """
        function, full = jax.jit(function), jnp.broadcast_shapes(*(part.shape for part in parts))
        found = list(function(parts))
        for number in range(1, len(found)):
            # The smaller parts are often constants, which a barrier would keep from being folded.
            hidden = lax.optimization_barrier([p if p.shape == full else None for p in parts])
            parts = tuple(p if h is None else h for p, h in zip(parts, hidden, strict=True))
            found[number] = function(parts)[number]
        return tuple(found)
