"""Quantiles of windows and partitions. The derivative follows the two neighbours."""

import functools
from dataclasses import dataclass, replace
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxops._kernels.core.arithmetic import displacement
from jaxops._kernels.core.dtypes import wide_dtype, widened
from jaxops._kernels.core.monoids import Op, Parts
from jaxops._kernels.core.ranks import Quantile
from jaxops._kernels.methods import choice
from jaxops._kernels.methods.base import GroupPlan, Reducer, Selection
from jaxops._kernels.routines.derivatives import Linear
from jaxops._kernels.routines.primitive import Routine, Spec


@dataclass(frozen=True)
class Quantiles(Routine[GroupPlan, Reducer[Any]]):
    """`(x, mask, count, level)` gives each quantile, and in training their neighbours' places.

    The level is `None` unless it is traced.
    """

    quantiles: tuple[Quantile, ...]
    with_places: bool = False

    def results(self, plan: GroupPlan, x: Array, *_: Any) -> Any:
        place = Spec(plan.pooled_shape, choice.plain_method(plan).place_dtype())
        places = (place,) * 2 * len(self.quantiles)
        return (Spec(plan.pooled_shape, x.dtype),) * len(self.quantiles), places * self.with_places

    def body(
        self, method: Reducer[Any], x: Array, mask: Array | None, count: Array, level: Any
    ) -> Any:
        quantiles = [quantile.at(level) for quantile in self.quantiles]
        selection: Selection = choice.selection(method, quantiles, x.dtype)
        if self.with_places:
            locate = lambda x: selection.located(x, mask, count)  # noqa: E731
            values, places = method.barrier.with_materialized(locate, x)
        else:
            values, places = selection.neighbours(x, mask, count), ()
        between = functools.partial(_between, count, x.dtype)
        return tuple(map(between, quantiles, values[::2], values[1::2])), places

    def jvp(self, plan: GroupPlan, arrays: Any, tangents: Any) -> tuple[Any, Any]:
        ys, places = replace(self, with_places=True)(plan, *arrays)
        each = zip(self.quantiles, places[::2], places[1::2], strict=True)
        dys = tuple(AtNeighbours(q)(plan, tangents[0], *arrays[2:], *pair) for q, *pair in each)
        places = places if self.with_places else ()
        return (ys, places), (dys, (None,) * len(places))


def _between(
    count: Array, dtype: np.dtype, quantile: Quantile, lower: Array, upper: Array
) -> Array:
    lower = Op.SUM.masked(lower, count > 0)
    if not quantile.blends:
        return lower.astype(dtype)
    ranks = quantile.ranks(count, lower.dtype)
    is_between = ranks.lower < ranks.upper
    y = lower * ranks.lower_share + Op.SUM.masked(upper, is_between) * ranks.upper_share
    y = jnp.where(is_between, y, lower)
    # Shares that are rounded may not add up to 1, but two equal neighbours must give
    # exactly their value.
    if not quantile.has_halves:
        is_off = (lower == upper) & (y != lower)
        y = jnp.where(is_off, lax.stop_gradient(lower) + displacement(y), y)
    return y.astype(dtype)


@dataclass(frozen=True)
class AtNeighbours(Linear[GroupPlan, Reducer[Any]]):
    """`(x, count, level, lower, upper)`: two elements of each group, by their shares."""

    quantile: Quantile

    def forward(
        self, method: Reducer[Any], x: Array, count: Array, level: Any, *places: Array
    ) -> Array:
        parts = *places, *self.shares(method.plan, x, count, level)
        return (
            choice.selection(method, [self.quantile], x.dtype)
            .gather(x, parts, _share)
            .astype(x.dtype)
        )

    def backward(
        self, method: Reducer[Any], g: Array, count: Array, level: Any, *places: Array
    ) -> Array:
        parts = g, *places, *self.shares(method.plan, g, count, level)
        dx = choice.selection(method, [self.quantile], g.dtype).scatter(parts, _share)
        return jnp.broadcast_to(dx.astype(g.dtype), method.plan.shape)

    def shares(self, plan: GroupPlan, like: Array, count: Array, level: Any) -> Parts:
        """The shares of the two neighbours, or nothing if those are always a half each."""
        shares = (
            ()
            if self.quantile.has_halves
            else self.quantile.at(level).ranks(count, wide_dtype(like.dtype))[2:]
        )
        return tuple(jnp.broadcast_to(share, plan.pooled_shape) for share in shares)


def _share(place: Any, g: Array, lower: Array, upper: Array, *shares: Array) -> Parts:
    is_lower, is_upper = (at.astype(np.int32) == place for at in (lower, upper))
    part = jnp.where(
        lower == upper, 1, jnp.where(is_lower, shares[0], shares[1]) if shares else 0.5
    )
    return (Op.SUM.masked(widened(g) * part.astype(wide_dtype(g.dtype)), is_lower | is_upper),)
