"""Each layer as a plain configuration: its options, its call and its shapes, without Flax."""

import dataclasses
import functools
import inspect
import math
from dataclasses import KW_ONLY, dataclass
from typing import Any, Literal, TypeAlias, get_args

import numpy as np
from jax import Array
from jax.typing import ArrayLike

import jaxops
from jaxops._ops import operands
from jaxops._ops.operands import Indexed, Numbers
from jaxops._plan import arguments, padding, regions
from jaxops._plan.arguments import Ints, Pads, ShapeLike, Sizes
from jaxops._plan.axes import parse_axes
from jaxops._plan.config import Config
from jaxops._plan.errors import BadValue
from jaxops._plan.padding import PadMode, Side
from jaxops._plan.reductions import global_options, reduce_options
from jaxops._plan.resizing import adaptive_options, unpool_options
from jaxops._plan.windows import WindowOptions

OutputShape: TypeAlias = tuple[int | None, ...]
Reduction: TypeAlias = Literal["sum", "mean", "max", "min", "prod", "var", "std"]

# The options that do not size the output. Each means the same in every layer that has it.
PARSERS: dict[str, Any] = {
    **dict.fromkeys(("return_indices", "count_include_pad", "learn_p"), arguments.flag),
    **dict.fromkeys(("aligned", "indices_are_sorted"), arguments.flag),
    "empty": lambda name, value: None if value is None else arguments.number(name, value),
    "ddof": lambda name, value: arguments.integer(name, value, 0),
    "eps": lambda _, value: arguments.epsilon(value),
    "p": lambda name, value: operands.as_tuples(name, value, arguments.exponent),
    "value": lambda name, value: operands.as_tuples(
        name, value, lambda v: arguments.number(name, v)
    ),
    "spatial_scale": lambda _, value: regions.spatial_scale(value),
    "reduction": lambda name, value: arguments.choice(name, value, get_args(Reduction)),
}


@dataclass
class LayerConfig(Config):
    def check(self) -> None:
        """Refuse bad options. Flax compares and hashes them, so lists and arrays become tuples."""
        self._store(**{k: PARSERS.get(k, arguments.plain)(k, v) for k, v in vars(self).items()})
        self._parsed()
        p = np.array(getattr(self, "p", 1))
        if getattr(self, "learn_p", False) and not np.all((p >= 1) & (p < math.inf)):
            raise BadValue(
                f"p={p} cannot be learned; "
                "start from a finite p of 1 or more, or pass learn_p=False"
            )

    def _parsed(self) -> Any:
        """The options that size the output."""
        raise NotImplementedError

    def _keywords(self) -> dict[str, Any]:
        """The options, which have the names of the function's arguments."""
        return {name: value for name, value in vars(self).items() if name != "learn_p"}


class _OfOneShape(LayerConfig):
    def output_shape(self, input_shape: ShapeLike) -> OutputShape:
        """The shape that a call gives for `input_shape`, in which `None` is an unknown size."""
        return self._parsed().plan(arguments.shape(input_shape, "input_shape")).output_shape


@dataclass
class _WindowPool(_OfOneShape, WindowOptions):
    _parsed = WindowOptions.parsed

    def output_mask(self, mask: ArrayLike, input_shape: ShapeLike) -> Array:
        """The mask of the output, given the mask and the shape of the input."""
        geometry = {f.name: getattr(self, f.name) for f in dataclasses.fields(WindowOptions)}
        return jaxops.pool_mask(mask, input_shape, **geometry)


@dataclass
class _GlobalPool(_OfOneShape):
    _: KW_ONLY
    axes: Ints | None = None
    keepdims: bool = False

    def _parsed(self) -> Any:
        return global_options(self.axes, self.keepdims)


@dataclass
class _Reduction(_OfOneShape):
    axis: Ints | None = None
    _: KW_ONLY
    keepdims: bool = False

    def _parsed(self) -> Any:
        return reduce_options(self.axis, self.keepdims)


@dataclass
class _AdaptivePool(_OfOneShape):
    output_size: Sizes
    _: KW_ONLY
    axes: Ints | None = None

    def _parsed(self) -> Any:
        return adaptive_options(self.output_size, self.axes)


@dataclass
class MaxPool(_WindowPool):
    _: KW_ONLY
    empty: float | None = None
    return_indices: bool = False

    def __call__(self, x: ArrayLike, *, mask: ArrayLike | None = None) -> Array | Indexed:
        return jaxops.max_pool(x, mask=mask, **self._keywords())


@dataclass
class MinPool(_WindowPool):
    _: KW_ONLY
    empty: float | None = None
    return_indices: bool = False

    def __call__(self, x: ArrayLike, *, mask: ArrayLike | None = None) -> Array | Indexed:
        return jaxops.min_pool(x, mask=mask, **self._keywords())


