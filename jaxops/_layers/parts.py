"""What the pooling layers are put together from: a kind of group, and a reduction."""

import dataclasses
from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any, ClassVar, Generic, Literal, NamedTuple, TypedDict, Unpack, cast, overload

import numpy as np
from jax import Array
from jax.typing import ArrayLike
from typing_extensions import TypeVar

import jaxops
from jaxops._layers.base import LayerConfig, OfOneShape
from jaxops._ops import cells
from jaxops._ops.checks import operands
from jaxops._ops.checks.operands import Indexed, Numbers
from jaxops._ops.keywords import Interpolation, Reducing
from jaxops._plan import filters
from jaxops._plan.arguments import Ints, OutputShape, ShapeLike, Sizes
from jaxops._plan.bins import adaptive_options
from jaxops._plan.errors import BadType, BadValue
from jaxops._plan.layout.padding import CopyModes
from jaxops._plan.reductions import global_options, reduce_options
from jaxops._plan.windows import WindowOptions

# The value of `return_indices`, by which a type checker knows the result of a call.
Indices = TypeVar(
    "Indices", Literal[False], Literal[True], bool, default=Literal[False], covariant=True
)
Config = TypeVar("Config", bound=type)


class Arrays(TypedDict, total=False):
    """What a call of any reduction takes by keyword."""

    mask: ArrayLike | None
    weights: ArrayLike | None


class RunningArrays(Arrays, total=False):
    resets: ArrayLike | None
    decay: Numbers | None


class Example(NamedTuple):
    """For the docstring of each layer over one kind of group."""

    arguments: str
    input_shape: OutputShape
    output_shape: OutputShape


@dataclass(kw_only=True)
class Cell(LayerConfig):
    """A kind of group sets the class variables. A reduction sets `reduction`, and adds options."""

    has_windows: ClassVar[bool] = False
    has_whole_axes: ClassVar[bool] = False
    empty: float | None = None
    min_count: int = 1

    def _reduction(self) -> Any:
        return cells.parse_reduction(cast(Any, self).reduction)

    def _options(self) -> dict[str, Any]:
        return cells.options_of(self._reduction(), has_windows=self.has_windows)

    def _checked(self, name: str, value: Any) -> Any:
        option = self._options().get(name) or cells.every_option().get(name)
        if option is None:
            return super()._checked(name, value)
        if option.kind == "static":
            return option.check(name, value)
        is_learned = option.learnable and getattr(self, "learn_p", False)
        if not (is_learned and operands.is_traced(value)):  # as it is under `eval_shape`
            value = operands.as_tuples(name, value, option.check)
            if is_learned and not (np.min(value, initial=1) >= 1 and np.isfinite(value).all()):
                raise BadValue(
                    f"{name}={value} cannot be learned; "
                    f"start from a finite {name} of 1 or more, or pass learn_p=False"
                )
        if np.ndim(value) and not (option.per_output and self.has_whole_axes):
            raise BadType(f"{name} has shape {np.shape(value)}; this layer takes a single number")
        return value

    def _leading_shape(self) -> OutputShape:
        """That of the axis which several results of one call are stacked on, if there is one."""
        given = {key: value for key, value in self._keywords().items() if key in self._options()}
        options = cells.with_defaults(self._reduction(), given, has_windows=self.has_windows)
        count = cells.record_of(self._reduction()).stacked(options)
        return () if count is None else (count,)

    def _apply(self, x: Any, **arrays: Any) -> Any:
        options = self._keywords() | {"reduction": self._reduction()}
        options.pop("learn_p", None)
        if arrays.get("weights") is None:
            arrays.pop("weights", None)
        return type(self).function(x, **options | arrays)


class OverOneShape(OfOneShape, Cell):
    def output_shape(self, input_shape: ShapeLike) -> OutputShape:
        """The shape that a call gives for `input_shape`, in which `None` is an unknown size."""
        return self._leading_shape() + super().output_shape(input_shape)


