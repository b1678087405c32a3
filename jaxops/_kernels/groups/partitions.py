"""The two kinds of group that share no element: whole axes, and segments."""

import dataclasses
import math
from collections.abc import Callable
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.typing import DTypeLike

from jaxops._kernels.core.indexing import with_rank
from jaxops._kernels.core.monoids import Op
from jaxops._kernels.core.targets import Target
from jaxops._kernels.groups.extremes import AtWinners
from jaxops._kernels.groups.grouping import Grouping
from jaxops._kernels.methods.segments.scatters import members
from jaxops._plan.reductions import ReducePlan
from jaxops._plan.sizes import MAX_SIZE


class Partition(Grouping):
    is_partition = True

    def as_partition(self, function: Callable[[Any, Any], Any], x: Any) -> Any:
        return function(self, x)

    def at(self, position: Array, x: Array) -> Array:
        """The element at each group's position. It is 0 if there is none."""
        x = jnp.broadcast_to(x, self.plan.shape)
        return AtWinners()(self.plan, x, (_or_none(position),), None)

    def end(self, op: Op, x: Array) -> tuple[Array, Array]:
        position = (self.min if op is Op.MIN else self.max)(self.positions())
        return self.at(position, x), _or_none(position)

    def in_order(self, x: Array) -> tuple["Partition", Array, Array]:
        """The same groups along one axis, the sorted elements, and the positions they came from.

        The sort is stable. NaN comes last, but before what is masked. Weights follow their
        elements, and nothing here is differentiated.
        """
        arrays = {"masked": None if self.mask is None else ~self.mask, "x": x}
        arrays |= {"origins": self.positions(), "weights": self.weights}
        full = {k: jnp.broadcast_to(a, self.plan.shape) for k, a in arrays.items() if a is not None}
        plan, full = self._along_one_axis(full)
        operands = lax.stop_gradient(list(full.values()))
        found = lax.sort(operands, plan.axes[0], num_keys=list(full).index("x") + 1)
        full = dict(zip(full, found, strict=True))
        mask = None if self.mask is None else ~full["masked"]
        return type(self)(plan, mask, full.get("weights")), full["x"], full["origins"]

    def _along_one_axis(self, arrays: dict[str, Array]) -> tuple[Any, dict[str, Array]]:
        """The plan of the sorted groups, and the arrays to sort, with the keys first."""
        raise NotImplementedError


class AxisGroups(Partition):
    def count(self, dtype: DTypeLike = np.float32) -> Array:
        """Along an axis on which the mask broadcasts, counting is a multiplication."""
        shape, axes = self.plan.shape, self.plan.axes
        keep = jnp.ones((1,) * len(shape), bool) if self.mask is None else self.mask
        repeats = [jnp.asarray(shape[axis], dtype) for axis in axes if keep.shape[axis] == 1]
        plan = ReducePlan(keep.shape, tuple(axis for axis in axes if keep.shape[axis] != 1))
        found = Grouping(plan, keep).count(dtype) if plan.axes else keep.astype(dtype)
        return math.prod(repeats, start=found)

    def at_corner(self, x: Array, *, is_last: bool) -> Array | None:
        # To slice one element off a sharded axis, XLA may send the whole of it.
        if self.mask is not None or 0 in x.shape or (target := Target.current()).shards > 1:
            return None
        for axis in self.plan.axes:
            x = target.strided(x, (x.shape[axis] - 1) * is_last, 1, 1, axis)
        return x

    def _along_one_axis(self, arrays: dict[str, Array]) -> tuple[Any, dict[str, Array]]:
        axes = self.plan.axes
        others = [axis for axis in range(len(self.plan.shape)) if axis not in axes]
        rows = {
            key: lax.collapse(a.transpose(*others, *axes)[..., None], len(others))
            for key, a in arrays.items()
        }
        return ReducePlan(rows["x"].shape, (len(others),)), rows


class SegmentGroups(Partition):
    merges_cheaply = False

    def may_count_at_once(self, name: str) -> bool:
        return name == "mean"

    def members(self) -> Array:
        return members(self.plan)

    def _along_one_axis(self, arrays: dict[str, Array]) -> tuple[Any, dict[str, Array]]:
        plan = self.plan
        ids = jnp.broadcast_to(with_rank(plan.ids, len(plan.shape)), plan.shape)
        return dataclasses.replace(plan, ids=jnp.sort(plan.ids)), {"ids": ids} | arrays


def _or_none(position: Array) -> Array:
    """-1 in place of the extremes of int32, which a group with no element gives."""
    return jnp.where(position == MAX_SIZE, -1, jnp.maximum(position, -1))
