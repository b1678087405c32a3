"""What a statistic states about itself, and what it may ask of a partition."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple, Protocol

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxops._kernels.core.decays import Decay
from jaxops._kernels.core.dtypes import wide_dtype
from jaxops._kernels.core.monoids import Monoid, Parts, Term


class Elements(NamedTuple):
    """The arrays that a statistic is taken of. All but `x` may broadcast."""

    x: Any  # an array, or a tuple of arrays of one shape
    mask: Array | None = None
    weights: Array | None = None
    parameter: Any = None  # such as an exponent
    decay: Decay | None = None

    @property
    def first(self) -> Array:
        """The first array of `x`."""
        return jax.tree.leaves(self.x)[0]


class Passes(Protocol):
    """Passes over groups that share no element, so that each element has one group to look up.

    A `term` is an elementwise function of the `arrays`, the first of which has the input's shape.
    """

    def sum(self, term: Callable[..., Array], *arrays: Any) -> Array: ...

    def sums(self, term: Term, *arrays: Any) -> Parts:
        """Several sums, for which some platforms read the elements only once."""

    def max(self, term: Callable[..., Array], *arrays: Any) -> Array: ...

    def count(self, dtype: np.dtype) -> Array:
        """How many elements of each group take part."""

    def total(self, weights: Array) -> Array:
        """The sum of an array that may broadcast, over the elements that take part."""

    def sample(self, x: Array, weights: Array | None) -> Array:
        """One element of each group: the heaviest, or without weights the first."""

    def look_up(self, *results: Array) -> Parts:
        """For each element, the results of its group."""


@dataclass(frozen=True)
class Statistic:
    """A function of a group, found by merging. A subclass's fields are its static options.

    Forward, `lift` gives the *parts* of one element, `monoid` merges those of a group, `summarised`
    makes them into its *summary*, and `finish` makes that into the result.

    Backward, `pull` says what a group's cotangent asks of its elements, `pulls` merges that over
    the groups which hold an element, and `gradient` applies it. Forward mode is the transpose of
    those three, so they must be linear in the cotangent. JAX differentiates them, and the forward
    steps, for higher orders.
    """

    # Whether it goes wrong if two reads of one element are rounded differently.
    needs_exact_reads: ClassVar[bool] = True
    # Without a pullback, which is the three backward steps, JAX differentiates the merges.
    has_pullback: ClassVar[bool] = True
    # With `two_passes`, it is faster on a partition than merging is.
    has_two_passes: ClassVar[bool] = False
    # The numbers of the parts that hold only a few bits.
    flag_parts: ClassVar[tuple[int, ...]] = ()

    def lift(self, elements: Elements) -> Parts:
        """The parts of each element alone, and those of an empty group where it is masked."""
        raise NotImplementedError

    def monoid(self, elements: Elements) -> Monoid:
        raise NotImplementedError

    def two_passes(self, groups: Passes, elements: Elements) -> Parts:
        """The merged parts of a partition, from plain sums and maxima."""
        raise NotImplementedError

    def summarised(self, parts: Parts, count: Callable[[], Array], elements: Elements) -> Parts:
        return parts

    def summary_dtypes(self, elements: Elements) -> list[np.dtype]:
        raise NotImplementedError

    def finish(self, summary: Parts, elements: Elements) -> Array:
        raise NotImplementedError

    def dtype(self, elements: Elements) -> np.dtype:
        """That of the result."""
        return elements.first.dtype

    def is_defined(self, summary: Parts) -> Array | None:
        """Which groups have a result, if that takes more than one element."""
        return None

    def count(self, summary: Parts) -> Array | None:
        """How many elements of each group take part, if the summary says."""
        return None

    def pull(self, g: Array, summary: Parts, elements: Elements) -> Parts:
        """Where a group's result is not used, `g` and the summary are 0."""
        raise NotImplementedError

    def pulls(self, elements: Elements) -> Monoid:
        raise NotImplementedError

    def gradient(self, pull: Parts, elements: Elements) -> Any:
        """The cotangent of `x`. It is 0 under a blank pull, even for an element that is NaN."""
        raise NotImplementedError

    def by_weight(self, pull: Parts, elements: Elements, boost: Any) -> Array:
        """The cotangent of each weight, if the pull is to be aged by a factor of `boost`."""
        raise NotImplementedError

    def by_decay(self, pull: Parts, earlier: Parts, factor: Array, elements: Elements) -> Array:
        """The cotangent of the logarithm of a `factor` that ages a group with this summary."""
        raise NotImplementedError

    def by_parameter(self, groups: Passes, summary: Parts, elements: Elements) -> Array | None:
        """Each result's derivative by the parameter, over a partition. `None` leaves it to JAX."""
        return None

    def tangent(self, fold: Callable[..., Parts], dx: Any, summary: Parts, elements: Any) -> Any:
        """Forward mode, if the pullback cannot be transposed. `fold` is that of a method."""
        return None

    def is_spoilt(self, summary: Parts) -> Array:
        """Which groups hold NaN or inf, and so have no derivative."""
        return ~jnp.isfinite(sum(0 * part for part in summary if part.dtype.kind in "fc"))

    def for_values(self) -> "Statistic":
        """The same statistic without what only its derivatives need."""
        return self

    def for_disjoint_groups(self) -> "Statistic":
        """The same statistic with a pullback that need not merge."""
        return self

    def for_gradient_of_weights(self) -> "Statistic":
        """The same statistic with pulls that also serve `by_weight` and `by_decay`."""
        return self

    def for_higher_orders(self) -> "Statistic":
        """The same statistic in the form that JAX can differentiate again."""
        return self

    def least_decay(self, dtype: np.dtype) -> float:
        """A floor under the decay across a gap, for a statistic that has a limit at 0."""
        return 0.0


def finite(x: Array) -> Array:
    """`x` with 0 for NaN and inf, which a blank pull would otherwise turn into a NaN gradient.

    That hides nothing: a group that holds such an element has NaN in its pull.
    """
    return jnp.where(jnp.isfinite(x), x, 0) if jnp.issubdtype(x.dtype, jnp.inexact) else x


def working_dtype(elements: Elements) -> np.dtype:
    return wide_dtype(elements.first.dtype)
