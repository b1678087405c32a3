"""What a reduction states about itself. The functions and the layers know no more of it."""

import abc
import functools
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

import numpy as np
from jax import Array
from jax.typing import ArrayLike

from jaxops._kernels.core.arithmetic import nan_where
from jaxops._kernels.core.dtypes import mean_dtype
from jaxops._kernels.core.monoids import Op
from jaxops._plan import arguments

REQUIRED: Any = ...


class Groups(abc.ABC):
    """The groups of a call, as a function `(groups, x)` that is its `reduction` sees them.

    An array holds either *elements*, as `x` does, or *results*, with one for each group. How either
    is laid out is not promised, so the function works elementwise, and returns results.

    Examples:
        >>> def mean_deviation(groups: jaxops.Groups, x):
        ...     return groups.reduce(abs(x - groups.expand(groups.reduce(x, "mean"))), "mean")
        >>> jaxops.pool(jnp.array([1.0, 3.0, 9.0]), mean_deviation, 2, strides=1).tolist()
        [1.0, 3.0]
    """

    @abc.abstractmethod
    def reduce(
        self, values: ArrayLike | tuple[ArrayLike, ArrayLike], name: str, **options: Any
    ) -> Array:
        """A named reduction of each group's `values`, which are elements, or a pair of them.

        It takes that reduction's options, except `return_indices`, `count_include_pad`, several `q`
        and a `p` for each channel. A `mask` leaves out further elements, but does not guard the
        arithmetic that made `values`.
        """

    @abc.abstractmethod
    def expand(self, results: ArrayLike) -> Array:
        """For each element, the result of its own group."""

    @abc.abstractmethod
    def count(self) -> Array:
        """How many elements of each group take part, as int32."""


class Option(NamedTuple):
    default: Any
    check: Callable[[str, Any], Any] = arguments.static  # of its name, and a value or one number
    # A traced option is real numbers, which may be known. One of elements is shaped like a mask.
    kind: Literal["static", "traced", "elements"] = "static"
    prepare: Callable[[Any], Any] = lambda value: value  # what the form is given, once checked
    needs_windows: bool = False
    per_output: bool = False  # over whole axes, it may have a number for each result
    learnable: bool = False  # by a layer


WEIGHTS = Option(None, kind="elements")
RETURN_INDICES = Option(False, arguments.flag)
SHARED = {
    "mask": Option(None, kind="elements"),
    "empty": Option(None, arguments.number, "traced"),
    "min_count": Option(1, functools.partial(arguments.integer, least=1)),
}


@dataclass(frozen=True, eq=False)
class Reduction:
    """Its *form* is `(groups, x, **options)`, which gives a result for each group.

    By default a form is written as a user would write it, on `Groups`. One that `is_direct` gets a
    `Grouping` of any kind, with its mask and weights, and must itself keep NaN from what is unused.
    """

    form: Callable[..., Any]
    options: Mapping[str, Option] = field(default_factory=dict)  # beside the `SHARED` ones
    # That of the result, given those of the input and of any weights. `None` leaves it to the form.
    dtype: Callable[..., np.dtype] | None = mean_dtype
    empty: Callable[[np.dtype], Any] = Op.SUM.identity
    check: Callable[[Mapping[str, Any]], None] = lambda options: None  # of the options together
    # How many results the options ask for, if those lead with an axis. The form gives a list.
    stacked: Callable[[Mapping[str, Any]], int | None] = lambda options: None
    # Traced stand-ins for options, with which the form gives just one. Each leaf is a vector.
    for_each_result: Callable[[Mapping[str, Any]], dict[str, Any]] = lambda options: {}
    # When it numbers the elements of a group, which int32 limits.
    numbers_elements: Literal["always", "in derivatives", "never"] = "always"
    # Whether these options make it give one of the elements, whose dtype it then keeps.
    picks: Callable[[Mapping[str, Any]], bool] = lambda options: False
    takes_complex: bool = False
    takes_pair: bool = False  # `x` is two arrays
    takes_tap_weights: bool = False
    takes_decay: Literal["any", "not negative"] | None = None
    has_running_form: bool = False  # it can be taken over prefixes
    weights_are_frequencies: bool = False  # so a negative one is an error, or gives NaN
    is_direct: bool = False
    # The name by which a method may find it at once with its count, if no option is set.
    at_once: str | None = None
    # Whether the form gives the default `empty` for a group that has no elements.
    gives_default_empty: bool = False
    # Whether, for these groups, the form applies any `empty` and `min_count` itself.
    applies_empty: Callable[[Any], bool] = lambda groups: False


direct = functools.partial(Reduction, is_direct=True, has_running_form=True)
arithmetic = functools.partial(
    direct, numbers_elements="never", takes_complex=True, gives_default_empty=True
)


def frequencies(weights: Array | None, dtype: np.dtype) -> Array | None:
    """Weights as floats, with NaN for a negative one."""
    if weights is None:
        return None
    return nan_where(weights.astype(dtype) < 0, weights.astype(dtype))
