"""Where the windows of a pool fall."""

import dataclasses
import math
from typing import Any, Literal, NamedTuple, TypeAlias, TypedDict, get_args

from jaxops._plan import arguments
from jaxops._plan.arguments import Ints, Pads, ParsedInts, ParsedPads
from jaxops._plan.axes import check_lengths, choose_axes, parse_axes, per_axis
from jaxops._plan.errors import BadValue
from jaxops._plan.plans import View, cached
from jaxops._plan.reductions import ReducePlan
from jaxops._plan.sizes import Shape, Size, ceil_div, check_growth, known, resized

PaddingName: TypeAlias = Literal["valid", "same", "same_lower", "causal"]
Padding: TypeAlias = PaddingName | Literal["VALID", "SAME", "SAME_LOWER", "CAUSAL"] | Pads


class Window(NamedTuple):
    """The windows along one axis."""

    axis: int
    length: Size
    size: int
    stride: int
    dilation: int
    lo: Size
    hi: Size
    outputs: Size

    @property
    def extent(self) -> int:
        return self.dilation * (self.size - 1) + 1

    @property
    def span(self) -> Size:
        """From the first tap of the first window to the last tap of the last."""
        return (self.outputs - 1) * self.stride + self.extent

    @property
    def abuts(self) -> bool:
        """Whether each window is known to start where the last one stops."""
        follows = self.stride == self.size or self.outputs == 1
        return known(self.length) and self.size == self.extent and follows


class WindowPlan(NamedTuple):
    shape: Shape
    windows: tuple[Window, ...]  # in the array's axis order
    masks_only_nan: bool = False  # the mask leaves out the elements that are NaN, and no others

    @property
    def axes(self) -> tuple[int, ...]:
        return tuple(window.axis for window in self.windows)

    @property
    def output_shape(self) -> Shape:
        return resized(self.shape, {window.axis: window.outputs for window in self.windows})

    @property
    def pooled_shape(self) -> Shape:
        return self.output_shape

    @property
    def overlaps(self) -> bool:
        return any(window.stride < window.extent for window in self.windows)

    @property
    def stays_inside(self) -> bool:
        """Whether every tap is known to fall on the input."""
        return all(known(w.length) and w.lo == 0 and w.span <= w.length for w in self.windows)

    @property
    def reads_everything(self) -> bool:
        """Whether every element is known to be in some window."""
        return all(
            known(w.length) and w.stride <= w.size == w.extent and 0 <= w.lo <= w.span - w.length
            for w in self.windows
        )

    @property
    def taps(self) -> int:
        return math.prod(window.size for window in self.windows)

    @property
    def most(self) -> int:
        return self.taps

    def narrowed(self, axes: set[int]) -> "WindowPlan":
        return self._replace(shape=resized(self.shape, dict.fromkeys(axes, 1)))

    def output_sharding(self, sharding: tuple[object, ...]) -> tuple[object, ...]:
        return sharding

    def view(self, axis: int) -> View:
        views = {w.axis: View(w.extent, w.stride, w.lo) for w in self.windows}
        return views.get(axis, View())

    def without_idle_windows(self) -> tuple["WindowPlan", dict[int, tuple[int, int]]]:
        """The windows that reach the input, and by axis how many before and after them do not."""
        windows, margins = [], {}
        for w in self.windows:
            if known(w.length):
                first = max(0, ceil_div(w.lo - w.extent + 1, w.stride))
                stop = min(w.outputs, ceil_div(w.lo + w.length, w.stride))
                if 0 < stop - first < w.outputs:
                    margins[w.axis] = first, w.outputs - stop
                    w = w._replace(lo=w.lo - first * w.stride, outputs=stop - first)
            windows.append(w)
        return self._replace(windows=tuple(windows)), margins

    def simplest(self) -> "WindowPlan | ReducePlan":
        """The reduction that this is, if its one window is the whole of the pooled axes."""
        whole = all(w.size == w.extent == w.length and w.outputs == 1 for w in self.windows)
        if not whole or any(w.lo or w.hi for w in self.windows):
            return self
        views = tuple(self.view(axis) for axis in self.axes)
        return ReducePlan(self.shape, self.axes, keepdims=True, views=views)


class Geometry(TypedDict, total=False):
    """The keywords that every window op takes. `WindowOptions` has their defaults."""

    strides: Ints | None
    padding: Padding
    dilation: Ints
    ceil_mode: bool
    axes: Ints | None


@dataclasses.dataclass
class WindowOptions:
    """A window and its geometry as the user gave them. Functions and layers both take these."""

    window: Ints
    _: dataclasses.KW_ONLY
    strides: Ints | None = None
    padding: Padding = "valid"
    dilation: Ints = 1
    ceil_mode: bool = False
    axes: Ints | None = None

    def parsed(self) -> "ParsedWindows":
        axes = parse_axes(self.axes)
        window = arguments.integers("window", self.window, 1)
        strides = window if self.strides is None else arguments.integers("strides", self.strides, 1)
        dilation = arguments.integers("dilation", self.dilation, 1)
        padding: str | ParsedPads
        if isinstance(self.padding, str):
            padding = arguments.choice("padding", self.padding, get_args(PaddingName))
        else:
            padding = arguments.pads("padding", self.padding, 0, single_axis=isinstance(axes, int))
        check_lengths(axes, window=window, strides=strides, padding=padding, dilation=dilation)
        ceil_mode = arguments.flag("ceil_mode", self.ceil_mode)
        return ParsedWindows(window, strides, padding, dilation, ceil_mode, axes)


