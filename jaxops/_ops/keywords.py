"""The keywords that several functions share, as type checkers and `help` see them."""

import dataclasses
import functools
import inspect
import re
import typing
from collections.abc import Callable
from typing import Any, Literal, ParamSpec, Protocol, TypedDict, Unpack, cast, overload

from jax import Array
from jax.typing import ArrayLike

from jaxops._ops.operands import Indexed, Numbers
from jaxops._plan.arguments import Ints, Sizes
from jaxops._plan.errors import OUR_KEYWORDS, BadType, Function, public, unknown_keyword
from jaxops._plan.windows import Geometry, WindowOptions

P = ParamSpec("P")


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
    q: float


class PoolOptions(Geometry, Options, total=False):
    pass


class AnyPoolOptions(Geometry, OwnOptions, total=False):
    count_include_pad: bool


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


DEFAULTS = {
    **{field.name: field.default for field in dataclasses.fields(WindowOptions)},
    **dict.fromkeys(("keepdims", "indices_are_sorted", "return_indices"), False),
    **{"mask": None, "empty": None, "min_count": 1},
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


def taking_any_reduction(function: Callable[P, Array]) -> Indexing[P]:
    return cast(Any, spelled_out(function, is_open=True))


class Names:
    """Decorators for the functions that are the last of `generals` with its reduction fixed.

    Each docstring gains its arguments and its result from those of `generals`.
    """

    def __init__(self, *generals: Any) -> None:
        docs = [inspect.getdoc(general) or "" for general in generals]
        entries = re.findall(r"^(    (\w+): .*\n(?: {8}.*\n)*)", "\n".join(docs), re.M)
        self.entries = {key: entry for entry, key in entries}
        self.result = "".join(re.findall(r"Returns:\n(?:.+\n)+", docs[-1]))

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
