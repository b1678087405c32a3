"""The first and the last element of each group: the extremes of their positions."""

import functools
from typing import Any

from jax import Array

from jaxops._kernels.core.dtypes import own_dtype
from jaxops._kernels.core.monoids import Op
from jaxops._kernels.groups.grouping import Grouping
from jaxops._kernels.reductions.record import RETURN_INDICES, direct


def _end(op: Op, groups: Grouping, x: Array, *, return_indices: bool) -> Any:
    if not return_indices and (y := groups.at_corner(x, is_last=op is Op.MAX)) is not None:
        return y
    y, indices = groups.end(op, x)
    return (y, indices) if return_indices else y


_record = functools.partial(
    direct,
    options={"return_indices": RETURN_INDICES},
    dtype=own_dtype,
    takes_complex=True,
    gives_default_empty=True,
)
FIRST, LAST = _record(functools.partial(_end, Op.MIN)), _record(functools.partial(_end, Op.MAX))
