"""Windows whose taps are picked or weighed, or whose padding copies the input."""

from typing import Any, NamedTuple

from jaxops._plan.errors import BadValue
from jaxops._plan.padding import Border, CopyMode, PadPlan, parse_mode
from jaxops._plan.plans import View
from jaxops._plan.sizes import Shape, resized
from jaxops._plan.windows import WindowPlan


class FilterPlan(NamedTuple):
    pool: WindowPlan
    footprint: tuple[bool, ...] | None = None  # for each tap, in the array's row-major order
    mode: str | None = None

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

    def output_sharding(self, sharding: tuple[object, ...]) -> tuple[object, ...]:
        return sharding

    def view(self, axis: int) -> View:
        return self.pool.view(axis)

    def padding(self, shape: Shape) -> PadPlan:
        """What the mode adds to an array that broadcasts to the input."""
        full = [
            w for w in self.pool.windows if shape[w.axis] == w.length and (w.lo, w.hi) != (0, 0)
        ]
        return PadPlan(
            shape, tuple(Border(w.axis, w.length, w.lo, w.hi) for w in full), str(self.mode)
        )

    def on_padded_input(self) -> "FilterPlan":
        """The same windows, once their declared padding is part of the input."""
        windows = [w._replace(length=w.lo + w.length + w.hi, lo=0, hi=0) for w in self.pool.windows]
        shape = resized(self.shape, {w.axis: w.length for w in windows})
        return FilterPlan(WindowPlan(shape, tuple(windows)), self.footprint)


def padding_mode(mode: Any) -> str | None:
    return None if mode is None else parse_mode(mode, "padding_mode", CopyMode)


def filter_plan(pool: WindowPlan, footprint: tuple[bool, ...] | None, mode: Any) -> FilterPlan:
    mode = padding_mode(mode)
    if all((w.lo, w.hi) == (0, 0) for w in pool.windows):
        mode = None
    if mode and any(w.length == 0 for w in pool.windows):
        raise BadValue(
            f"padding_mode={mode!r} has nothing to copy in input shape {pool.shape}; "
            "keep an element, or leave padding_mode out"
        )
    return FilterPlan(pool, None if footprint is None or all(footprint) else footprint, mode)