@dataclass
class AvgPool(_WindowPool):
    _: KW_ONLY
    count_include_pad: bool = False
    empty: float | None = None

    def __call__(self, x: ArrayLike, *, mask: ArrayLike | None = None) -> Array:
        return jaxops.avg_pool(x, mask=mask, **self._keywords())


class SumPool(_WindowPool):
    def __call__(self, x: ArrayLike, *, mask: ArrayLike | None = None) -> Array:
        return jaxops.sum_pool(x, mask=mask, **self._keywords())


class ProdPool(_WindowPool):
    def __call__(self, x: ArrayLike, *, mask: ArrayLike | None = None) -> Array:
        return jaxops.prod_pool(x, mask=mask, **self._keywords())


@dataclass
class LpPool(_WindowPool):
    p: float = 2.0
    learn_p: bool = False

    def check(self) -> None:
        self._store(p=arguments.exponent(self.p))  # one number
        super().check()

    def __call__(self, x: ArrayLike, *, mask: ArrayLike | None = None) -> Array:
        return jaxops.lp_pool(x, mask=mask, **self._keywords())


@dataclass
class VarPool(_WindowPool):
    _: KW_ONLY
    ddof: int = 0
    empty: float | None = None

    def __call__(self, x: ArrayLike, *, mask: ArrayLike | None = None) -> Array:
        return jaxops.var_pool(x, mask=mask, **self._keywords())


@dataclass
class StdPool(_WindowPool):
    _: KW_ONLY
    ddof: int = 0
    empty: float | None = None

    def __call__(self, x: ArrayLike, *, mask: ArrayLike | None = None) -> Array:
        return jaxops.std_pool(x, mask=mask, **self._keywords())


@dataclass
class MedianPool(_WindowPool):
    _: KW_ONLY
    empty: float | None = None

    def __call__(self, x: ArrayLike, *, mask: ArrayLike | None = None) -> Array:
        return jaxops.median_pool(x, mask=mask, **self._keywords())


class AdaptiveAvgPool(_AdaptivePool):
    def __call__(self, x: ArrayLike) -> Array:
        return jaxops.adaptive_avg_pool(x, **self._keywords())


@dataclass
class AdaptiveMaxPool(_AdaptivePool):
    _: KW_ONLY
    return_indices: bool = False

    def __call__(self, x: ArrayLike) -> Array | Indexed:
        return jaxops.adaptive_max_pool(x, **self._keywords())


@dataclass
class GlobalAvgPool(_GlobalPool):
    _: KW_ONLY
    empty: float | None = None

    def __call__(
        self, x: ArrayLike, *, mask: ArrayLike | None = None, weights: ArrayLike | None = None
    ) -> Array:
        return jaxops.global_avg_pool(x, mask=mask, weights=weights, **self._keywords())


@dataclass
class GlobalMaxPool(_GlobalPool):
    _: KW_ONLY
    empty: float | None = None

    def __call__(self, x: ArrayLike, *, mask: ArrayLike | None = None) -> Array:
        return jaxops.global_max_pool(x, mask=mask, **self._keywords())


@dataclass
class GeMPool(_GlobalPool):
    p: Numbers = 3.0
    learn_p: bool = True
    _: KW_ONLY
    eps: float = 1e-6

    def __call__(self, x: ArrayLike, *, mask: ArrayLike | None = None) -> Array:
        return jaxops.gem_pool(x, mask=mask, **self._keywords())


@dataclass
class ReduceMax(_Reduction):
    _: KW_ONLY
    empty: float | None = None
    return_indices: bool = False

    def __call__(self, x: ArrayLike, *, mask: ArrayLike | None = None) -> Array | Indexed:
        return jaxops.reduce_max(x, mask=mask, **self._keywords())


@dataclass
class ReduceMin(_Reduction):
    _: KW_ONLY
    empty: float | None = None
    return_indices: bool = False

    def __call__(self, x: ArrayLike, *, mask: ArrayLike | None = None) -> Array | Indexed:
        return jaxops.reduce_min(x, mask=mask, **self._keywords())


class ReduceProd(_Reduction):
    def __call__(self, x: ArrayLike, *, mask: ArrayLike | None = None) -> Array:
        return jaxops.reduce_prod(x, mask=mask, **self._keywords())


class ReduceSum(_Reduction):
    def __call__(self, x: ArrayLike, *, mask: ArrayLike | None = None) -> Array:
        return jaxops.reduce_sum(x, mask=mask, **self._keywords())


@dataclass
class ReduceMean(_Reduction):
    _: KW_ONLY
    empty: float | None = None

    def __call__(
        self, x: ArrayLike, *, mask: ArrayLike | None = None, weights: ArrayLike | None = None
    ) -> Array:
        return jaxops.reduce_mean(x, mask=mask, weights=weights, **self._keywords())


@dataclass
class ReduceVar(_Reduction):
    _: KW_ONLY
    ddof: int = 0
    empty: float | None = None

    def __call__(self, x: ArrayLike, *, mask: ArrayLike | None = None) -> Array:
        return jaxops.reduce_var(x, mask=mask, **self._keywords())


