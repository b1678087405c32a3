"""What `pad` crops and adds."""

from collections.abc import Sequence
from typing import Any, Literal, NamedTuple, TypeAlias, get_args

from jaxops._plan import arguments
from jaxops._plan.arguments import ParsedInts, ParsedPads
from jaxops._plan.axes import check_lengths, choose_axes, parse_axes, per_axis
from jaxops._plan.errors import BadValue
from jaxops._plan.plans import View, cached
from jaxops._plan.sizes import MAX_SIZE, Shape, Size, check_growth, is_symbolic, known, resized

PadMode: TypeAlias = Literal["constant", "reflect", "symmetric", "edge", "wrap"]
CopyMode: TypeAlias = Literal["reflect", "symmetric", "edge", "wrap"]
CopyModes: TypeAlias = CopyMode | Sequence[CopyMode | None] | None
Side: TypeAlias = Literal["end", "start", "both"]
OTHER_MODES = {"replicate": "edge", "circular": "wrap", "zeros": "constant"}
OTHER_MODES |= {"nearest": "edge", "mirror": "reflect"}


class Border(NamedTuple):
    """The amounts on one axis. Negative ones crop."""

    axis: int
    length: Size
    lo: Size
    hi: Size

    @property
    def remaining(self) -> Size:
        return self.length + min(self.lo, 0) + min(self.hi, 0)

    @property
    def outputs(self) -> Size:
        return None if self.length is None else self.lo + self.length + self.hi


class PadPlan(NamedTuple):
    shape: Shape
    borders: tuple[Border, ...]  # in the array's axis order, without those that change nothing
    mode: str

    @property
    def axes(self) -> tuple[int, ...]:
        return tuple(border.axis for border in self.borders)

    @property
    def output_shape(self) -> Shape:
        return resized(self.shape, {border.axis: border.outputs for border in self.borders})

    @property
    def pooled_shape(self) -> Shape:
        return self.output_shape

    def output_sharding(self, sharding: tuple[object, ...]) -> tuple[object, ...]:
        return sharding

    def view(self, axis: int) -> View:
        return View(lo=sum(border.lo for border in self.borders if border.axis == axis))


def _checked_plan(cause: str, shape: Shape, borders: list[Border], mode: str) -> PadPlan:
    borders = sorted(border for border in borders if (border.lo, border.hi) != (0, 0))
    sized = [border for border in borders if known(border.length)]
    for border in sized:
        where = f"axis {border.axis} of input shape {shape}"
        if border.outputs < 0:
            raise BadValue(f"{cause} crops more than all of {where}; crop less")
        if border.remaining <= 0 and mode != "constant":
            raise BadValue(
                f"{cause} leaves mode={mode!r} nothing to copy along {where}; "
                "keep an element, or use mode='constant'"
            )
    check_growth(cause, shape, {border.axis: border.outputs for border in sized})
    return PadPlan(shape, tuple(borders), mode)


class PadOptions(NamedTuple):
    padding: ParsedPads
    mode: str
    axes: ParsedInts | None

    def padded_axes(self, shape: Shape) -> tuple[int, ...]:
        return choose_axes(shape, self.axes, "padding", self.padding)

    @cached
    def plan(self, shape: Shape) -> PadPlan:
        axes = self.padded_axes(shape)
        amounts = map(arguments.pair, per_axis("padding", self.padding, axes, shape))
        borders = [Border(a, shape[a], *pair) for a, pair in zip(axes, amounts, strict=True)]
        return _checked_plan(f"padding={self.padding}", shape, borders, self.mode)


def pad_options(padding: Any, mode: Any, axes: Any) -> PadOptions:
    axes = parse_axes(axes)
    padding = arguments.pads("padding", padding, -MAX_SIZE, single_axis=isinstance(axes, int))
    if axes is None and isinstance(padding, tuple) and any(known(entry) for entry in padding):
        raise BadValue(
            f"padding={padding} means different things in NumPy, PyTorch and Keras; "
            "give one (lo, hi) pair per axis, or pass axes"
        )
    check_lengths(axes, padding=padding)
    return PadOptions(padding, parse_mode(mode), axes)


def parse_mode(mode: Any, name: str = "mode", modes: Any = PadMode) -> str:
    if isinstance(mode, str) and (ours := OTHER_MODES.get(mode.lower())) in get_args(modes):
        raise BadValue(f"{name}={mode!r} is PyTorch's or SciPy's name; use {name}={ours!r}")
    return arguments.choice(name, mode, get_args(modes))


def check_fill_has_effect(mode: str, is_zero: bool, value: object) -> None:
    if mode != "constant" and not is_zero:
        raise BadValue(
            f"value={value} has no effect with mode={mode!r}; "
            "use mode='constant', or leave value out"
        )


class FitOptions(NamedTuple):
    """Padding up to a size, or to a multiple."""

    name: Literal["size", "multiple"]
    sizes: int | tuple[int | None, ...] | None
    side: str
    mode: str
    axes: ParsedInts | None

    def padded_axes(self, shape: Shape) -> tuple[int, ...]:
        return choose_axes(shape, self.axes, self.name, self.sizes)

    def _lengths(self, shape: Shape) -> dict[int, Size]:
        axes = self.padded_axes(shape)
        sizes = zip(axes, per_axis(self.name, self.sizes, axes, shape), strict=True)
        if self.name == "size":
            return {axis: size for axis, size in sizes if size is not None}
        return {a: shape[a] + -shape[a] % size for a, size in sizes if shape[a] is not None}

    def output_shape(self, shape: Shape) -> Shape:
        self.plan(shape)  # for its checks
        return resized(shape, self._lengths(shape))

    @cached
    def plan(self, shape: Shape) -> PadPlan:
        cause, borders = f"{self.name}={self.sizes}", []
        for axis, length in self._lengths(shape).items():
            if shape[axis] is None:
                continue
            if self.name == "size" and is_symbolic(shape[axis]):
                raise BadValue(
                    f"{cause} could pad or crop axis {axis} of input shape {shape}; "
                    "give that axis a fixed length, or use pad"
                )
            total = length - shape[axis]
            half = -(-total // 2) if known(total) and total < 0 else total // 2
            lo = {"end": 0, "start": total, "both": half}[self.side]
            borders.append(Border(axis, shape[axis], lo, total - lo))
        return _checked_plan(cause, shape, borders, self.mode)


def fit_options(
    name: Literal["size", "multiple"], sizes: Any, side: Any, mode: Any, axes: Any
) -> FitOptions:
    axes = parse_axes(axes)
    if name == "size":
        sizes = arguments.optional_sizes(name, sizes, 0)
    else:
        sizes = arguments.integers(name, sizes, 1)
    check_lengths(axes, **{name: sizes})
    return FitOptions(
        name, sizes, arguments.choice("side", side, get_args(Side)), parse_mode(mode), axes
    )
