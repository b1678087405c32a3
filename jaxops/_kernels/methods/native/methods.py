"""Which work over each kind of group goes to a compiled kernel."""

import math
from typing import Any, cast

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxops._kernels.core import thresholds
from jaxops._kernels.core.dtypes import wide_dtype, widened
from jaxops._kernels.core.indexing import with_rank
from jaxops._kernels.core.monoids import Monoid, Op, Parts
from jaxops._kernels.core.workarounds import DROPS_NAN
from jaxops._kernels.methods.axes import CpuAxes
from jaxops._kernels.methods.base import Operand, Winners
from jaxops._kernels.methods.native import library
from jaxops._kernels.methods.native.base import Native, arrays_of, formula_of
from jaxops._kernels.methods.prefixes.plain import CpuPrefixes
from jaxops._kernels.methods.segments.scatters import CpuSegments
from jaxops._kernels.methods.windows.cpu import CpuWindows
from jaxops._kernels.methods.windows.schedule import is_innermost, is_one_series, trimmed
from jaxops._kernels.methods.windows.tiles import CpuTiles
from jaxops._kernels.statistics.base import Elements, Statistic
from jaxops._kernels.statistics.products import Product
from jaxops._plan.reductions import ReducePlan
from jaxops._plan.windows import Window


class NativeAxes(Native, CpuAxes):
    def _span(self) -> range:
        long = [axis for axis in self.plan.axes if self.plan.shape[axis] > 1]
        return range(long[0], long[-1] + 1) if long else range(0)

    def gains(self, kernel: str, dtype: np.dtype) -> bool:
        length = math.prod(self.plan.shape[axis] for axis in self._span())
        are_neighbours = all(self.plan.pooled_shape[axis] == 1 for axis in self._span())
        if kernel in ("max", "min"):
            columns = math.prod(self.plan.shape[self._span().stop :])
            fills_vectors = (length if columns == 1 else columns) >= thresholds.NATIVE_COMPARED_RUN
            return (
                DROPS_NAN
                and dtype == np.float32
                and are_neighbours
                and fills_vectors
                and length > 1
            )
        least = dict.fromkeys(("product", "moments"), thresholds.NATIVE_AXIS)
        least |= {"select": 2, "mode": 2}
        return are_neighbours and length >= least.get(kernel, math.inf)

    def call(self, kernel: str, *arguments: Any, **attributes: Any) -> Parts:
        shapes = self.plan.shape, self.plan.pooled_shape
        return library.call(kernel, "axes", self._span(), shapes, *arguments, **attributes)

    def builtin(self, op: Op, x: Array) -> Array:
        """The kernel takes the place of two passes. Like them, it reads an array that is stored."""
        own = NativeAxes(ReducePlan(x.shape, self.plan.axes), self.target)
        if not own.suits(op.value, x.dtype):
            return super().builtin(op, x)
        return own.call(op.value, [x.dtype], {"x": x})[0].squeeze(self.plan.axes)


