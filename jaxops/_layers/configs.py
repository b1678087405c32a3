"""The configuration of each layer, and the function that it calls."""

import functools
from collections.abc import Callable
from dataclasses import KW_ONLY
from typing import Any

from jax import Array
from jax.typing import ArrayLike

import jaxops
from jaxops._layers.base import Extreme, Layer, WithExponent, config
from jaxops._plan import arguments
from jaxops._plan.arguments import Ints, Pads, ShapeLike, Sizes
from jaxops._plan.axes import parse_axes
from jaxops._plan.errors import BadValue, public_method
from jaxops._plan.padding import pad_options
from jaxops._plan.reductions import global_options, reduce_options
from jaxops._plan.resizing import adaptive_options, unpool_options
from jaxops._plan.windows import window_options


@config
class _WindowPool(Layer):
    window: Ints
    _: KW_ONLY
    strides: Ints | None = None
    padding: str | Pads = "valid"
    dilation: Ints = 1
    ceil_mode: bool = False
    axes: Ints | None = None

    def _geometry(self) -> dict[str, Any]:
        names = ("window", "strides", "padding", "dilation", "ceil_mode", "axes")
        return {name: getattr(self, name) for name in names}

    def _options(self) -> Any:
        return window_options(**self._geometry())

    def _with_same_reach(self) -> Callable[..., Array]:
        return functools.partial(jaxops.sum_pool, **self._geometry())


@config
class _ExtremePool(_WindowPool, Extreme):
    _: KW_ONLY
    empty: float | None = None
    return_indices: bool = False

    def _keywords(self) -> dict[str, Any]:
        return self._geometry() | {"empty": self.empty, "return_indices": self.return_indices}


class MaxPool(_ExtremePool):
    def __call__(self, x: ArrayLike, *, mask: ArrayLike | None = None) -> Any:
        return jaxops.max_pool(x, mask=mask, **self._keywords())


class MinPool(_ExtremePool):
    def __call__(self, x: ArrayLike, *, mask: ArrayLike | None = None) -> Any:
        return jaxops.min_pool(x, mask=mask, **self._keywords())


@config
class AvgPool(_WindowPool):
    _: KW_ONLY
    count_include_pad: bool = False

    def _check_values(self) -> None:
        self._normalise(count_include_pad=arguments.flag)

    def __call__(self, x: ArrayLike, *, mask: ArrayLike | None = None) -> Array:
        include_pad = self.count_include_pad
        return jaxops.avg_pool(x, mask=mask, count_include_pad=include_pad, **self._geometry())


class SumPool(_WindowPool):
    def __call__(self, x: ArrayLike, *, mask: ArrayLike | None = None) -> Array:
        return jaxops.sum_pool(x, mask=mask, **self._geometry())


class ProdPool(_WindowPool):
    def __call__(self, x: ArrayLike, *, mask: ArrayLike | None = None) -> Array:
        return jaxops.prod_pool(x, mask=mask, **self._geometry())


@config
class LpPool(_WindowPool, WithExponent):
    p: float = 2.0
    learn_p: bool = False

    def __call__(self, x: ArrayLike, *, mask: ArrayLike | None = None) -> Array:
        return jaxops.lp_pool(x, mask=mask, p=self._exponent(), **self._geometry())


@config
class MaxUnpool(Layer):
    output_size: Ints | None = None
    _: KW_ONLY
    axes: Ints | None = None

    def _options(self) -> Any:
        if self.output_size is None:
            return parse_axes(self.axes)
        return unpool_options(self.output_size, self.axes)

    def _size(self, output_size: Ints | None) -> Ints:
        size = self.output_size if output_size is None else output_size
        if size is None:
            raise BadValue("output_size=None; give it to the constructor or to the call")
        return size

    @public_method
    def output_shape(
        self, input_shape: ShapeLike, output_size: Ints | None = None
    ) -> tuple[int | None, ...]:
        """The shape that a call gives for values of `input_shape`."""
        return jaxops.unpool_shape(input_shape, self._size(output_size), axes=self.axes)

    @public_method
    def __call__(
        self, values: ArrayLike, indices: ArrayLike, output_size: Ints | None = None
    ) -> Array:
        return jaxops.max_unpool(values, indices, self._size(output_size), axes=self.axes)


@config
class _AdaptivePool(Layer):
    output_size: Sizes
    _: KW_ONLY
    axes: Ints | None = None

    def _options(self) -> Any:
        return adaptive_options(self.output_size, self.axes)


