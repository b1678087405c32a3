"""What the pooling layers are put together from: a kind of group, and a reduction."""

import dataclasses
import math
from dataclasses import KW_ONLY, dataclass
from typing import Any, Generic, Literal, NamedTuple, TypedDict, Unpack, cast, overload

import numpy as np
from jax import Array
from jax.typing import ArrayLike
from typing_extensions import TypeVar

import jaxops
from jaxops._layers.base import LayerConfig, OfOneShape
from jaxops._ops import cells
from jaxops._ops.operands import Indexed, Numbers
from jaxops._plan.arguments import Ints, OutputShape, ShapeLike, Sizes
from jaxops._plan.bins import adaptive_options
from jaxops._plan.errors import BadType, BadValue
from jaxops._plan.reductions import global_options, reduce_options
from jaxops._plan.windows import WindowOptions

# The value of `return_indices`, by which a type checker knows the result of a call.
Indices = TypeVar(
    "Indices", Literal[False], Literal[True], bool, default=Literal[False], covariant=True
)


class Arrays(TypedDict, total=False):
    """What a call of any reduction takes by keyword."""

    mask: ArrayLike | None
    weights: ArrayLike | None


class Example(NamedTuple):
    """For the docstring of each layer over one kind of group."""

    arguments: str
    input_shape: OutputShape
    output_shape: OutputShape


@dataclass(kw_only=True)
class Cell(LayerConfig):
    empty: float | None = None
    min_count: int = 1

    def check(self) -> None:
        super().check()
        p = np.array(getattr(self, "p", None) or 1)
        if p.ndim and not (isinstance(self, (OverSpace, OverAxes)) and self._reduction() == "gem"):
            raise BadType(
                f"p has shape {p.shape}; only GeM over whole axes takes more than one number"
            )
        if getattr(self, "learn_p", False) and not np.all((p >= 1) & (p < math.inf)):
            raise BadValue(
                f"p={p} cannot be learned; "
                "start from a finite p of 1 or more, or pass learn_p=False"
            )

    def _reduction(self) -> str:
        return cast(Any, self).reduction

    def _apply(self, x: ArrayLike, **arrays: Any) -> Any:
        options = self._keywords() | {"reduction": self._reduction()}
        options.pop("learn_p", None)
        if arrays.get("weights") is None:
            arrays.pop("weights", None)
        return cast(Any, type(self)).function(x, **options, **arrays)


@dataclass
class OverWindows(WindowOptions, OfOneShape, Cell):
    function = jaxops.pool
    example = Example("2, strides=1", (8, 32, 32, 3), (8, 31, 31, 3))
    _parsed = WindowOptions.parsed

    def output_mask(self, mask: ArrayLike, input_shape: ShapeLike) -> Array:
        """The mask of the output, given the mask and the shape of the input."""
        geometry = {f.name: getattr(self, f.name) for f in dataclasses.fields(WindowOptions)}
        return jaxops.pool_mask(mask, input_shape, min_count=self.min_count, **geometry)


@dataclass
class OverBins(OfOneShape, Cell):
    function = jaxops.adaptive_pool
    example = Example("6", (8, None, None, 3), (8, 6, 6, 3))
    output_size: Sizes
    _: KW_ONLY
    axes: Ints | None = None

    def _parsed(self) -> Any:
        return adaptive_options(self.output_size, self.axes)


@dataclass(kw_only=True)
class OverSpace(OfOneShape, Cell):
    function = jaxops.global_pool
    example = Example("axes=(1, 2)", (8, 7, 7, 512), (8, 512))
    axes: Ints | None = None
    keepdims: bool = False

    def _parsed(self) -> Any:
        return global_options(self.axes, self.keepdims)


@dataclass
class OverAxes(OfOneShape, Cell):
    function = jaxops.reduce
    example = Example("1", (8, 100, 4), (8, 4))
    axis: Ints | None = None
    _: KW_ONLY
    keepdims: bool = False

    def _parsed(self) -> Any:
        return reduce_options(self.axis, self.keepdims)


class Masked(Cell):
    def __call__(self, x: ArrayLike, *, mask: ArrayLike | None = None) -> Array:
        return self._apply(x, mask=mask)


class Weighted(Cell):
    def __call__(
        self, x: ArrayLike, *, mask: ArrayLike | None = None, weights: ArrayLike | None = None
    ) -> Array:
        return self._apply(x, mask=mask, weights=weights)


@dataclass(kw_only=True)
class Spread(Weighted):
    ddof: int = 0


@dataclass(kw_only=True)
class Extremal(Cell, Generic[Indices]):
    return_indices: Indices = False  # type: ignore[assignment]

    @overload
    def __call__(
        self: "Extremal[Literal[False]]", x: ArrayLike, *, mask: ArrayLike | None = None
    ) -> Array: ...
    @overload
    def __call__(
        self: "Extremal[Literal[True]]", x: ArrayLike, *, mask: ArrayLike | None = None
    ) -> Indexed: ...
    @overload
    def __call__(self, x: ArrayLike, *, mask: ArrayLike | None = None) -> Array | Indexed: ...
    def __call__(self, x: ArrayLike, *, mask: ArrayLike | None = None) -> Array | Indexed:
        return self._apply(x, mask=mask)


@dataclass
class AnyOptions(Cell, Generic[Indices]):
    """The options of every reduction. One that it does not take must stay at its default."""

    reduction: str
    _: KW_ONLY
    ddof: int = 0
    return_indices: Indices = False  # type: ignore[assignment]
    p: Numbers | None = None
    learn_p: bool = False
    eps: float = 1e-6
    q: float | None = None

    def check(self) -> None:
        super().check()
        given = {key: value for key, value in self._keywords().items() if key in self._taken()}
        options = cells.with_defaults(self.reduction, given, has_windows=True)
        if self.learn_p:
            self._store(p=self.p or float(options["p"]))

    def _reduction(self) -> str:
        return cells.reduction_name(self.reduction)

    def _taken(self) -> list[str]:
        taken = [*cells.options_of(self._reduction(), has_windows=isinstance(self, OverWindows))]
        return taken + ["learn_p"] * ("p" in taken)

    def _keywords(self) -> dict[str, Any]:
        keywords, taken = super()._keywords(), self._taken()
        own = {field.name for field in dataclasses.fields(AnyOptions)} | {"count_include_pad"}
        for field in dataclasses.fields(self):
            if field.name not in own - {"reduction"}:
                continue
            value = keywords.pop(field.name)
            if field.name not in taken and value != field.default:
                raise BadValue(
                    f"{field.name}={value} has no effect with reduction={self.reduction!r}; "
                    f"it takes {', '.join(taken)}"
                )
            if field.name in taken and field.name != "learn_p" and value is not None:
                keywords[field.name] = value
        return keywords


class AnyReduction(AnyOptions[Indices]):
    @overload
    def __call__(
        self: "AnyReduction[Literal[False]]", x: ArrayLike, **arrays: Unpack[Arrays]
    ) -> Array: ...
    @overload
    def __call__(
        self: "AnyReduction[Literal[True]]", x: ArrayLike, **arrays: Unpack[Arrays]
    ) -> Indexed: ...
    @overload
    def __call__(self, x: ArrayLike, **arrays: Unpack[Arrays]) -> Array | Indexed: ...
    def __call__(
        self, x: ArrayLike, *, mask: ArrayLike | None = None, weights: ArrayLike | None = None
    ) -> Array | Indexed:
        return self._apply(x, mask=mask, weights=weights)
