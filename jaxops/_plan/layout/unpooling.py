"""The size to which `max_unpool` takes its values back."""

from typing import Any, NamedTuple

from jaxops._plan import arguments
from jaxops._plan.arguments import ParsedInts
from jaxops._plan.axes import choose_axes, parse_axes, per_axis
from jaxops._plan.bins import BinPlan
from jaxops._plan.errors import BadType, BadValue
from jaxops._plan.plans import View, cached
from jaxops._plan.sizes import Shape, check_growth, check_indices_fit, known, resized


class UnpoolPlan(BinPlan):
    def view(self, axis: int) -> View | None:
        return None if axis in self.axes else View()


class UnpoolOptions(NamedTuple):
    output_size: int | Shape
    axes: ParsedInts | None

    @cached
    def plan(self, shape: Shape) -> UnpoolPlan:
        cause, sizes = f"output_size={self.output_size}", self.output_size
        axes = choose_axes(shape, self.axes, "output_size", sizes)
        if isinstance(sizes, tuple) and len(sizes) == len(shape) > 1:
            if self.axes is None:
                raise BadValue(
                    f"{cause} has the full rank of input shape {shape}, so it does not say which "
                    "axes were pooled; pass axes, or give only the pooled sizes"
                )
            if len(axes) < len(shape):
                _check_other_axes(cause, sizes, shape, axes)
                sizes = tuple(sizes[axis] for axis in axes)
        lengths = dict(zip(axes, per_axis("output_size", sizes, axes, shape), strict=True))
        if any(size is None for size in lengths.values()):
            raise BadType(f"{cause} has None for a pooled axis; give its length before pooling")
        if any(known(size) and size < 1 for size in lengths.values()):
            raise BadValue(f"{cause} is too small; use 1 or more")
        if any(known(n, shape[axis]) and 2 * n < shape[axis] for axis, n in lengths.items()):
            raise BadValue(
                f"{cause} is far smaller than values of shape {shape}. It is the size of the "
                "output, not the window as in PyTorch; pass the lengths before pooling"
            )
        check_growth(cause, shape, lengths)
        output_shape = resized(shape, lengths)
        check_indices_fit(cause, output_shape, axes)
        check_indices_fit(cause, shape, axes)
        return UnpoolPlan(shape, tuple(sorted(axes)), output_shape)


def _check_other_axes(cause: str, whole: Shape, shape: Shape, axes: tuple[int, ...]) -> None:
    for axis, (wanted, length) in enumerate(zip(whole, shape, strict=True)):
        if axis not in axes and known(wanted, length) and wanted != length:
            raise BadValue(
                f"{cause} differs from input shape {shape} on axis {axis}, which is not pooled; "
                "pass the shape of the array that was pooled"
            )


def unpool_options(output_size: Any, axes: Any) -> UnpoolOptions:
    output_size, axes = arguments.static("output_size", output_size), parse_axes(axes)
    if axes is not None and isinstance(output_size, tuple):
        # It may be a whole shape, whose batch is empty, unknown or symbolic.
        return UnpoolOptions(arguments.shape(output_size, "output_size"), axes)
    return UnpoolOptions(arguments.integers("output_size", output_size, 1), axes)
