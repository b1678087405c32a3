"""Where the windows of a pool fall."""

import functools
from typing import Any, NamedTuple

from jaxops._plan import arguments
from jaxops._plan.arguments import ParsedInts, ParsedPads
from jaxops._plan.axes import check_lengths, choose_axes, parse_axes, per_axis
from jaxops._plan.errors import BadValue
from jaxops._plan.sizes import Shape, Size, ceil_div, check_growth, known, resized

PADDING_NAMES = ("valid", "same", "same_lower", "causal")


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


class WindowPlan(NamedTuple):
    shape: Shape
    windows: tuple[Window, ...]  # in the array's axis order

    @property
    def axes(self) -> tuple[int, ...]:
        return tuple(window.axis for window in self.windows)

    @property
    def output_shape(self) -> Shape:
        return resized(self.shape, {window.axis: window.outputs for window in self.windows})


class WindowOptions(NamedTuple):
    window: ParsedInts
    strides: ParsedInts
    padding: str | ParsedPads
    dilation: ParsedInts
    ceil_mode: bool
    axes: ParsedInts | None

    def plan(self, shape: Shape) -> WindowPlan:
        return _plan(self, shape)


def window_options(
    window: Any, strides: Any, padding: Any, dilation: Any, ceil_mode: Any, axes: Any
) -> WindowOptions:
    axes = parse_axes(axes)
    window = arguments.integers("window", window, 1)
    strides = window if strides is None else arguments.integers("strides", strides, 1)
    dilation = arguments.integers("dilation", dilation, 1)
    if isinstance(padding, str):
        padding = arguments.choice("padding", padding, PADDING_NAMES)
    else:
        padding = arguments.pads("padding", padding, 0, single_axis=isinstance(axes, int))
    check_lengths(axes, window=window, strides=strides, padding=padding, dilation=dilation)
    ceil_mode = arguments.flag("ceil_mode", ceil_mode)
    return WindowOptions(window, strides, padding, dilation, ceil_mode, axes)


@functools.lru_cache(maxsize=4096)
def _plan(options: WindowOptions, shape: Shape) -> WindowPlan:
    axes = choose_axes(shape, options.axes, "window", options.window)
    names = ("window", "strides", "dilation", "padding")
    columns = [per_axis(name, getattr(options, name), axes, shape) for name in names]
    windows = sorted(
        _place(axis, shape[axis], size, stride, dilation, padding, options.ceil_mode)
        for axis, size, stride, dilation, padding in zip(axes, *columns, strict=True)
    )
    cause = f"window={options.window}, dilation={options.dilation}, padding={options.padding!r}"
    sized = [window for window in windows if known(window.length)]
    for w in sized:
        if w.outputs < 1:
            raise BadValue(
                f"{cause} gives no output along axis {w.axis} of input shape {shape}: the window "
                f"spans {w.extent} and the padded axis {w.lo + w.length + w.hi}; "
                "use a smaller window or more padding"
            )
    check_growth(cause, shape, {w.axis: max(w.span, w.lo + w.length + w.hi) for w in sized})
    return WindowPlan(shape, tuple(windows))


def _place(
    axis: int, length: Size, size: int, stride: int, dilation: int, padding: Any, ceil_mode: bool
) -> Window:
    """Lay windows along an axis. No branch reads `length`, so it may be symbolic."""
    window = Window(axis, length, size, stride, dilation, None, None, None)
    extent = window.extent
    if length is None:
        return window
    if padding == "causal":
        return window._replace(lo=extent - 1, hi=0, outputs=ceil_div(length, stride))
    if padding in ("same", "same_lower"):
        total = _same_padding(length, extent, stride)
        lo = (total + (padding == "same_lower")) // 2
        return window._replace(lo=lo, hi=total - lo, outputs=ceil_div(length, stride))
    lo, hi = arguments.pair(0 if padding == "valid" else padding)
    slack = hi - extent
    if ceil_mode:
        # Round up, then drop a last window that starts past the input, in one formula.
        outputs = ceil_div(lo + length + max(slack, min(slack + stride, 0)), stride)
    else:
        outputs = (lo + length + slack) // stride + 1
    return window._replace(lo=lo, hi=hi, outputs=outputs)


def _same_padding(length: Size, extent: int, stride: int) -> Size:
    last = (length - 1) % stride + 1  # elements from the start of the last window on
    if extent >= stride:
        return extent - last
    # max(extent - last, 0), in arithmetic that a symbolic length supports.
    return (extent - last) * ((extent - last + stride) // stride)
