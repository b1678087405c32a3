"""The one place that picks a method.

A method is a set of classes, one for each kind of plan, that fold elements into outputs and
spread outputs back. The families write their arithmetic once, in those terms.
"""

from typing import Any

import jax
import numpy as np

from jaxops._kernels.fused.bins import FusedBins
from jaxops._kernels.fused.windows import FusedWindows
from jaxops._kernels.native.axes import NativeAxes
from jaxops._kernels.native.bins import NativeBins
from jaxops._kernels.native.regions import NativeRegions
from jaxops._kernels.native.segments import NativeSegments
from jaxops._kernels.native.windows import NativeWindows
from jaxops._kernels.portable.axes import Axes
from jaxops._kernels.portable.base import Method
from jaxops._kernels.portable.bins import Bins
from jaxops._kernels.portable.borders import Borders
from jaxops._kernels.portable.patches import Patches
from jaxops._kernels.portable.regions import Regions
from jaxops._kernels.portable.schedule import is_innermost
from jaxops._kernels.portable.segments import Segments
from jaxops._kernels.portable.windows import Windows
from jaxops._kernels.selection import Bisection, Network, Selection
from jaxops._kernels.staged.axes import StagedAxes
from jaxops._kernels.staged.bins import StagedBins
from jaxops._kernels.staged.borders import StagedBorders
from jaxops._kernels.staged.fence import Fence
from jaxops._kernels.staged.regions import StagedRegions
from jaxops._kernels.staged.windows import StagedWindows
from jaxops._kernels.storage import Barrier, Storage
from jaxops._plan.padding import PadPlan
from jaxops._plan.patches import OverlapPlan, PatchPlan
from jaxops._plan.reductions import ReducePlan
from jaxops._plan.regions import RegionPlan
from jaxops._plan.resizing import ResizePlan, UnpoolPlan
from jaxops._plan.segments import SegmentPlan
from jaxops._plan.sizes import known
from jaxops._plan.windows import WindowPlan

METHODS = ("portable", "staged", "fused", "native")

# For each kind of plan, the class of each method in that order.
CLASSES: dict[type, tuple[type[Method], ...]] = {
    WindowPlan: (Windows, StagedWindows, FusedWindows, NativeWindows),
    ReducePlan: (Axes, StagedAxes, NativeAxes, NativeAxes),
    ResizePlan: (Bins, StagedBins, FusedBins, NativeBins),
    PadPlan: (Borders, StagedBorders, Borders, Borders),
    UnpoolPlan: (Method,) * 4,
    PatchPlan: (Patches,) * 4,
    RegionPlan: (Regions, StagedRegions, NativeRegions, NativeRegions),
    SegmentPlan: (Segments, NativeSegments, NativeSegments, NativeSegments),
}
for _kind in {*CLASSES, OverlapPlan} - {SegmentPlan}:
    jax.tree_util.register_static(_kind)
jax.tree_util.register_dataclass(SegmentPlan, ["ids"], ["shape", "axis", "count", "per_element"])

# A median's sorting network grows faster than its window, and past 7x7 it compiles too slowly.
MAX_NETWORK_TAPS = 49

# Both are part of jit's cache key. Tests force each method in turn, to run them all on CPU.
forced_method = jax.make_user_context(None)
portable_mode = jax.make_user_context(False)


def is_portable() -> bool:
    return portable_mode.value


def choose(family: str, plan: Any, dtype: np.dtype, platform: str | None) -> str:
    """The name of the method for a routine. `platform` is `None` for one that is not known."""
    # Each platform has the method that was built for it. Any other gets what every backend has.
    by_platform = {"cpu": "staged", "cuda": "fused", "rocm": "fused", "tpu": "native"}
    name = forced_method.value or by_platform.get(platform or "", "portable")
    if name == "native" and dtype.kind == "c":
        return "fused"  # TPU has no complex numbers of its own, so no windows over them
    if name == "native" and family == "power":
        return "fused"  # the reducer of a reduce_window cannot see a traced exponent
    return name


def build(name: str, plan: Any, platform: str | None = None) -> Any:
    """The method `name`, for `plan`. With no platform it stores nothing, and is differentiable."""
    if isinstance(plan, WindowPlan) and not known(*(plan.shape[axis] for axis in plan.axes)):
        name = "staged"  # its gathers, unlike slices, need no lengths that can be compared
    store = {None: Storage, "cpu": Fence}.get(platform, Barrier)()
    return CLASSES[type(plan)][METHODS.index(name)](plan, store)


def selection(method: Windows) -> Selection:
    """How a median finds the middle, on every platform."""
    return Network(method) if method.plan.taps <= MAX_NETWORK_TAPS else Bisection(method)


def moves_channels_first(plan: WindowPlan) -> bool:
    """Bisection makes hundreds of passes, which repay a transpose that lets them vectorise."""
    return plan.taps > MAX_NETWORK_TAPS and is_innermost(plan.shape, plan.axes[-1])
