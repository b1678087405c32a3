"""What every plan can say about itself."""

import functools
from typing import NamedTuple, Protocol, cast

from jaxops._plan.errors import Function
from jaxops._plan.sizes import Shape


def cached(plan: Function) -> Function:
    """Remember what a `plan` method returns, to keep an eager call cheap."""
    return cast(Function, functools.lru_cache(maxsize=4096)(plan))


class View(NamedTuple):
    """Along one axis, output `i` reads `extent` elements from `i * stride - lo` on."""

    extent: int = 1
    stride: int = 1
    lo: int = 0


WHOLE_AXIS = View(extent=0, stride=0)
"""The view of a reduction, whose one output reads everything."""


class Plan(Protocol):
    """An op's geometry on one input shape. It is hashable, and static under `jit`."""

    @property
    def shape(self) -> Shape: ...

    @property
    def axes(self) -> tuple[int, ...]:
        """The axes that the op works on, ascending."""

    @property
    def pooled_shape(self) -> Shape:
        """The shape in which programs make the result. Reduced axes are still there."""

    @property
    def output_shape(self) -> Shape: ...

    def output_sharding(self, sharding: tuple[object, ...]) -> tuple[object, ...]:
        """The mesh axes of each output axis, given those of each input axis."""

    def view(self, axis: int) -> View | None:
        """How far an output reaches along an input axis, or `None` if that is irregular."""


class GroupPlan(Plan, Protocol):
    """A plan that sorts elements into groups, with one group for each output."""

    @property
    def overlaps(self) -> bool:
        """Whether an element may be in two groups."""

    @property
    def most(self) -> int:
        """A bound on the elements of a group."""

    def narrowed(self, axes: set[int]) -> "GroupPlan":
        """The plan with length 1 on those of `axes` along which its groups are all alike."""
