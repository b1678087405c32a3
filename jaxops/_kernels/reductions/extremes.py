"""The largest and the smallest element of each group."""

from typing import Any

from jax import Array

from jaxops._kernels.core.dtypes import own_dtype
from jaxops._kernels.core.monoids import Op
from jaxops._kernels.groups.extremes import Extreme
from jaxops._kernels.groups.grouping import Grouping
from jaxops._kernels.reductions.record import RETURN_INDICES, Reduction, direct


def _extreme(op: Op) -> Reduction:
    def form(groups: Grouping, x: Array, *, return_indices: bool) -> Any:
        extreme = Extreme(op).with_indices if return_indices else Extreme(op)
        return extreme(groups.plan, x, groups.mask)

    options = {"return_indices": RETURN_INDICES}
    return direct(
        form,
        options,
        own_dtype,
        op.identity,
        numbers_elements="in derivatives",
        gives_default_empty=True,
        at_once=op.value,
    )


MAX, MIN = _extreme(Op.MAX), _extreme(Op.MIN)
