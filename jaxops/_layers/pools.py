"""The pooling layers."""

from dataclasses import KW_ONLY, dataclass
from typing import Any, Literal, Unpack, overload

import numpy as np
from jax import Array
from jax.typing import ArrayLike

import jaxops
from jaxops._layers.parts import (
    AnyOptions,
    AnyReduction,
    Arrays,
    Extremal,
    Indices,
    Masked,
    OverAxes,
    OverBins,
    OverSpace,
    OverWindows,
    RunningArrays,
    Weighted,
    WithDdof,
)
from jaxops._ops import cells
from jaxops._ops.checks import decays
from jaxops._ops.checks.operands import Indexed, Numbers
from jaxops._ops.keywords import Interpolation
from jaxops._plan import arguments
from jaxops._plan.arguments import OutputShape, ShapeLike
from jaxops._plan.prefixes import prefix_plan


@dataclass(kw_only=True)
class Pool(OverWindows, AnyReduction[Indices]):
    """`jaxops.pool` as a layer. With `learn_p`, it learns `p` as `GeMPool` does."""

    count_include_pad: bool = False


@dataclass
class AdaptivePool(OverBins, AnyReduction[Indices]):
    """`jaxops.adaptive_pool` as a layer. With `learn_p`, it learns `p` as `GeMPool` does."""


@dataclass
class GlobalPool(OverSpace, AnyReduction[Indices]):
    """`jaxops.global_pool` as a layer. With `learn_p`, it learns `p` as `GeMPool` does."""


@dataclass
class Reduce(OverAxes, AnyReduction[Indices]):
    """`jaxops.reduce` as a layer. With `learn_p`, it learns `p` as `GeMPool` does."""


@dataclass(kw_only=True)
class SegmentPool(AnyOptions[Indices]):
    """`jaxops.segment_reduce` as a layer.

    Call it with `(x, segment_ids, num_segments)`. It learns `p` as `Pool` does.

    Examples:
        >>> jaxops.nnx.SegmentPool("mean").output_shape((None, 64), (None,), 32)
        (32, 64)
    """

    function = jaxops.segment_reduce
    indices_are_sorted: bool = False

    def _parsed(self) -> None:
        """The call's arguments alone size the output."""

    def output_shape(
        self, input_shape: ShapeLike, ids_shape: ShapeLike, num_segments: int
    ) -> OutputShape:
        """The shape that a call gives for an input and ids of these shapes."""
        return self._leading_shape() + jaxops.segment_shape(input_shape, ids_shape, num_segments)

    @overload
    def __call__(
        self: "SegmentPool[Literal[False]]",
        x: Any,
        segment_ids: ArrayLike,
        num_segments: int,
        **arrays: Unpack[Arrays],
    ) -> Array: ...
    @overload
    def __call__(
        self: "SegmentPool[Literal[True]]",
        x: Any,
        segment_ids: ArrayLike,
        num_segments: int,
        **arrays: Unpack[Arrays],
    ) -> Indexed: ...
    @overload
    def __call__(
        self, x: Any, segment_ids: ArrayLike, num_segments: int, **arrays: Unpack[Arrays]
    ) -> Array | Indexed: ...
    def __call__(
        self,
        x: Any,
        segment_ids: ArrayLike,
        num_segments: int,
        *,
        mask: ArrayLike | None = None,
        weights: ArrayLike | None = None,
    ) -> Array | Indexed:
        return self._apply(
            x, segment_ids=segment_ids, num_segments=num_segments, mask=mask, weights=weights
        )


@dataclass
class Cumulative(AnyOptions[Indices]):
    """`jaxops.cumulative` as a layer. With `learn_p`, it learns `p` as `GeMPool` does.

    Its call takes the arrays: `resets`, `mask`, `weights`, and a `decay` in place of the layer's.

    Examples:
        >>> jaxops.nnx.Cumulative("sum", 0, decay=0.5)(jnp.array([4.0, 0.0, 1.0])).tolist()
        [4.0, 2.0, 2.0]
    """

    function = jaxops.cumulative
    axis: int | None = None
    _: KW_ONLY
    reverse: bool = False
    decay: Numbers | None = None

    def _parsed(self) -> None:
        cells.check_runs(self.reduction, decays=self.decay is not None)
        if self.axis is not None:
            arguments.integer("axis", self.axis)
        if self.decay is not None:
            decays.given(self.decay, np.shape(self.decay), cells.takes_any_decay(self.reduction))

    def output_shape(self, input_shape: ShapeLike) -> OutputShape:
        """The shape that a call gives for `input_shape`, in which `None` is an unknown size."""
        shape = arguments.shape(input_shape, "input_shape")
        return prefix_plan(shape, self.axis, self.reverse).output_shape

    @overload
    def __call__(
        self: "Cumulative[Literal[False]]", x: Any, **arrays: Unpack[RunningArrays]
    ) -> Array: ...
    @overload
    def __call__(
        self: "Cumulative[Literal[True]]", x: Any, **arrays: Unpack[RunningArrays]
    ) -> Indexed: ...
    @overload
    def __call__(self, x: Any, **arrays: Unpack[RunningArrays]) -> Array | Indexed: ...
    def __call__(
        self,
        x: Any,
        *,
        resets: ArrayLike | None = None,
        decay: Numbers | None = None,
        mask: ArrayLike | None = None,
        weights: ArrayLike | None = None,
    ) -> Array | Indexed:
        decay = self.decay if decay is None else decay
        return self._apply(x, resets=resets, decay=decay, mask=mask, weights=weights)