class NativeSegments(Native, CpuSegments):
    counting = ("mean",)

    @property
    def has_rows(self) -> bool:
        """Whether an id stands for enough neighbouring numbers to fill a vector."""
        return math.prod(self.plan.shape[self.plan.axis + 1 :]) >= thresholds.SCATTERED_ROW

    def gains(self, kernel: str, dtype: np.dtype) -> bool:
        if kernel in ("select", "mode"):  # which set themselves up for every segment, however empty
            return self.plan.count <= thresholds.NATIVE_SEGMENTS_PER_ELEMENT * self.plan.most
        if kernel == "mean":
            return not self.has_rows and self.plan.most > thresholds.MAX_ADDED_IN_TURN
        return dtype != np.int32

    def call(
        self, kernel: str, dtypes: Any, elements: Any, *others: Any, **attributes: Any
    ) -> Parts:
        plan = self.plan
        elements = {**elements, "ids": with_rank(plan.ids, len(plan.shape))}
        span, shapes = range(plan.axis, plan.axis + 1), (plan.shape, plan.pooled_shape)
        return library.call(
            kernel, "segments", span, shapes, dtypes, elements, *others, **attributes
        )

    def sum(self, x: Array, mask: Array | None, divisor: Array | None) -> Array:
        """Single numbers go straight to the kernel, which reads the mask as it goes."""
        if self.has_rows or not self._adds_in_kernel(widened(x)):
            return super().sum(x, mask, divisor)
        (y,) = self.call("sum", [wide_dtype(x.dtype)], {"x": widened(x), "mask": mask})
        return y if divisor is None else y / divisor.astype(y.dtype)

    def _adds_in_kernel(self, x: Array) -> bool:
        """For a batch of short rows, a scatter is accurate and faster."""
        return self.plan.most > thresholds.MAX_ADDED_IN_TURN and self.suits("sum", x.dtype)

    def add(self, x: Array) -> Array:
        """The kernel adds in doubles. A scatter of whole rows is faster, while all are short."""
        if self.has_rows or not self._adds_in_kernel(x):
            return super().add(x)
        return self.add_long_segments(x)

    def add_long_segments(self, x: Array) -> Array:
        if not self._adds_in_kernel(x):
            return super().add_long_segments(x)
        return self.call("sum", [x.dtype], {"x": x})[0]

    def count(self, mask: Array, dtype: np.dtype) -> Array:
        one = jnp.ones((1,) * mask.ndim, np.float32)
        if not self._adds_in_kernel(one):
            return super().count(mask, dtype)
        return self.call("sum", [np.int32], {"x": one, "mask": mask})[0].astype(dtype)

    def arg_extremes(self, op: Op, x: Array, mask: Array | None) -> tuple[Array, Winners]:
        """For the values alone, a scatter is faster."""
        if not self.suits(op.value, x.dtype):
            return super().arg_extremes(op, x, mask)
        y, winners = self.call(op.value, [x.dtype, np.int32], {"x": x, "mask": mask})
        return y, (winners,)


