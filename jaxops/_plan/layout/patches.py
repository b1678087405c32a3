"""Windows that are kept whole, and put back together."""

from typing import NamedTuple

from jaxops._plan.arguments import Ints
from jaxops._plan.errors import BadValue
from jaxops._plan.plans import View
from jaxops._plan.sizes import Shape, check_growth, interleaved, tap_axes
from jaxops._plan.windows import Geometry, WindowOptions, WindowPlan


class PatchPlan(NamedTuple):
    pool: WindowPlan
    order: tuple[int, ...]  # the pooled axes, as their taps follow the pool's shape

    @property
    def shape(self) -> Shape:
        return self.pool.shape

    @property
    def axes(self) -> tuple[int, ...]:
        return self.pool.axes

    @property
    def output_shape(self) -> Shape:
        sizes = {window.axis: window.size for window in self.pool.windows}
        return (*self.pool.output_shape, *(sizes[axis] for axis in self.order))

    @property
    def pooled_shape(self) -> Shape:
        """With each axis of taps right behind its axis of windows."""
        return interleaved(self.shape, {w.axis: (w.outputs, w.size) for w in self.pool.windows})

    @property
    def taps_in_order(self) -> list[int]:
        """Where the output's trailing axes are in that shape."""
        return [tap_axes(self.axes)[self.axes.index(axis)] for axis in self.order]

    def output_sharding(self, sharding: tuple[object, ...]) -> tuple[object, ...]:
        return sharding + (None,) * len(self.order)

    def view(self, axis: int) -> View:
        return self.pool.view(axis)


class OverlapPlan(NamedTuple):
    """The way back."""

    patches: PatchPlan

    @property
    def shape(self) -> Shape:
        return self.patches.output_shape

    @property
    def axes(self) -> tuple[int, ...]:
        return (*self.patches.axes, *range(len(self.output_shape), len(self.shape)))

    @property
    def output_shape(self) -> Shape:
        return self.patches.shape

    @property
    def pooled_shape(self) -> Shape:
        return self.output_shape

    def output_sharding(self, sharding: tuple[object, ...]) -> tuple[object, ...]:
        return sharding[: len(self.output_shape)]

    def view(self, axis: int) -> View | None:
        return None if axis in self.axes else View()


def patch_plan(shape: Shape, window: Ints, geometry: Geometry) -> PatchPlan:
    options = WindowOptions(window, **geometry).parsed()
    plan = PatchPlan(options.plan(shape), options.pooled_axes(shape))
    spare = (1,) * len(plan.order)
    check_growth(f"window={options.window}", shape + spare, dict(enumerate(plan.output_shape)))
    return plan


def overlap_plan(windows: Shape, shape: Shape, geometry: Geometry) -> OverlapPlan:
    window = windows[len(shape) :]
    if not 0 < len(window) <= len(shape) or 0 in window:
        raise BadValue(
            f"windows of shape {windows} does not match shape={shape}; it needs those "
            f"{len(shape)} axes, then one axis of taps for each pooled axis"
        )
    options = WindowOptions(window, **geometry).parsed()
    axes = options.pooled_axes(shape)
    if any(shape[axis] is None for axis in axes):
        raise BadValue(f"shape={shape} has None for a pooled axis; give its length")
    shape = tuple(windows[axis] if size is None else size for axis, size in enumerate(shape))
    check_growth(f"shape={shape}", windows, dict(enumerate(shape + (1,) * len(window))))
    try:
        patches = PatchPlan(options.plan(shape), axes)
    except BadValue as error:
        raise BadValue(f"windows of shape {windows} does not match shape: {error}") from None
    if patches.output_shape != windows:
        raise BadValue(
            f"windows of shape {windows} does not match shape={shape}, which gives "
            f"{patches.output_shape}; pass the shape and the geometry that made the windows"
        )
    return OverlapPlan(patches)
