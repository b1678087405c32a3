"""The one place that picks a method."""

import math
from collections.abc import Sequence
from typing import Any

import jax
import numpy as np

from jaxops._kernels.core import thresholds
from jaxops._kernels.core.barriers import NoBarrier
from jaxops._kernels.core.ranks import Quantile
from jaxops._kernels.core.settings import forced_method
from jaxops._kernels.core.targets import NO_BARRIER, Target
from jaxops._kernels.methods import (
    axes,
    bins,
    borders,
    onnx,
    patches,
    regions,
    resampling,
)
from jaxops._kernels.methods.base import GpuMethod, Method, Reducer, Selection
from jaxops._kernels.methods.native import library
from jaxops._kernels.methods.native import methods as native
from jaxops._kernels.methods.native.base import Native
from jaxops._kernels.methods.native.selection import selection_of
from jaxops._kernels.methods.prefixes import plain as prefixes
from jaxops._kernels.methods.prefixes.gpu import GpuPrefixes
from jaxops._kernels.methods.segments import scatters
from jaxops._kernels.methods.selection import ByPairs, Counting, Sorting
from jaxops._kernels.methods.windows import chunks, cpu, filters, gpu, plain, ranking, tiles, tpu
from jaxops._kernels.methods.windows.schedule import are_large_tiles, is_innermost
from jaxops._plan.bins import BinPlan
from jaxops._plan.filters import FilterPlan
from jaxops._plan.layout.padding import PadPlan
from jaxops._plan.layout.patches import OverlapPlan, PatchPlan
from jaxops._plan.layout.regions import RegionPlan
from jaxops._plan.layout.resizing import ResizePlan
from jaxops._plan.layout.unpooling import UnpoolPlan
from jaxops._plan.prefixes import PrefixPlan
from jaxops._plan.reductions import ReducePlan
from jaxops._plan.segments import SegmentPlan
from jaxops._plan.sizes import known
from jaxops._plan.windows import WindowPlan

METHODS = ("plain", "cpu", "gpu", "tpu", "native")
# Any other platform gets the plain method, which needs only what every backend has.
BY_PLATFORM = {"cpu": "native", "cuda": "gpu", "rocm": "gpu", "tpu": "tpu"}

# For each kind of plan, the class of each of the first four methods.
CLASSES: dict[type, tuple[type[Method[Any]], ...]] = {
    WindowPlan: (plain.Windows, cpu.CpuWindows, gpu.GpuWindows, tpu.TpuWindows),
    FilterPlan: (filters.Filters, filters.CpuFilters, filters.GpuFilters, filters.GpuFilters),
    ReducePlan: (axes.Axes, axes.CpuAxes, axes.GpuAxes, axes.XlaAxes),
    BinPlan: (bins.Bins, bins.CpuBins, bins.GpuBins, bins.TpuBins),
    SegmentPlan: (
        scatters.Segments,
        scatters.CpuSegments,
        scatters.GpuSegments,
        scatters.XlaSegments,
    ),
    PrefixPlan: (
        prefixes.Prefixes,
        prefixes.CpuPrefixes,
        GpuPrefixes,
        prefixes.XlaPrefixes,
    ),
    PadPlan: (borders.Borders, borders.CpuBorders, borders.Borders, borders.Borders),
    PatchPlan: (patches.Patches, patches.CpuPatches, patches.GpuPatches, patches.Patches),
    RegionPlan: (regions.Regions, regions.CpuRegions, regions.GpuRegions, regions.TiledRegions),
    ResizePlan: (resampling.Resampler, resampling.CpuResampler, *[resampling.Resampler] * 2),
}
NATIVE_CLASSES: dict[type, type[Method[Any]]] = {
    cpu.CpuWindows: native.NativeWindows,
    tiles.CpuTiles: native.NativeTiles,
    axes.CpuAxes: native.NativeAxes,
    scatters.CpuSegments: native.NativeSegments,
    prefixes.CpuPrefixes: native.NativePrefixes,
}
ONNX_CLASSES: dict[type, type[Method[Any]]] = {
    WindowPlan: onnx.OnnxWindows,
    ReducePlan: onnx.OnnxAxes,
    SegmentPlan: onnx.OnnxSegments,
}

for _kind in {*CLASSES, OverlapPlan, UnpoolPlan} - {SegmentPlan, PrefixPlan}:
    jax.tree_util.register_static(_kind)