class NativeWindows(Native, CpuWindows):
    counting = ("sum", "mean", "max", "min")

    @property
    def window(self) -> Window | None:
        """The one axis that is pooled, if its taps are neighbours."""
        moving = [w for w in self.plan.windows if (w.size, w.lo, w.outputs) != (1, 0, w.length)]
        return trimmed(moving[0]) if len(moving) == 1 and moving[0].dilation == 1 else None

    def gains(self, kernel: str, dtype: np.dtype) -> bool:
        if (w := self.window) is None:
            return False
        fraction = thresholds.ONE_SERIES_FRACTION if is_one_series(self.plan) else 1
        if kernel == "select":
            return w.size >= fraction * thresholds.NATIVE_SELECTION_TAPS
        reads = thresholds.NATIVE_MOMENT_READS if kernel == "moments" else thresholds.NATIVE_READS
        longest = min(thresholds.MAX_NATIVE_TAPS, 2 * w.length)
        if not fraction * reads * w.stride <= w.size <= longest:
            return False
        # Across several channels, XLA's vectorised loops beat the lighter kernels.
        is_light = kernel in self.counting and dtype != np.int32
        return kernel == "moments" or (is_light and is_innermost(self.plan.shape, w.axis))

    def call(self, kernel: str, *arguments: Any, shape: Any = None, **attributes: Any) -> Parts:
        w, shapes = cast(Window, self.window), (self.plan.shape, shape or self.plan.pooled_shape)
        attributes |= {"size": w.size, "stride": w.stride, "lo": w.lo, "outputs": w.outputs}
        return library.call(
            kernel, "windows", range(w.axis, w.axis + 1), shapes, *arguments, **attributes
        )

    def _pulls(self, kernel: str, dtype: np.dtype) -> bool:
        """Whether the geometry suits a backward pass."""
        w = cast(Window, self.window)
        return self.suits(kernel, dtype) and w.stride == 1 and w.size <= thresholds.MAX_PULLED_TAPS

    def _pulled(self, kernel: str, count: int, g: Array, arrays: Any, **attributes: Any) -> Parts:
        shape, g = self.plan.pooled_shape, widened(g)
        others = [("cotangent", g, shape), ("everything", library.everything(shape), shape)]
        return self.call(
            kernel, [g.dtype] * count, arrays, others, shape=self.plan.shape, **attributes
        )

    def compiled_gradient_with_count(
        self, name: str, g: Array, x: Array, mask: Array | None, min_count: int
    ) -> Array | None:
        x = widened(x)
        if x.dtype != np.float32 or not self._pulls(name, x.dtype):
            return None
        arrays, skipping = self.without_nan_mask({"x": x, "mask": mask})
        return self._pulled(name, 1, g, arrays, min_count=float(min_count), **skipping)[0]

    def has_compiled_gradient(self, statistic: Statistic, elements: Elements) -> bool:
        dtype = wide_dtype(elements.first.dtype)
        is_moments = self.kernel_for(statistic, elements) == "moments"
        return is_moments and dtype == np.float32 and self._pulls("moments", dtype)

    def compiled_gradient(
        self, statistic: Statistic, g: Array, elements: Elements, min_count: int, wanted: Elements
    ) -> Elements | None:
        if wanted.weights or not self.has_compiled_gradient(statistic, elements):
            return None
        formula = formula_of(statistic, elements, min_count)
        arrays, skipping = self.without_nan_mask(arrays_of(elements))
        dx = self._pulled("moments", len(elements.x), g, arrays, **formula | skipping)
        return elements._replace(x=dx)

    def arg_extremes(self, op: Op, x: Array, mask: Array | None) -> tuple[Array, Winners]:
        y, winners = super().arg_extremes(op, x, mask)
        if not self._pulls(op.value, wide_dtype(x.dtype)):
            return y, winners
        # The compiled backward pass finds the winners again. Unless the indices are wanted, nothing
        # then reads these, and XLA drops the work of finding them.
        return self.extremes(op, x, mask), winners

    def scatter_winners(self, op: Op, winners: Winners, g: Array, operand: Operand | None) -> Array:
        if operand is None or not self._pulls(op.value, wide_dtype(operand.x.dtype)):
            return super().scatter_winners(op, winners, g, operand)
        return self._pulled(op.value, 1, g, {"x": widened(operand.x), "mask": operand.mask})[0]


class NativeTiles(NativeWindows, CpuTiles):
    reduction = NativeAxes


