"""The keywords that several functions share, as type checkers and `help` see them."""

import dataclasses
import functools
import inspect
import re
import typing
from collections.abc import Callable, Sequence
from typing import (
    Any,
    Literal,
    ParamSpec,
    Protocol,
    TypeAlias,
    TypedDict,
    TypeVar,
    Unpack,
    cast,
    overload,
)

from jax import Array
from jax.typing import ArrayLike

from jaxops._kernels.core.ranks import Interpolation
from jaxops._kernels.reductions.record import SHARED, Groups
from jaxops._ops.checks.operands import Indexed, Numbers
from jaxops._plan.arguments import Ints, Sizes
from jaxops._plan.errors import OUR_KEYWORDS, BadType, Function, public, unknown_keyword
from jaxops._plan.layout.padding import CopyModes
from jaxops._plan.windows import Geometry, WindowOptions

P = ParamSpec("P")
Results = TypeVar("Results")
Reducing: TypeAlias = str | Callable[[Groups, Any], Any]
"""The name of a reduction, or a function `(groups, x)`."""


class Options(TypedDict, total=False):
    """What every reduction takes."""

    mask: ArrayLike | None
    empty: ArrayLike | None
    min_count: int


class OwnOptions(Options, total=False):
    """Those, and what only some reductions take."""

    weights: ArrayLike | None
    ddof: int
    p: Numbers
    eps: float
    q: float | Sequence[float]
    method: Interpolation


class Filtering(TypedDict, total=False):
    """What decides, beside the geometry, which elements a window reads."""

    footprint: Numbers | None
    padding_mode: CopyModes


class MaskOptions(Geometry, Filtering, total=False):
    pass


class PoolOptions(Geometry, Options, Filtering, total=False):
    tap_weights: Numbers | None


class AnyPoolOptions(PoolOptions, OwnOptions, total=False):
    count_include_pad: bool


class EwmOptions(TypedDict, total=False):
    weights: ArrayLike | None
    ddof: int


class RollingOptions(EwmOptions, total=False):
    tap_weights: Numbers | None
    p: Numbers
    eps: float
    q: float | Sequence[float]
    method: Interpolation


class BinOptions(Options, total=False):
    axes: Ints | None


class AxisOptions(Options, total=False):
    keepdims: bool


class SpatialOptions(BinOptions, AxisOptions, total=False):
    pass


class SegmentOptions(Options, total=False):
    indices_are_sorted: bool


class AnyGroups(PoolOptions, AxisOptions, SegmentOptions, total=False):
    """What a max or min takes, over one kind of group or another."""

    x: ArrayLike
    reduction: str
    window: Ints
    output_size: Sizes
    axis: Ints | None
    segment_ids: ArrayLike
    num_segments: int
    resets: ArrayLike | None
    reverse: bool
    center: bool


class Indexing(Protocol[P]):
    """A function whose result has indices beside it, if it is given `return_indices=True`."""

    __name__: str

    @overload
    def __call__(self, *args: P.args, **kwargs: P.kwargs) -> Array: ...
    @overload
    def __call__(
        self, *a: Any, return_indices: Literal[False], **k: Unpack[AnyGroups]
    ) -> Array: ...
    @overload
    def __call__(
        self, *a: Any, return_indices: Literal[True], **k: Unpack[AnyGroups]
    ) -> Indexed: ...
    @overload
    def __call__(
        self, *a: Any, return_indices: bool, **k: Unpack[AnyGroups]
    ) -> Array | Indexed: ...


class General(Protocol[P]):
    """`Indexing`, or given a function as its reduction, one that returns what that does."""

    __name__: str

    @overload
    def __call__(  # type: ignore[overload-overlap]
        self, x: Any, reduction: Callable[[Groups, Any], Results], *a: Any, **k: Any
    ) -> Results: ...
    @overload
    def __call__(self, *args: P.args, **kwargs: P.kwargs) -> Array: ...
    @overload
    def __call__(
        self, *a: Any, return_indices: Literal[False], **k: Unpack[AnyGroups]
    ) -> Array: ...
    @overload
    def __call__(
        self, *a: Any, return_indices: Literal[True], **k: Unpack[AnyGroups]
    ) -> Indexed: ...
    @overload
    def __call__(
        self, *a: Any, return_indices: bool, **k: Unpack[AnyGroups]
    ) -> Array | Indexed: ...


DEFAULTS = {
    **{field.name: field.default for field in dataclasses.fields(WindowOptions)},
    **dict.fromkeys(("keepdims", "indices_are_sorted", "return_indices"), False),
    **dict.fromkeys(("footprint", "tap_weights", "padding_mode")),
    **{key: option.default for key, option in SHARED.items()},
}


def spelled_out(function: Function, is_open: bool = False, **more: Any) -> Function:
    """`public`, for a function with `**keywords: Unpack[...]`, which its signature then lists.

    One that `is_open` lists only those that have one default, and passes any others on.
    """
    signature = inspect.signature(function)
    *own, rest = signature.parameters.values()
    listed = [
        rest.replace(name=key, kind=rest.KEYWORD_ONLY, default=DEFAULTS[key], annotation=annotation)
        for key, annotation in (typing.get_args(rest.annotation)[0].__annotations__ | more).items()
        if key in DEFAULTS
    ]
    names = [parameter.name for parameter in own + listed]
    cast(Any, function).__signature__ = signature.replace(
        parameters=sorted(listed + own, key=lambda p: p.kind) + [rest] * is_open,
        return_annotation=Array | Indexed if more or is_open else signature.return_annotation,
    )

    @functools.wraps(function)
    def checked(*args: Any, **kwargs: Any) -> Any:
        for key in kwargs.keys() - names:
            if not is_open or set(OUR_KEYWORDS.get(key, ())) & set(names):
                raise BadType(unknown_keyword(key, names))
        return function(*args, **kwargs)

    return public(cast(Function, checked))


def taking_any_reduction(function: Callable[P, Array]) -> General[P]:
    return cast(Any, spelled_out(function, is_open=True))


def documented_arguments(*functions: Any) -> dict[str, str]:
    """The entry of each argument in their docstrings. The last function's has the say."""
    docs = "\n".join(inspect.getdoc(function) or "" for function in functions)
    entries = re.findall(r"^(    (\w+): .*\n(?: {8}.*\n)*)", docs, re.M)
    return {key: entry for entry, key in entries}


class Names:
    """Decorators for the functions that are the last of `generals` with its reduction fixed.

    Each docstring gains its arguments and its result from those of `generals`.
    """

    def __init__(self, *generals: Any) -> None:
        self.entries = documented_arguments(*generals)
        self.result = "".join(
            re.findall(r"Returns:\n(?:.+\n)+", inspect.getdoc(generals[-1]) or "")
        )

    def cell(self, function: Function, **more: Any) -> Function:
        function = spelled_out(function, **more)
        summary, _, examples = (inspect.getdoc(function) or "").partition("Examples:")
        arguments = "".join(
            self.entries.get(key, "") for key in inspect.signature(function).parameters
        )
        doc = f"{summary}Args:\n{arguments}\n{self.result}\nExamples:{examples}"
        function.__doc__ = inspect.unwrap(function).__doc__ = doc  # the manual reads the second
        return function

    def extreme(self, function: Callable[P, Array]) -> Indexing[P]:
        return cast(Any, self.cell(function, return_indices=bool))
