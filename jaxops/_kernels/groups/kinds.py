"""The class of each kind of group."""

from typing import Any

from jaxops._kernels.groups.bins import BinGroups
from jaxops._kernels.groups.filters import FilterGroups
from jaxops._kernels.groups.grouping import Grouping
from jaxops._kernels.groups.partitions import AxisGroups, SegmentGroups
from jaxops._kernels.groups.prefixes import PrefixGroups
from jaxops._kernels.groups.windows import WindowGroups
from jaxops._plan.bins import BinPlan
from jaxops._plan.filters import FilterPlan
from jaxops._plan.prefixes import PrefixPlan
from jaxops._plan.reductions import ReducePlan
from jaxops._plan.segments import SegmentPlan
from jaxops._plan.windows import WindowPlan

KINDS: dict[type, type[Grouping]] = {
    WindowPlan: WindowGroups,
    FilterPlan: FilterGroups,
    BinPlan: BinGroups,
    ReducePlan: AxisGroups,
    SegmentPlan: SegmentGroups,
    PrefixPlan: PrefixGroups,
}


def grouping_of(plan: Any, *fields: Any) -> Grouping:
    return KINDS[type(plan)](plan, *fields)