class AdaptiveAvgPool(_AdaptivePool):
    def __call__(self, x: ArrayLike) -> Array:
        return jaxops.adaptive_avg_pool(x, self.output_size, axes=self.axes)


@config
class AdaptiveMaxPool(_AdaptivePool):
    _: KW_ONLY
    return_indices: bool = False

    def _check_values(self) -> None:
        self._normalise(return_indices=arguments.flag)

    def __call__(self, x: ArrayLike) -> Any:
        size, indexed = self.output_size, self.return_indices
        return jaxops.adaptive_max_pool(x, size, axes=self.axes, return_indices=indexed)


@config
class _GlobalPool(Layer):
    _: KW_ONLY
    axes: Ints | None = None
    keepdims: bool = False

    def _options(self) -> Any:
        return global_options(self.axes, self.keepdims)

    def _keywords(self) -> dict[str, Any]:
        return {"axes": self.axes, "keepdims": self.keepdims}


class GlobalAvgPool(_GlobalPool):
    def __call__(self, x: ArrayLike, *, mask: ArrayLike | None = None) -> Array:
        return jaxops.global_avg_pool(x, mask=mask, **self._keywords())


@config
class GlobalMaxPool(_GlobalPool, Extreme):
    _: KW_ONLY
    empty: float | None = None

    def __call__(self, x: ArrayLike, *, mask: ArrayLike | None = None) -> Array:
        return jaxops.global_max_pool(x, mask=mask, empty=self.empty, **self._keywords())


@config
class GeMPool(_GlobalPool, WithExponent):
    p: float = 3.0
    learn_p: bool = True
    _: KW_ONLY
    eps: float = 1e-6

    def _check_values(self) -> None:
        super()._check_values()
        arguments.epsilon(self.eps)

    def __call__(self, x: ArrayLike, *, mask: ArrayLike | None = None) -> Array:
        return jaxops.gem_pool(x, mask=mask, p=self._exponent(), eps=self.eps, **self._keywords())


@config
class _Reduction(Layer):
    axis: Ints | None = None
    _: KW_ONLY
    keepdims: bool = False

    def _options(self) -> Any:
        return reduce_options(self.axis, self.keepdims)


@config
class _ExtremeReduction(_Reduction, Extreme):
    _: KW_ONLY
    empty: float | None = None
    return_indices: bool = False

    def _keywords(self) -> dict[str, Any]:
        return {
            "keepdims": self.keepdims,
            "empty": self.empty,
            "return_indices": self.return_indices,
        }


class ReduceMax(_ExtremeReduction):
    def __call__(self, x: ArrayLike, *, mask: ArrayLike | None = None) -> Any:
        return jaxops.reduce_max(x, self.axis, mask=mask, **self._keywords())


class ReduceMin(_ExtremeReduction):
    def __call__(self, x: ArrayLike, *, mask: ArrayLike | None = None) -> Any:
        return jaxops.reduce_min(x, self.axis, mask=mask, **self._keywords())


class ReduceProd(_Reduction):
    def __call__(self, x: ArrayLike, *, mask: ArrayLike | None = None) -> Array:
        return jaxops.reduce_prod(x, self.axis, keepdims=self.keepdims, mask=mask)


class ReduceSum(_Reduction):
    def __call__(self, x: ArrayLike, *, mask: ArrayLike | None = None) -> Array:
        return jaxops.reduce_sum(x, self.axis, keepdims=self.keepdims, mask=mask)


class ReduceMean(_Reduction):
    def __call__(self, x: ArrayLike, *, mask: ArrayLike | None = None) -> Array:
        return jaxops.reduce_mean(x, self.axis, keepdims=self.keepdims, mask=mask)


@config
class Pad(Layer):
    padding: Pads
    _: KW_ONLY
    mode: str = "constant"
    value: float = 0
    axes: Ints | None = None

    def _options(self) -> Any:
        return pad_options(self.padding, self.mode, self.axes)

    def _check_values(self) -> None:
        self._options().check_value(arguments.number("value", self.value))

    def _with_same_reach(self) -> Callable[..., Array]:
        return functools.partial(jaxops.pad, padding=self.padding, axes=self.axes)

    def __call__(self, x: ArrayLike) -> Array:
        return jaxops.pad(x, self.padding, mode=self.mode, value=self.value, axes=self.axes)
