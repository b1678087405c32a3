# At run time a layer delegates to its configuration. To a type checker, it inherits from it.

from dataclasses import KW_ONLY, dataclass
from typing import Any, Literal, Unpack, overload

import flax.linen as nn
from jax import Array

from jaxops._layers import configs, stubs
from jaxops._layers.configs import Reduction
from jaxops._layers.stubs import Result
from jaxops._ops.operands import Indexed
from jaxops._plan.arguments import Ints, Sizes
from jaxops._summary.linen import summary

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

@dataclass
class _Module(nn.Module):
    _: KW_ONLY
    name: str | None = None
    parent: Any = None

class MaxPool(stubs.Masked[Result], configs.MaxPool, _Module):  # type: ignore[misc]
    @overload
    def __init__(
        self: MaxPool[Array],
        window: Ints,
        *,
        return_indices: Literal[False] = False,
        name: str | None = None,
        **options: Unpack[stubs.PoolOptions],
    ) -> None: ...
    @overload
    def __init__(
        self: MaxPool[Indexed],
        window: Ints,
        *,
        return_indices: Literal[True],
        name: str | None = None,
        **options: Unpack[stubs.PoolOptions],
    ) -> None: ...
    @overload
    def __init__(
        self: MaxPool[Array | Indexed],
        window: Ints,
        *,
        return_indices: bool,
        name: str | None = None,
        **options: Unpack[stubs.PoolOptions],
    ) -> None: ...

class MinPool(stubs.Masked[Result], configs.MinPool, _Module):  # type: ignore[misc]
    @overload
    def __init__(
        self: MinPool[Array],
        window: Ints,
        *,
        return_indices: Literal[False] = False,
        name: str | None = None,
        **options: Unpack[stubs.PoolOptions],
    ) -> None: ...
    @overload
    def __init__(
        self: MinPool[Indexed],
        window: Ints,
        *,
        return_indices: Literal[True],
        name: str | None = None,
        **options: Unpack[stubs.PoolOptions],
    ) -> None: ...
    @overload
    def __init__(
        self: MinPool[Array | Indexed],
        window: Ints,
        *,
        return_indices: bool,
        name: str | None = None,
        **options: Unpack[stubs.PoolOptions],
    ) -> None: ...

@dataclass
class AvgPool(configs.AvgPool, _Module): ...

@dataclass
class SumPool(configs.SumPool, _Module): ...

@dataclass
class ProdPool(configs.ProdPool, _Module): ...

@dataclass
class LpPool(configs.LpPool, _Module): ...

@dataclass
class VarPool(configs.VarPool, _Module): ...

@dataclass
class StdPool(configs.StdPool, _Module): ...

@dataclass
class MedianPool(configs.MedianPool, _Module): ...

@dataclass
class AdaptiveAvgPool(configs.AdaptiveAvgPool, _Module): ...

class AdaptiveMaxPool(stubs.Adaptive[Result], configs.AdaptiveMaxPool, _Module):  # type: ignore[misc]
    @overload
    def __init__(
        self: AdaptiveMaxPool[Array],
        output_size: Sizes,
        *,
        return_indices: Literal[False] = False,
        name: str | None = None,
        **options: Unpack[stubs.AdaptiveOptions],
    ) -> None: ...
    @overload
    def __init__(
        self: AdaptiveMaxPool[Indexed],
        output_size: Sizes,
        *,
        return_indices: Literal[True],
        name: str | None = None,
        **options: Unpack[stubs.AdaptiveOptions],
    ) -> None: ...
    @overload
    def __init__(
        self: AdaptiveMaxPool[Array | Indexed],
        output_size: Sizes,
        *,
        return_indices: bool,
        name: str | None = None,
        **options: Unpack[stubs.AdaptiveOptions],
    ) -> None: ...

@dataclass
class GlobalAvgPool(configs.GlobalAvgPool, _Module): ...

@dataclass
class GlobalMaxPool(configs.GlobalMaxPool, _Module): ...

@dataclass
class GeMPool(configs.GeMPool, _Module): ...

class ReduceMax(stubs.Masked[Result], configs.ReduceMax, _Module):  # type: ignore[misc]
    @overload
    def __init__(
        self: ReduceMax[Array],
        axis: Ints | None = None,
        *,
        return_indices: Literal[False] = False,
        name: str | None = None,
        **options: Unpack[stubs.ReduceOptions],
    ) -> None: ...
    @overload
    def __init__(
        self: ReduceMax[Indexed],
        axis: Ints | None = None,
        *,
        return_indices: Literal[True],
        name: str | None = None,
        **options: Unpack[stubs.ReduceOptions],
    ) -> None: ...
    @overload
    def __init__(
        self: ReduceMax[Array | Indexed],
        axis: Ints | None = None,
        *,
        return_indices: bool,
        name: str | None = None,
        **options: Unpack[stubs.ReduceOptions],
    ) -> None: ...

class ReduceMin(stubs.Masked[Result], configs.ReduceMin, _Module):  # type: ignore[misc]
    @overload
    def __init__(
        self: ReduceMin[Array],
        axis: Ints | None = None,
        *,
        return_indices: Literal[False] = False,
        name: str | None = None,
        **options: Unpack[stubs.ReduceOptions],
    ) -> None: ...
    @overload
    def __init__(
        self: ReduceMin[Indexed],
        axis: Ints | None = None,
        *,
        return_indices: Literal[True],
        name: str | None = None,
        **options: Unpack[stubs.ReduceOptions],
    ) -> None: ...
    @overload
    def __init__(
        self: ReduceMin[Array | Indexed],
        axis: Ints | None = None,
        *,
        return_indices: bool,
        name: str | None = None,
        **options: Unpack[stubs.ReduceOptions],
    ) -> None: ...

@dataclass
class ReduceProd(configs.ReduceProd, _Module): ...

@dataclass
class ReduceSum(configs.ReduceSum, _Module): ...

@dataclass
class ReduceMean(configs.ReduceMean, _Module): ...

@dataclass
class ReduceVar(configs.ReduceVar, _Module): ...

@dataclass
class ReduceStd(configs.ReduceStd, _Module): ...

@dataclass
class Pad(configs.Pad, _Module): ...

@dataclass
class PadToMultiple(configs.PadToMultiple, _Module): ...

@dataclass
class PadToSize(configs.PadToSize, _Module): ...

@dataclass
class MaxUnpool(configs.MaxUnpool, _Module): ...

@dataclass
class RoIAlign(configs.RoIAlign, _Module): ...

class SegmentPool(stubs.Segmented[Result], configs.SegmentPool, _Module):  # type: ignore[misc]
    @overload
    def __init__(
        self: SegmentPool[Array],
        reduction: Reduction,
        *,
        return_indices: Literal[False] = False,
        name: str | None = None,
        **options: Unpack[stubs.SegmentOptions],
    ) -> None: ...
    @overload
    def __init__(
        self: SegmentPool[Indexed],
        reduction: Reduction,
        *,
        return_indices: Literal[True],
        name: str | None = None,
        **options: Unpack[stubs.SegmentOptions],
    ) -> None: ...
    @overload
    def __init__(
        self: SegmentPool[Array | Indexed],
        reduction: Reduction,
        *,
        return_indices: bool,
        name: str | None = None,
        **options: Unpack[stubs.SegmentOptions],
    ) -> None: ...
