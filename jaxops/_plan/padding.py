"""What `pad` crops and adds."""

import functools
from typing import Any, NamedTuple

from jaxops._plan import arguments
from jaxops._plan.arguments import ParsedInts, ParsedPads
from jaxops._plan.axes import check_lengths, choose_axes, parse_axes, per_axis
from jaxops._plan.errors import BadValue
from jaxops._plan.sizes import MAX_SIZE, Shape, Size, check_growth, known, resized

PAD_MODES = ("constant", "reflect", "symmetric", "edge", "wrap")


class Border(NamedTuple):
    """The amounts on one axis. Negative ones crop."""

    axis: int
    length: Size
    lo: int
    hi: int

    @property
    def kept(self) -> Size:
        return self.length + min(self.lo, 0) + min(self.hi, 0)

    @property
    def outputs(self) -> Size:
        return None if self.length is None else self.lo + self.length + self.hi


class PadPlan(NamedTuple):
    shape: Shape
    borders: tuple[Border, ...]  # in the array's axis order, without those that change nothing
    mode: str

    @property
    def output_shape(self) -> Shape:
        return resized(self.shape, {border.axis: border.outputs for border in self.borders})


class PadOptions(NamedTuple):
    padding: ParsedPads
    mode: str
    axes: ParsedInts | None

    def plan(self, shape: Shape) -> PadPlan:
        return _plan(self, shape)

    def check_value(self, value: object) -> None:
        if self.mode != "constant" and value != 0:
            raise BadValue(
                f"value={value} has no effect with mode={self.mode!r}; "
                "use mode='constant', or leave value out"
            )


def pad_options(padding: Any, mode: Any, axes: Any) -> PadOptions:
    axes = parse_axes(axes)
    padding = arguments.pads("padding", padding, -MAX_SIZE, single_axis=isinstance(axes, int))
    if axes is None and isinstance(padding, tuple) and any(known(entry) for entry in padding):
        raise BadValue(
            f"padding={padding} means different things in NumPy, PyTorch and Keras; "
            "give one (lo, hi) pair per axis, or pass axes"
        )
    check_lengths(axes, padding=padding)
    return PadOptions(padding, arguments.choice("mode", mode, PAD_MODES), axes)


@functools.lru_cache(maxsize=4096)
def _plan(options: PadOptions, shape: Shape) -> PadPlan:
    axes = choose_axes(shape, options.axes, "padding", options.padding)
    amounts = map(arguments.pair, per_axis("padding", options.padding, axes, shape))
    borders = sorted(
        Border(axis, shape[axis], lo, hi)
        for axis, (lo, hi) in zip(axes, amounts, strict=True)
        if lo or hi
    )
    cause = f"padding={options.padding}"
    sized = [border for border in borders if known(border.length)]
    for border in sized:
        where = f"axis {border.axis} of input shape {shape}"
        if border.kept < 0 or border.outputs < 1:
            raise BadValue(f"{cause} crops away all of {where}; crop less")
        if border.kept == 0 and options.mode != "constant":
            raise BadValue(
                f"{cause} leaves mode={options.mode!r} nothing to copy along {where}; "
                "keep an element, or use mode='constant'"
            )
    check_growth(cause, shape, {border.axis: border.outputs for border in sized})
    return PadPlan(shape, tuple(borders), options.mode)
