"""The one place that picks a method."""

import math
from typing import Any

import jax
import numpy as np

from jaxops._kernels.core import thresholds
from jaxops._kernels.core.barriers import CPU_NEEDS_FENCE, Barrier, Fence, NoBarrier
from jaxops._kernels.core.settings import crosses_shards, forced_method, portable_target
from jaxops._kernels.methods import axes, bins, borders, onnx, patches, regions, segments
from jaxops._kernels.methods.base import Method
from jaxops._kernels.methods.selection import Selection, Sorting
from jaxops._kernels.methods.windows import cpu, gpu, plain, sorting, sweeping, tiles, tpu
from jaxops._kernels.methods.windows.schedule import are_large_tiles
from jaxops._plan.bins import BinPlan
from jaxops._plan.padding import PadPlan
from jaxops._plan.patches import OverlapPlan, PatchPlan
from jaxops._plan.reductions import ReducePlan
from jaxops._plan.regions import RegionPlan
from jaxops._plan.segments import SegmentPlan
from jaxops._plan.sizes import known
from jaxops._plan.unpooling import UnpoolPlan
from jaxops._plan.windows import WindowPlan

METHODS = ("plain", "cpu", "gpu", "tpu")
# Any other platform gets the plain method, which needs only what every backend has.
BY_PLATFORM = {"cpu": "cpu", "cuda": "gpu", "rocm": "gpu", "tpu": "tpu"}

# For each kind of plan, the class of each method in that order.
CLASSES: dict[type, tuple[type[Method], ...]] = {
    WindowPlan: (plain.Windows, cpu.CpuWindows, gpu.GpuWindows, tpu.TpuWindows),
    ReducePlan: (axes.Axes, axes.CpuAxes, axes.GpuAxes, axes.XlaAxes),
    BinPlan: (bins.Bins, bins.CpuBins, bins.GpuBins, bins.TpuBins),
    SegmentPlan: (
        segments.Segments,
        segments.CpuSegments,
        segments.XlaSegments,
        segments.XlaSegments,
    ),
    PadPlan: (borders.Borders, borders.CpuBorders, borders.Borders, borders.Borders),
    PatchPlan: (patches.Patches, patches.Patches, patches.GpuPatches, patches.Patches),
    RegionPlan: (regions.Regions, regions.CpuRegions, regions.GpuRegions, regions.TiledRegions),
}
ONNX_CLASSES: dict[type, type[Method]] = {
    WindowPlan: onnx.OnnxWindows,
    ReducePlan: onnx.OnnxAxes,
    SegmentPlan: segments.XlaSegments,
}

for _kind in {*CLASSES, OverlapPlan, UnpoolPlan} - {SegmentPlan}:
    jax.tree_util.register_static(_kind)
jax.tree_util.register_dataclass(SegmentPlan, ["ids"], ["shape", "axis", "count", "per_element"])


def method_for(plan: Any, dtype: np.dtype, platform: str | None) -> Any:
    """The method of a routine that is lowered for `platform`."""
    name = forced_method.value or BY_PLATFORM.get(platform or "", "plain")
    if name == "tpu" and dtype.kind == "c":
        name = "gpu"  # TPU has no complex numbers of its own, so no windows over them
    if name == "cpu" and crosses_shards.value:
        name = "gpu"  # XLA's partitioner exchanges borders for its windows, but not for gathers
    if platform is None:
        return _build(name, plan, NoBarrier())
    return _build(name, plan, Fence() if platform == "cpu" and CPU_NEEDS_FENCE else Barrier())


def plain_method(plan: Any, barrier: NoBarrier | None = None) -> Any:
    """The method that JAX can differentiate, and that converters can read."""
    if portable_target.value == "onnx" and type(plan) in ONNX_CLASSES:
        return ONNX_CLASSES[type(plan)](plan, NoBarrier())
    return _build("plain", plan, barrier or NoBarrier())


def selection(method: Any, q: float) -> Selection:
    """How a quantile finds its neighbours."""
    if isinstance(method, axes.Partition):
        return Sorting(method, q)
    plan, on_gpu = method.plan, isinstance(method, gpu.GpuWindows)
    limit = thresholds.MAX_GPU_NETWORK_TAPS if on_gpu else thresholds.MAX_NETWORK_TAPS
    # The others pad the input, however far its windows reach.
    spans = [w.span / max(w.length, w.outputs) for w in plan.windows if known(w.length)]
    if math.prod(spans) <= thresholds.SORTED_COPIES:
        if plan.taps <= limit:
            return sweeping.Network(method, q)
        strides = math.prod(w.stride for w in plan.windows)
        few = (
            known(*plan.output_shape) and math.prod(plan.output_shape) < thresholds.SORTING_OUTPUTS
        )
        if not (
            on_gpu or few or strides >= thresholds.SORTING_STRIDE
        ):  # on GPU, each turn is a launch
            return sweeping.Bisection(method, q)
    return sorting.SortingWindows(method, q, patches.GpuPatches if on_gpu else patches.Patches)


def _build(name: str, plan: Any, barrier: NoBarrier) -> Method:
    if isinstance(plan, WindowPlan):
        if not known(*(plan.shape[axis] for axis in plan.axes)):
            name = "cpu"  # its gathers, unlike slices, need no lengths that can be compared
        elif name in ("cpu", "gpu") and are_large_tiles(plan):
            return (tiles.CpuTiles if name == "cpu" else tiles.GpuTiles)(plan, barrier)
    if type(plan) not in CLASSES:
        return Method(plan, barrier)
    return CLASSES[type(plan)][METHODS.index(name)](plan, barrier)