class ParsedWindows(NamedTuple):
    window: ParsedInts
    strides: ParsedInts
    padding: str | ParsedPads
    dilation: ParsedInts
    ceil_mode: bool
    axes: ParsedInts | None

    def pooled_axes(self, shape: Shape) -> tuple[int, ...]:
        """In the order of the options."""
        return choose_axes(shape, self.axes, "window", self.window)

    @cached
    def plan(self, shape: Shape) -> WindowPlan:
        axes = self.pooled_axes(shape)
        names = ("window", "strides", "dilation", "padding")
        columns = [per_axis(name, getattr(self, name), axes, shape) for name in names]
        windows = sorted(
            _place(axis, shape[axis], size, stride, dilation, padding, self.ceil_mode)
            for axis, size, stride, dilation, padding in zip(axes, *columns, strict=True)
        )
        cause = f"window={self.window}, dilation={self.dilation}, padding={self.padding!r}"
        sized = [window for window in windows if known(window.length)]
        for w in sized:
            if w.outputs < 1:
                raise BadValue(
                    f"{cause} gives no output along axis {w.axis} of input shape {shape}: the "
                    f"window spans {w.extent} and the padded axis {w.lo + w.length + w.hi}; "
                    "use a smaller window or more padding"
                )
        check_growth(cause, shape, {w.axis: max(w.span, w.lo + w.length + w.hi) for w in sized})
        return WindowPlan(shape, tuple(windows))


def window_plan(shape: Shape, window: Ints, geometry: Geometry) -> WindowPlan:
    return WindowOptions(window, **geometry).parsed().plan(shape)


def mask_plan(mask: Shape, shape: Shape, window: Ints, geometry: Geometry) -> WindowPlan:
    """The windows of a pool over `shape`, laid on a mask that has its leading axes."""
    fits = all(m in (1, n) or n is None for m, n in zip(mask, shape, strict=False))
    if not fits or len(mask) > len(shape):
        raise BadValue(
            f"mask of shape {mask} does not fit shape={shape}; "
            "give it the leading axes of the data, with 1 on those that it broadcasts over"
        )
    unknown = {axis: size for axis, size in enumerate(mask) if shape[axis] is None}
    plan = window_plan(resized(shape, unknown), window, geometry)
    if any(w.length is None for w in plan.windows):
        raise BadValue(f"shape={shape} has None for a pooled axis that mask lacks; give its length")
    mask += (1,) * (plan.axes[-1] + 1 - len(mask))
    return plan._replace(shape=resized(mask, {w.axis: w.length for w in plan.windows}))


def _place(
    axis: int, length: Size, size: int, stride: int, dilation: int, padding: Any, ceil_mode: bool
) -> Window:
    """Lay windows along an axis. No branch reads `length`, so it may be symbolic."""
    window = Window(axis, length, size, stride, dilation, None, None, None)
    extent = window.extent
    if length is None:
        return window
    if padding == "causal":
        lo, hi = extent - 1, 0
    elif padding in ("same", "same_lower"):
        total = _same_padding(length, extent, stride)
        lo = (total + (padding == "same_lower")) // 2
        hi = total - lo
    else:
        lo, hi = arguments.pair(0 if padding == "valid" else padding)
    outputs = (length + _shift(extent, stride, padding, ceil_mode)) // stride
    return window._replace(lo=lo, hi=hi, outputs=outputs)


def _shift(extent: int, stride: int, padding: Any, ceil_mode: bool) -> int:
    """An axis has `(length + shift) // stride` windows."""
    if padding in ("causal", "same", "same_lower"):
        return stride - 1
    lo, hi = arguments.pair(0 if padding == "valid" else padding)
    slack = hi - extent
    if ceil_mode:  # round up, then drop a last window that starts past the input, in one formula
        return lo + max(slack, min(slack + stride, 0)) + stride - 1
    return lo + slack + stride


def lengths_rule(options: WindowOptions) -> tuple[int, int]:
    """The shift and the stride of windows along one axis."""
    parsed: Any = options.parsed()
    size, stride, padding, dilation = (v[0] if isinstance(v, tuple) else v for v in parsed[:4])
    extent = Window(0, None, size, stride, dilation, None, None, None).extent
    return _shift(extent, stride, padding, parsed.ceil_mode), stride


def _same_padding(length: Size, extent: int, stride: int) -> Size:
    last = (length - 1) % stride + 1  # elements from the start of the last window on
    if extent >= stride:
        return extent - last
    # max(extent - last, 0), as factors that JAX can prove not to be negative for a symbolic length.
    shifted = extent - last + stride
    return 0 if extent == 1 else (shifted % stride) * (shifted // stride)
