# At run time a layer delegates to its configuration. To a type checker, it inherits from it.

from typing import Literal, Unpack, overload

from flax import nnx
from jax import Array

from jaxops._layers import configs, stubs
from jaxops._layers.configs import Reduction
from jaxops._layers.stubs import Result
from jaxops._ops.operands import Indexed
from jaxops._plan.arguments import Ints, Sizes
from jaxops._summary.nnx import summary

__all__ = [
    "AdaptiveAvgPool",
    "AdaptiveMaxPool",
    "AvgPool",
    "GeMPool",
    "GlobalAvgPool",
    "GlobalMaxPool",
    "LpPool",
    "MaxPool",
    "MaxUnpool",
    "MedianPool",
    "MinPool",
    "Pad",
    "PadToMultiple",
    "PadToSize",
    "ProdPool",
    "ReduceMax",
    "ReduceMean",
    "ReduceMin",
    "ReduceProd",
    "ReduceStd",
    "ReduceSum",
    "ReduceVar",
    "RoIAlign",
    "SegmentPool",
    "StdPool",
    "SumPool",
    "VarPool",
    "summary",
]

class MaxPool(stubs.Masked[Result], configs.MaxPool, nnx.Module):  # type: ignore[misc]
    @overload
    def __init__(
        self: MaxPool[Array],
        window: Ints,
        *,
        return_indices: Literal[False] = False,
        **options: Unpack[stubs.PoolOptions],
    ) -> None: ...
    @overload
    def __init__(
        self: MaxPool[Indexed],
        window: Ints,
        *,
        return_indices: Literal[True],
        **options: Unpack[stubs.PoolOptions],
    ) -> None: ...
    @overload
    def __init__(
        self: MaxPool[Array | Indexed],
        window: Ints,
        *,
        return_indices: bool,
        **options: Unpack[stubs.PoolOptions],
    ) -> None: ...

class MinPool(stubs.Masked[Result], configs.MinPool, nnx.Module):  # type: ignore[misc]
    @overload
    def __init__(
        self: MinPool[Array],
        window: Ints,
        *,
        return_indices: Literal[False] = False,
        **options: Unpack[stubs.PoolOptions],
    ) -> None: ...
    @overload
    def __init__(
        self: MinPool[Indexed],
        window: Ints,
        *,
        return_indices: Literal[True],
        **options: Unpack[stubs.PoolOptions],
    ) -> None: ...
    @overload
    def __init__(
        self: MinPool[Array | Indexed],
        window: Ints,
        *,
        return_indices: bool,
        **options: Unpack[stubs.PoolOptions],
    ) -> None: ...

class AvgPool(configs.AvgPool, nnx.Module): ...
class SumPool(configs.SumPool, nnx.Module): ...
class ProdPool(configs.ProdPool, nnx.Module): ...

class LpPool(configs.LpPool, nnx.Module):
    p: nnx.Param[Array]  # type: ignore[assignment]  # with learn_p=False, the number given

class VarPool(configs.VarPool, nnx.Module): ...
class StdPool(configs.StdPool, nnx.Module): ...
class MedianPool(configs.MedianPool, nnx.Module): ...
class AdaptiveAvgPool(configs.AdaptiveAvgPool, nnx.Module): ...

class AdaptiveMaxPool(stubs.Adaptive[Result], configs.AdaptiveMaxPool, nnx.Module):  # type: ignore[misc]
    @overload
    def __init__(
        self: AdaptiveMaxPool[Array],
        output_size: Sizes,
        *,
        return_indices: Literal[False] = False,
        **options: Unpack[stubs.AdaptiveOptions],
    ) -> None: ...
    @overload
    def __init__(
        self: AdaptiveMaxPool[Indexed],
        output_size: Sizes,
        *,
        return_indices: Literal[True],
        **options: Unpack[stubs.AdaptiveOptions],
    ) -> None: ...
    @overload
    def __init__(
        self: AdaptiveMaxPool[Array | Indexed],
        output_size: Sizes,
        *,
        return_indices: bool,
        **options: Unpack[stubs.AdaptiveOptions],
    ) -> None: ...

class GlobalAvgPool(configs.GlobalAvgPool, nnx.Module): ...
class GlobalMaxPool(configs.GlobalMaxPool, nnx.Module): ...

class GeMPool(configs.GeMPool, nnx.Module):
    p: nnx.Param[Array]  # type: ignore[assignment]  # with learn_p=False, the number given

class ReduceMax(stubs.Masked[Result], configs.ReduceMax, nnx.Module):  # type: ignore[misc]
    @overload
    def __init__(
        self: ReduceMax[Array],
        axis: Ints | None = None,
        *,
        return_indices: Literal[False] = False,
        **options: Unpack[stubs.ReduceOptions],
    ) -> None: ...
    @overload
    def __init__(
        self: ReduceMax[Indexed],
        axis: Ints | None = None,
        *,
        return_indices: Literal[True],
        **options: Unpack[stubs.ReduceOptions],
    ) -> None: ...
    @overload
    def __init__(
        self: ReduceMax[Array | Indexed],
        axis: Ints | None = None,
        *,
        return_indices: bool,
        **options: Unpack[stubs.ReduceOptions],
    ) -> None: ...

class ReduceMin(stubs.Masked[Result], configs.ReduceMin, nnx.Module):  # type: ignore[misc]
    @overload
    def __init__(
        self: ReduceMin[Array],
        axis: Ints | None = None,
        *,
        return_indices: Literal[False] = False,
        **options: Unpack[stubs.ReduceOptions],
    ) -> None: ...
    @overload
    def __init__(
        self: ReduceMin[Indexed],
        axis: Ints | None = None,
        *,
        return_indices: Literal[True],
        **options: Unpack[stubs.ReduceOptions],
    ) -> None: ...
    @overload
    def __init__(
        self: ReduceMin[Array | Indexed],
        axis: Ints | None = None,
        *,
        return_indices: bool,
        **options: Unpack[stubs.ReduceOptions],
    ) -> None: ...

class ReduceProd(configs.ReduceProd, nnx.Module): ...
class ReduceSum(configs.ReduceSum, nnx.Module): ...
class ReduceMean(configs.ReduceMean, nnx.Module): ...
class ReduceVar(configs.ReduceVar, nnx.Module): ...
class ReduceStd(configs.ReduceStd, nnx.Module): ...
class Pad(configs.Pad, nnx.Module): ...
class PadToMultiple(configs.PadToMultiple, nnx.Module): ...
class PadToSize(configs.PadToSize, nnx.Module): ...
class MaxUnpool(configs.MaxUnpool, nnx.Module): ...
class RoIAlign(configs.RoIAlign, nnx.Module): ...

class SegmentPool(stubs.Segmented[Result], configs.SegmentPool, nnx.Module):  # type: ignore[misc]
    @overload
    def __init__(
        self: SegmentPool[Array],
        reduction: Reduction,
        *,
        return_indices: Literal[False] = False,
        **options: Unpack[stubs.SegmentOptions],
    ) -> None: ...
    @overload
    def __init__(
        self: SegmentPool[Indexed],
        reduction: Reduction,
        *,
        return_indices: Literal[True],
        **options: Unpack[stubs.SegmentOptions],
    ) -> None: ...
    @overload
    def __init__(
        self: SegmentPool[Array | Indexed],
        reduction: Reduction,
        *,
        return_indices: bool,
        **options: Unpack[stubs.SegmentOptions],
    ) -> None: ...
