"""Windows whose taps are picked or weighed, or whose padding copies the input."""

from collections.abc import Collection
from typing import Any, NamedTuple

from jaxops._plan import arguments
from jaxops._plan.axes import per_axis
from jaxops._plan.errors import BadValue
from jaxops._plan.layout.padding import Border, CopyMode, PadPlan, parse_mode
from jaxops._plan.plans import View
from jaxops._plan.sizes import Shape, resized
from jaxops._plan.windows import WindowPlan


class FilterPlan(NamedTuple):
    pool: WindowPlan
    footprint: tuple[bool, ...] | None = None  # for each tap, in the array's row-major order
    modes: tuple[str | None, ...] = ()  # for each pooled axis, if the padding of any is a copy

    @property
    def shape(self) -> Shape:
        return self.pool.shape

    @property
    def axes(self) -> tuple[int, ...]:
        return self.pool.axes

    @property
    def output_shape(self) -> Shape:
        return self.pool.output_shape

    @property
    def pooled_shape(self) -> Shape:
        return self.pool.output_shape

    @property
    def taps(self) -> int:
        """Those that take part."""
        return self.pool.taps if self.footprint is None else sum(self.footprint)

    @property
    def most(self) -> int:
        return self.taps

    @property
    def overlaps(self) -> bool:
        return self.pool.overlaps

    def narrowed(self, axes: set[int]) -> "FilterPlan":
        return self._replace(pool=self.pool.narrowed(axes))

    def output_sharding(self, sharding: tuple[object, ...]) -> tuple[object, ...]:
        return sharding

    def view(self, axis: int) -> View:
        return self.pool.view(axis)

    @property
    def copied_axes(self) -> dict[int, str]:
        """The axes whose padding copies the input, and how."""
        return {axis: mode for axis, mode in zip(self.axes, self.modes, strict=False) if mode}

    def padding(self, shape: Shape, mode: str) -> PadPlan:
        """What one of the modes adds to an array that broadcasts to the input."""
        windows = [w for w in self.pool.windows if self.copied_axes.get(w.axis) == mode]
        borders = [Border(w.axis, w.length, w.lo, w.hi) for w in windows]
        return PadPlan(shape, tuple(b for b in borders if shape[b.axis] == b.length), mode)

    def on_padded_input(self, axes: Collection[int]) -> "FilterPlan":
        """The same windows, once the declared padding of `axes` is part of the input."""
        windows = [
            w._replace(length=w.lo + w.length + w.hi, lo=0, hi=0) if w.axis in axes else w
            for w in self.pool.windows
        ]
        shape = resized(self.shape, {w.axis: w.length for w in windows})
        return FilterPlan(WindowPlan(shape, tuple(windows)), self.footprint)


def padding_mode(mode: Any, padding: Any) -> str | tuple[str | None, ...] | None:
    """One mode, or one for each pooled axis. `padding` is the pool's."""

    def parsed(one: Any) -> str | None:
        one = None if one is None else parse_mode(one, "padding_mode", CopyMode)
        if isinstance(padding, str) and padding.lower() == "causal" and one not in (None, "edge"):
            raise BadValue(
                f"padding='causal' with padding_mode={one!r} would read the future; use "
                "padding_mode='edge', or give the amounts, as in padding=[(window - 1, 0)]"
            )
        return one

    mode = arguments.static("padding_mode", mode)
    return tuple(map(parsed, mode)) if isinstance(mode, tuple) else parsed(mode)


def filter_plan(
    pool: WindowPlan, axes: Shape, footprint: tuple[bool, ...] | None, mode: Any
) -> FilterPlan:
    """`mode` has been parsed. If it has an entry for each axis, they are in the order of `axes`."""
    by_axis = dict(zip(axes, per_axis("padding_mode", mode, axes, pool.shape), strict=True))
    modes = tuple(by_axis[w.axis] if (w.lo, w.hi) != (0, 0) else None for w in pool.windows)
    if any(own and w.length == 0 for w, own in zip(pool.windows, modes, strict=True)):
        raise BadValue(
            f"padding_mode={mode!r} has nothing to copy in input shape {pool.shape}; "
            "keep an element, or leave padding_mode out"
        )
    footprint = None if footprint is None or all(footprint) else footprint
    return FilterPlan(pool, footprint, modes if any(modes) else ())


def check_min_count(min_count: int, taps: int) -> None:
    if min_count > taps:
        raise BadValue(
            f"min_count={min_count} is more than the {taps} taps of a window, so every window "
            f"would be empty; use {taps} or less"
        )