jax.tree_util.register_dataclass(SegmentPlan, ["ids"], ["shape", "axis", "count", "per_element"])
jax.tree_util.register_dataclass(
    PrefixPlan, ["resets"], ["shape", "axis", "reverse", "holds_in_gaps", "masks_only_nan"]
)


def method_for(plan: Any, dtype: np.dtype, target: Target) -> Any:
    """The method of a routine that is being lowered."""
    name = forced_method.value or BY_PLATFORM.get(target.platform or "", "plain")
    is_native = name == "native" and target.is_one_cpu and library.is_loaded()
    name = "cpu" if name == "native" else name
    if name == "tpu" and dtype.kind == "c":
        name = "gpu"  # TPU has no complex numbers of its own, so no windows over them
    if name == "cpu" and target.crosses_shards and not isinstance(plan, PrefixPlan):
        # The CPU's method gathers, for which XLA sends whole shards. The GPU's needs only borders.
        # Prefixes have none, and a GPU's unrolled blocks would compile slowly here.
        name = "gpu"
    kind = _class_of(name, plan)
    return (NATIVE_CLASSES.get(kind, kind) if is_native else kind)(plan, target)


def plain_method(plan: Any, barrier: NoBarrier = NO_BARRIER) -> Any:
    """The method that JAX can differentiate, and that converters can read."""
    target = Target.current().with_barrier(barrier)
    kind = ONNX_CLASSES.get(type(plan)) if target.is_for_onnx else None
    return (kind or _class_of("plain", plan))(plan, target)


def selection(method: Reducer[Any], quantiles: Sequence[Quantile], dtype: np.dtype) -> Selection:
    """How quantiles find their neighbours."""
    few = thresholds.MAX_COMPARED // len(quantiles) if method.target.shards == 1 else 0
    if isinstance(method, (axes.CpuAxes, axes.GpuAxes)) and method.holds_at_most(few):
        return ByPairs(method, quantiles)
    if isinstance(method, Native) and method.suits("select", dtype):
        return selection_of(method, quantiles)
    if isinstance(method, axes.Partition):
        return (Counting if isinstance(method, axes.CpuAxes) else Sorting)(method, quantiles)
    on_gpu = isinstance(method, GpuMethod)
    limit = thresholds.MAX_GPU_NETWORK_TAPS if on_gpu else thresholds.MAX_NETWORK_TAPS
    are_known = all(quantile.is_known for quantile in quantiles)  # a network is built for its ranks
    if isinstance(method, filters.Filters):
        if are_known and method.plan.taps <= thresholds.MAX_NETWORK_TAPS:
            return ranking.Network(method, quantiles, math.inf)
        return ranking.Bisection(method, quantiles, method.unrolled if on_gpu else 0)
    assert isinstance(method, plain.Windows)
    plan = method.plan
    # The others pad the input, however far its windows reach.
    spans = [w.span / max(w.length, w.outputs) for w in plan.windows if known(w.length)]
    if math.prod(spans) <= thresholds.CHUNK_COPIES:
        if are_known and plan.taps <= limit:
            return ranking.Network(method, quantiles, math.inf)
        are_few = known(*plan.output_shape) and (
            math.prod(plan.output_shape) < thresholds.SORTING_OUTPUTS
        )
        are_far = math.prod(w.stride for w in plan.windows) >= thresholds.SORTING_STRIDE
        if not (on_gpu or are_few or are_far):  # on GPU, each turn is a launch
            if plan.axes[-1] < len(plan.shape) - 1 and is_innermost(plan.shape, plan.axes[-1]):
                return ranking.TransposedBisection(method, quantiles)
            return ranking.Bisection(method, quantiles, 0)
    return chunks.SortedChunks(method, quantiles, patches.GpuPatches if on_gpu else patches.Patches)


def _class_of(name: str, plan: Any) -> type[Method[Any]]:
    if isinstance(plan, WindowPlan):
        if not known(*(plan.shape[axis] for axis in plan.axes)):
            name = "cpu"  # its gathers, unlike slices, need no lengths that can be compared
        elif name in ("cpu", "gpu") and are_large_tiles(plan):
            return tiles.CpuTiles if name == "cpu" else tiles.GpuTiles
    if isinstance(plan, FilterPlan) and name != "plain" and filters.are_far_apart(plan):
        return filters.SparseFilters
    return CLASSES[type(plan)][METHODS.index(name)] if type(plan) in CLASSES else Method