class NativePrefixes(Native, CpuPrefixes):
    def gains(self, kernel: str, dtype: np.dtype) -> bool:
        if kernel == "product" and dtype != np.float32:  # it relies on the wider range of a double
            return False
        return self.plan.shape[self.plan.axis] >= thresholds.NATIVE_PREFIXES.get(kernel, math.inf)

    def call(
        self, kernel: str, dtypes: Any, elements: Any, *others: Any, **attributes: Any
    ) -> Parts:
        plan = self.plan
        flags: Any = {"reverse": float(plan.reverse), "holds_in_gaps": float(plan.holds_in_gaps)}
        elements, span = {**elements, "resets": plan.resets}, range(plan.axis, plan.axis + 1)
        return library.call(
            kernel,
            "prefixes",
            span,
            (plan.shape,) * 2,
            dtypes,
            elements,
            *others,
            **flags | attributes,
        )

    @property
    def _transposed(self) -> dict[str, float]:
        """The attributes that make a sum its own backward pass."""
        return {"reverse": float(not self.plan.reverse), "act_after": 1.0}

    def _sums(self, x: Array, mask: Array | None, **attributes: float) -> Array:
        arrays = arrays_of(Elements(x, mask, decay=self.decay))
        return self.call("sum", [wide_dtype(x.dtype)], arrays, **attributes)[0]

    def sum(self, x: Array, mask: Array | None, divisor: Array | None) -> Array:
        if divisor is not None or not self.suits("sum", wide_dtype(x.dtype)):
            return super().sum(x, mask, divisor)
        return self._sums(x, mask)

    def count(self, mask: Array, dtype: np.dtype) -> Array:
        one = jnp.ones((1,) * mask.ndim, np.float32)
        if not self.suits("sum", one.dtype):
            return super().count(mask, dtype)
        return self.call("sum", [np.int32], {"x": one, "mask": mask})[0].astype(dtype)

    def spread(self, monoid: Monoid, parts: Parts) -> Parts:
        if monoid is not Op.SUM or not all(self.suits("sum", part.dtype) for part in parts):
            return super().spread(monoid, parts)
        return tuple(self._sums(part, None, **self._transposed) for part in parts)

    def scatter_winners(self, op: Op, winners: Winners, g: Array, operand: Operand | None) -> Array:
        if self.plan.resets is not None or not self.suits("sum", wide_dtype(g.dtype)):
            return super().scatter_winners(op, winners, g, operand)
        arrays = {"x": widened(g), "winners": winners[0]}
        return self.call("sum", [wide_dtype(g.dtype)], arrays, **self._transposed)[0]

    def _extremes(self, op: Op, x: Array, mask: Array | None, *dtypes: Any) -> Parts:
        y, *winners = self.call(
            op.value, [wide_dtype(x.dtype), *dtypes], {"x": widened(x), "mask": mask}
        )
        return y.astype(x.dtype), *winners

    def extremes(self, op: Op, x: Array, mask: Array | None) -> Array:
        if not self.suits(op.value, wide_dtype(x.dtype)):
            return super().extremes(op, x, mask)
        return self._extremes(op, x, mask)[0]

    def arg_extremes(self, op: Op, x: Array, mask: Array | None) -> tuple[Array, Winners]:
        if not self.suits(op.value, wide_dtype(x.dtype)):
            return super().arg_extremes(op, x, mask)
        y, winners = self._extremes(op, x, mask, np.int32)
        return y, (winners,)

    def parts_at_once(self, statistic: Statistic, elements: Elements) -> Parts | None:
        """The kernel for a running product gives only its value."""
        if isinstance(statistic, Product):
            return None
        return super().parts_at_once(statistic, elements)

    def compiled_result(
        self, statistic: Statistic, elements: Elements, min_count: int, empty: Array | None
    ) -> Array | None:
        if self.kernel_for(statistic, elements) == "product" and empty is None:
            return self.call("product", [np.float32], arrays_of(elements))[0]
        return super().compiled_result(statistic, elements, min_count, empty)

    def has_compiled_gradient(self, statistic: Statistic, elements: Elements) -> bool:
        kernel = self.kernel_for(statistic, elements)
        return kernel in ("mean", "product") or (
            kernel == "moments" and wide_dtype(elements.first.dtype) == np.float32
        )

    def compiled_gradient(
        self, statistic: Statistic, g: Array, elements: Elements, min_count: int, wanted: Elements
    ) -> Elements | None:
        if not self.has_compiled_gradient(statistic, elements):
            return None

        def movable(of: Elements) -> Any:
            """In the order in which the kernel numbers them."""
            return of.x, of.weights, of.decay and of.decay.factor

        moves, structure = jax.tree.flatten(movable(wanted))
        numbers = [number for number, is_wanted in enumerate(moves) if is_wanted]
        arrays, attributes = self.without_nan_mask(arrays_of(elements) | {"cotangent": widened(g)})
        attributes |= formula_of(statistic, elements, min_count)
        attributes["wanted"] = " ".join(map(str, numbers))
        kernel = cast(str, self.kernel_for(statistic, elements))
        found = dict(
            zip(
                numbers,
                self.call(kernel, [widened(g).dtype] * len(numbers), arrays, **attributes),
                strict=True,
            )
        )
        x, weights, factor = jax.tree.unflatten(structure, map(found.get, range(len(moves))))
        decay = elements.decay and elements.decay._replace(factor=factor)
        return elements._replace(x=x, weights=weights, decay=decay)