@dataclass
class OverWindows(WindowOptions, OverOneShape):
    function, has_windows = jaxops.pool, True
    example = Example("2, strides=1", (8, 32, 32, 3), (8, 31, 31, 3))
    _: KW_ONLY
    footprint: Numbers | None = None
    tap_weights: Numbers | None = None
    padding_mode: CopyModes = None

    def _parsed(self) -> Any:
        return self.parsed()

    def check(self) -> None:
        super().check()
        cells.check_takes(self._reduction(), self.tap_weights)
        filters.padding_mode(self.padding_mode, self.padding)
        window = self.parsed().window
        checks = {"footprint": operands.flat_footprint, "tap_weights": operands.tap_weights}
        for name, check in checks.items():
            if (value := getattr(self, name)) is not None:
                # An int window may pool any number of axes, which only a call can tell.
                sizes = window if isinstance(window, tuple) else (window,) * max(np.ndim(value), 1)
                pool = WindowOptions(sizes).parsed().plan((None,) * len(sizes))
                check(value, pool, pool.axes)

    def output_mask(self, mask: ArrayLike, input_shape: ShapeLike) -> Array:
        """The mask of the output, given the mask and the shape of the input."""
        geometry = {f.name: getattr(self, f.name) for f in dataclasses.fields(WindowOptions)}
        geometry |= {"footprint": self.footprint, "padding_mode": self.padding_mode}
        return jaxops.pool_mask(mask, input_shape, min_count=self.min_count, **geometry)


@dataclass
class OverBins(OverOneShape):
    function = jaxops.adaptive_pool
    example = Example("6", (8, None, None, 3), (8, 6, 6, 3))
    output_size: Sizes
    _: KW_ONLY
    axes: Ints | None = None

    def _parsed(self) -> Any:
        return adaptive_options(self.output_size, self.axes)


@dataclass(kw_only=True)
class OverSpace(OverOneShape):
    function, has_whole_axes = jaxops.global_pool, True
    example = Example("axes=(-3, -2)", (8, 7, 7, 512), (8, 512))
    axes: Ints | None = None
    keepdims: bool = False

    def _parsed(self) -> Any:
        return global_options(self.axes, self.keepdims)


@dataclass
class OverAxes(OverOneShape):
    function, has_whole_axes = jaxops.reduce, True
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
class WithDdof(Weighted):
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


def _with_every_option(config: Config) -> Config:
    """Add a field for each option in the reductions' records that type checkers are not told of."""
    for name, option in cells.every_option().items():
        if not (hasattr(config, name) or option.kind == "elements" or option.needs_windows):
            config.__annotations__[name] = Any
            setattr(config, name, None)
    return config


@dataclass
@_with_every_option
class AnyOptions(Cell, Generic[Indices]):
    """The options of every reduction. One that it does not take must stay at its default."""

    reduction: Reducing
    _: KW_ONLY
    ddof: int = 0
    return_indices: Indices = False  # type: ignore[assignment]
    p: Numbers | None = None
    learn_p: bool = False
    eps: float = 1e-6
    q: float | Sequence[float] | None = None
    method: Interpolation = "linear"

    def check(self) -> None:
        super().check()
        self._leading_shape()  # for its checks
        if self.learn_p and self.p is None:
            self._store(p=float(self._options()["p"].default))

    def _keywords(self) -> dict[str, Any]:
        keywords: dict[str, Any] = super()._keywords()
        options: dict[str, Any] = self._options()
        taken = [*options, *["learn_p"] * any(option.learnable for option in options.values())]
        for field in dataclasses.fields(self):
            if field.name not in (*cells.every_option(), "learn_p"):
                continue
            value = keywords.pop(field.name)
            if field.name not in taken and value != field.default:
                raise BadValue(
                    f"{field.name}={value} has no effect with {cells.label(self.reduction)}; "
                    f"it takes {', '.join(taken)}"
                )
            if field.name in options and value is not None:
                keywords[field.name] = value
        return keywords


class AnyReduction(AnyOptions[Indices]):
    @overload
    def __call__(
        self: "AnyReduction[Literal[False]]", x: Any, **arrays: Unpack[Arrays]
    ) -> Array: ...
    @overload
    def __call__(
        self: "AnyReduction[Literal[True]]", x: Any, **arrays: Unpack[Arrays]
    ) -> Indexed: ...
    @overload
    def __call__(self, x: Any, **arrays: Unpack[Arrays]) -> Array | Indexed: ...
    def __call__(
        self, x: Any, *, mask: ArrayLike | None = None, weights: ArrayLike | None = None
    ) -> Array | Indexed:
        return self._apply(x, mask=mask, weights=weights)
