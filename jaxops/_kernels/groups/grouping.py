"""The groups of one call, as a reduction sees them. Each kind of group is a subclass."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, ClassVar, Self

import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.typing import DTypeLike

from jaxops._kernels.core.decays import Decay
from jaxops._kernels.core.indexing import flat_positions
from jaxops._kernels.core.monoids import Op
from jaxops._kernels.groups.extremes import Extreme
from jaxops._kernels.groups.sums import Count, Sum
from jaxops._plan.sizes import Shape


@dataclass(frozen=True)
class Grouping:
    """An array of *elements* has the input's rank and broadcasts to its shape. An array of
    *results* broadcasts to the plan's `pooled_shape`.

    A new kind of group overrides what differs for it, of the methods down to `as_partition`.
    """

    plan: Any
    mask: Array | None = None
    weights: Array | None = None
    empty: Any = None  # the result of a group that is too small
    min_count: int = 1
    tap_weights: Array | None = None  # in the window's shape, or a vector
    decay: Decay | None = None

    # No element is in two groups, and each group can be found from any of its elements.
    is_partition: ClassVar[bool] = False
    # Its methods can fold any monoid, so that the groups need not be copied out.
    merges: ClassVar[bool] = True
    # Merging needs no sort, so that even a monoid of one part is faster than two passes.
    merges_cheaply: ClassVar[bool] = True
    # Its methods can find quantiles, so that the groups need not be copied out.
    selects: ClassVar[bool] = True
    # Counting its elements is a scan, which a mean had better do along with its sum.
    is_running: ClassVar[bool] = False

    @property
    def has_large_tiles(self) -> bool:
        """Whether a reshape makes the groups a partition, which saves several passes."""
        return False

    def may_count_at_once(self, name: str) -> bool:
        """Whether, on some platform, one kernel may find this reduction along with its count."""
        return False

    def prepared(self, x: Any) -> tuple["Grouping", Any, Callable[[Array, Array, bool], Array]]:
        """The groups and `x` as reductions get them, and a function that makes a result theirs.

        That takes the result, what an empty group gives, and whether the result is indices.
        """
        return self, x, lambda y, *_: y

    def count(self, dtype: DTypeLike = np.float32) -> Array:
        """How many elements of each group take part."""
        keep = jnp.ones((1,) * len(self.plan.shape), bool) if self.mask is None else self.mask
        return Count(np.dtype(dtype))(self.narrowed(keep), keep)

    def members(self) -> Array | None:
        """Which elements are in some group, unless all are."""
        return None

    def at_corner(self, x: Array, *, is_last: bool) -> Array | None:
        """The first or the last element of each group, if a slice can find it."""
        return None

    def end(self, op: Op, x: Array) -> tuple[Array, Array]:
        """The element at each group's least or greatest position, or 0, and its index."""
        return self.at_extreme(op, self.positions(), x)

    def sum(self, x: Array) -> Array:
        return Sum()(*self._fitted(x), self.mask, None)

    def dot(self, a: Array, b: Array) -> Array:
        """The sum of `a * b`."""
        return Sum(of_products=True)(*self._fitted(a * b), self.mask, None)

    def mean(self, x: Array, dtype: np.dtype, *, counts_padding: bool) -> Array:
        """Without weights. `dtype` is that of the divisor."""
        return Sum()(self.plan, x, self.mask, jnp.maximum(self.count(dtype), 1))

    def as_partition(self, function: Callable[[Any, Any], Any], x: Any) -> Any:
        """`function(groups, x)` over a partition, for which the groups may be copied out."""
        raise NotImplementedError

    # The rest follows from those.

    def narrowed(self, *arrays: Array | None) -> Any:
        """The plan with length 1 on each unreduced axis along which all the arrays broadcast."""
        return narrowed(self.plan, *arrays)

    def taking_part(self) -> Array | None:
        """The mask, less the elements that are in no group."""
        members = self.members()
        return self.mask if members is None else Op.SUM.masked(members, self.mask)

    def max(self, x: Array) -> Array:
        return Extreme(Op.MAX)(*self._fitted(x), self.mask)

    def min(self, x: Array) -> Array:
        return Extreme(Op.MIN)(*self._fitted(x), self.mask)

    def positions(self) -> Array:
        """Each element's row-major index over the axes that are reduced."""
        return flat_positions(self.plan.shape, self.plan.axes)

    def at_extreme(self, op: Op, key: Array, x: Array) -> tuple[Array, Array]:
        """`x` where `key` has each group's first extreme, or 0, and the index of that element."""
        plan, key = self._fitted(lax.stop_gradient(key))
        return Extreme(op).of_key(plan, key, self.mask, self.plan, x)

    def first(self, x: Array) -> Array:
        """The first element of each group, or 0."""
        found = self.at_corner(x, is_last=False)
        return self.end(Op.MIN, x)[0] if found is None else found

    def expand(self, y: Array) -> Array:
        """For each element, the result of its group, or 0. Overlapping groups' are added."""
        plan = self.narrowed(y, self.mask)
        return Sum().transposed(plan, jnp.broadcast_to(y, plan.pooled_shape), self.mask, None)

    def zero_unused(self, x: Array, live: Array | None = None) -> Array:
        """`x` with 0 for what takes no part, and for what is in no group that is `live`.

        A derivative multiplies those elements by 0, which would not get rid of a NaN.
        """
        keep = self.taking_part() if live is None else self.expand(live.astype(np.float32)) > 0
        return Op.SUM.masked(x, keep)

    def without_empty(self) -> Self:
        """The same groups, for a reduction that leaves `empty` and `min_count` to its caller."""
        return type(self)(self.plan, self.mask, self.weights, None, 1, self.tap_weights, self.decay)

    def _fitted(self, x: Array) -> tuple[Any, Array]:
        plan = self.narrowed(x, self.mask)
        return plan, jnp.broadcast_to(x, plan.shape)


def narrowed(plan: Any, *arrays: Array | None) -> Any:
    shape: Shape = plan.shape
    others = set(range(len(shape))) - set(plan.axes)
    return plan.narrowed({n for n in others if all(a is None or a.shape[n] == 1 for a in arrays)})