@dataclass
class ReduceStd(_Reduction):
    _: KW_ONLY
    ddof: int = 0
    empty: float | None = None

    def __call__(self, x: ArrayLike, *, mask: ArrayLike | None = None) -> Array:
        return jaxops.reduce_std(x, mask=mask, **self._keywords())


@dataclass(kw_only=True)
class _Padding(_OfOneShape):
    mode: PadMode = "constant"
    value: Numbers = 0
    axes: Ints | None = None

    def check(self) -> None:
        super().check()
        padding.check_fill_has_effect(self._parsed().mode, not np.any(self.value), self.value)


@dataclass
class Pad(_Padding):
    padding: Pads

    def _parsed(self) -> Any:
        return padding.pad_options(self.padding, self.mode, self.axes)

    def __call__(self, x: ArrayLike) -> Array:
        return jaxops.pad(x, **self._keywords())


@dataclass
class PadToMultiple(_Padding):
    multiple: Ints
    _: KW_ONLY
    side: Side = "end"

    def _parsed(self) -> Any:
        return padding.fit_options("multiple", self.multiple, self.side, self.mode, self.axes)

    def __call__(self, x: ArrayLike) -> Array:
        return jaxops.pad_to_multiple(x, **self._keywords())


@dataclass
class PadToSize(_Padding):
    size: Sizes
    _: KW_ONLY
    side: Side = "end"

    def _parsed(self) -> Any:
        return padding.fit_options("size", self.size, self.side, self.mode, self.axes)

    def output_shape(self, input_shape: ShapeLike) -> OutputShape:
        """The shape that a call gives for `input_shape`, in which `None` is an unknown size."""
        return self._parsed().output_shape(arguments.shape(input_shape, "input_shape"))

    def __call__(self, x: ArrayLike) -> Array:
        return jaxops.pad_to_size(x, **self._keywords())


@dataclass
class MaxUnpool(LayerConfig):
    output_size: Ints | None = None
    _: KW_ONLY
    axes: Ints | None = None

    def _parsed(self) -> Any:
        if self.output_size is None:
            return parse_axes(self.axes)
        return unpool_options(self.output_size, self.axes)

    def _size(self, output_size: Ints | None) -> Ints:
        size = self.output_size if output_size is None else output_size
        if size is None:
            raise BadValue("output_size=None; give it to the constructor or to the call")
        return size

    def output_shape(self, input_shape: ShapeLike, output_size: Ints | None = None) -> OutputShape:
        """The shape that a call gives for values of `input_shape`."""
        return jaxops.unpool_shape(input_shape, self._size(output_size), axes=self.axes)

    def __call__(
        self, values: ArrayLike, indices: ArrayLike, output_size: Ints | None = None
    ) -> Array:
        return jaxops.max_unpool(values, indices, self._size(output_size), axes=self.axes)


@dataclass
class RoIAlign(LayerConfig):
    output_size: Ints
    _: KW_ONLY
    spatial_scale: float = 1.0
    sampling_ratio: int = -1
    aligned: bool = False
    axes: Ints | None = None

    def _parsed(self) -> Any:
        return regions.region_options(self.output_size, self.sampling_ratio, self.axes)

    def output_shape(self, input_shape: ShapeLike, boxes_shape: ShapeLike) -> OutputShape:
        """The shape that a call gives for images and boxes of these shapes."""
        return jaxops.roi_align_shape(input_shape, boxes_shape, self.output_size, axes=self.axes)

    def __call__(self, x: ArrayLike, boxes: ArrayLike) -> Array:
        return jaxops.roi_align(x, boxes, **self._keywords())


@dataclass
class SegmentPool(LayerConfig):
    reduction: Reduction
    _: KW_ONLY
    indices_are_sorted: bool = False
    ddof: int = 0
    empty: float | None = None
    return_indices: bool = False

    def _parsed(self) -> Any:
        """The function, and those options that it takes."""
        function = getattr(jaxops, f"segment_{PARSERS['reduction']('reduction', self.reduction)}")
        accepted, options = inspect.signature(function).parameters, {}
        for field in dataclasses.fields(self)[1:]:
            value = getattr(self, field.name)
            if field.name in accepted:
                options[field.name] = value
            elif value != field.default:
                raise BadValue(
                    f"{field.name}={value} has no effect with reduction={self.reduction!r}; "
                    "leave it out"
                )
        return functools.partial(function, **options)

    def output_shape(
        self, input_shape: ShapeLike, ids_shape: ShapeLike, num_segments: int
    ) -> OutputShape:
        """The shape that a call gives for an input and ids of these shapes."""
        return jaxops.segment_shape(input_shape, ids_shape, num_segments)

    def __call__(
        self,
        x: ArrayLike,
        segment_ids: ArrayLike,
        num_segments: int,
        *,
        mask: ArrayLike | None = None,
    ) -> Array | Indexed:
        return self._parsed()(x, segment_ids, num_segments, mask=mask)