@dataclass
class MaxPool(Extremal[Indices], OverWindows):
    """`jaxops.max_pool` as a layer."""

    reduction = "max"


@dataclass
class MinPool(Extremal[Indices], OverWindows):
    """`jaxops.min_pool` as a layer."""

    reduction = "min"


@dataclass
class AvgPool(Weighted, OverWindows):
    """`jaxops.avg_pool` as a layer."""

    reduction = "mean"
    _: KW_ONLY
    count_include_pad: bool = False


@dataclass
class SumPool(Weighted, OverWindows):
    """`jaxops.sum_pool` as a layer."""

    reduction = "sum"


@dataclass
class ProdPool(Masked, OverWindows):
    """`jaxops.prod_pool` as a layer."""

    reduction = "prod"


@dataclass
class LpPool(Masked, OverWindows):
    """`jaxops.lp_pool` as a layer.

    With `learn_p`, the exponent is the float32 scalar parameter `p`, used as `max(p, 1)`.
    """

    reduction = "lp"
    p: float = 2.0
    learn_p: bool = False


@dataclass
class VarPool(WithDdof, OverWindows):
    """`jaxops.var_pool` as a layer."""

    reduction = "var"


@dataclass
class StdPool(WithDdof, OverWindows):
    """`jaxops.std_pool` as a layer."""

    reduction = "std"


@dataclass
class MedianPool(Weighted, OverWindows):
    """`jaxops.median_pool` as a layer."""

    reduction = "median"
    _: KW_ONLY
    method: Interpolation = "linear"


@dataclass
class AdaptiveAvgPool(Weighted, OverBins):
    """`jaxops.adaptive_avg_pool` as a layer."""

    reduction = "mean"


@dataclass
class AdaptiveMaxPool(Extremal[Indices], OverBins):
    """`jaxops.adaptive_max_pool` as a layer."""

    reduction = "max"


@dataclass
class GlobalAvgPool(Weighted, OverSpace):
    """`jaxops.global_avg_pool` as a layer."""

    reduction = "mean"


@dataclass
class GlobalMaxPool(Extremal[Indices], OverSpace):
    """`jaxops.global_max_pool` as a layer."""

    reduction = "max"


@dataclass
class GeMPool(Masked, OverSpace):
    """`jaxops.gem_pool` as a layer.

    With `learn_p`, the exponent is the float32 parameter `p`, used as `max(p, 1)`. It has the
    shape that it was given, such as one entry per channel.
    """

    reduction = "gem"
    p: Numbers = 3.0
    learn_p: bool = True
    _: KW_ONLY
    eps: float = 1e-6


@dataclass
class ReduceMax(Extremal[Indices], OverAxes):
    """`jaxops.reduce_max` as a layer."""

    reduction = "max"


@dataclass
class ReduceMin(Extremal[Indices], OverAxes):
    """`jaxops.reduce_min` as a layer."""

    reduction = "min"


@dataclass
class ReduceSum(Weighted, OverAxes):
    """`jaxops.reduce_sum` as a layer."""

    reduction = "sum"


@dataclass
class ReduceMean(Weighted, OverAxes):
    """`jaxops.reduce_mean` as a layer."""

    reduction = "mean"


@dataclass
class ReduceProd(Masked, OverAxes):
    """`jaxops.reduce_prod` as a layer."""

    reduction = "prod"


@dataclass
class ReduceVar(WithDdof, OverAxes):
    """`jaxops.reduce_var` as a layer."""

    reduction = "var"


@dataclass
class ReduceStd(WithDdof, OverAxes):
    """`jaxops.reduce_std` as a layer."""

    reduction = "std"
