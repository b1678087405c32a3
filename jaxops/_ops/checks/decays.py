"""From a user's `decay`, half-life, span or alpha, to the factors of a running statistic."""

import math
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxops._kernels.core.arithmetic import nan_where
from jaxops._kernels.core.decays import Decay
from jaxops._kernels.core.dtypes import difference, float_dtype
from jaxops._kernels.core.indexing import pad_axis
from jaxops._ops.checks import host, operands
from jaxops._plan.errors import BadType, BadValue, show
from jaxops._plan.prefixes import PrefixPlan
from jaxops._plan.sizes import Shape, known, resized


class GivenDecay(NamedTuple):
    """A decay that is still to be cast to the dtype that its statistic works in."""

    factor: Any
    loss: Any  # or `None`, if the factor is exact
    dtype: Any  # that with which it enters the dtype of a sum, which may be a Python type
    must_not_be_negative: bool

    def cast(self, dtype: np.dtype, rank: int) -> Decay:
        def shaped(a: Any, dtype: np.dtype) -> Any:
            a = a.astype(dtype) if isinstance(a, Array) else np.asarray(a).astype(dtype)
            return a.reshape(a.shape or (1,) * rank)

        factor = shaped(self.factor, dtype)
        if self.must_not_be_negative and isinstance(factor, Array):
            factor = nan_where(factor < 0, factor)
        if self.loss is None or not jnp.issubdtype(dtype, jnp.inexact):  # integers are exact
            return Decay(factor)
        return Decay(factor, shaped(self.loss, jnp.finfo(dtype).dtype))


def given(decay: Any, shape: Shape, takes_any: bool) -> GivenDecay:
    """The `decay` of `cumulative`. Only a sum `takes_any`, which may be negative or complex."""
    on_host, found = host.values(decay), operands.array("decay", decay)
    _check_rank("decay", found.shape, shape, "a number")
    if not takes_any:
        fix = "only a sum takes that, so pass 0 or more"
        if found.dtype.kind == "c":
            raise BadType(f"decay has dtype {found.dtype}; {fix}")
        host.check_not_negative("decay", on_host, None, fix)
    dtype = (
        {"b": bool, "i": int, "c": complex}.get(found.dtype.kind, float)
        if found.weak_type
        else found.dtype
    )
    if on_host is None or on_host.dtype.itemsize < 8:
        return GivenDecay(found, None, dtype, not takes_any)
    return GivenDecay(on_host, 1 - abs(on_host), dtype, False)  # before either is narrowed


def exponential(plan: PrefixPlan, halflife: Any, span: Any, alpha: Any, times: Any) -> GivenDecay:
    """The decay of `ewm`."""
    named = {"halflife": halflife, "span": span, "alpha": alpha}
    chosen = [name for name, value in named.items() if value is not None]
    if len(chosen) != 1:
        raise BadType(
            f"give exactly one of halflife, span and alpha, not {' and '.join(chosen) or 'none'}"
        )
    (name,), steps = chosen, None
    if times is not None and name != "halflife":
        raise BadType(f"times goes with halflife, not with {name}")
    value = named[name]
    if times is not None:
        steps, value = _steps(plan, times, value)
    elif _is_duration(value):
        raise BadType(f"{show('halflife', value)} is a duration; pass times, or a number of steps")
    xp, value = _per_series(name, value, plan)
    is_valid, limits = {
        "halflife": (value > 0, "above 0"),
        "span": (value >= 1, "1 or more"),
        "alpha": ((value > 0) & (value <= 1), "above 0 and up to 1"),
    }[name]
    if xp is np and not is_valid.all():
        raise BadValue(f"{name}={value[~is_valid][0]} is not valid; use a number {limits}")
    value = value if xp is np else nan_where(~is_valid, value)
    if name == "halflife":
        xp = jnp if isinstance(steps, Array) else xp
        steps, value = (xp.asarray(a) for a in (1.0 if steps is None else steps, value))
        rate = _rate(steps, value)
        factor, loss = xp.exp(-rate), -xp.expm1(-rate)
    elif name == "span":
        factor, loss = 1 - 2 / (value + 1), 2 / (value + 1)
    else:
        factor, loss = 1 - value, value
    return GivenDecay(factor, loss if xp is np else lax.stop_gradient(loss), float, False)


def _rate(steps: Any, halflife: Any) -> Any:
    dtype = np.promote_types(steps.dtype, halflife.dtype)
    steps, halflife = steps.astype(dtype), halflife.astype(dtype)
    return math.log(2) * steps / halflife if steps.ndim else math.log(2) / halflife


def _per_series(name: str, value: Any, plan: PrefixPlan) -> tuple[Any, Any]:
    """NumPy or `jax.numpy`, and the value as floats of at least 32 bits in that."""
    found, on_host = operands.ordered(value, name), host.values(value)
    _check_rank(
        name, found.shape, resized(plan.shape, {plan.axis: 1}), "a number, or one for each series"
    )
    if on_host is not None:
        return np, on_host.astype(float)
    return jnp, found.astype(float_dtype(found.dtype))


def _is_duration(value: Any) -> bool:
    return (
        hasattr(value, "total_seconds") or getattr(getattr(value, "dtype", None), "kind", "") == "m"
    )


def _steps(plan: PrefixPlan, times: Any, halflife: Any) -> tuple[Any, Any]:
    """The time from each element to the one before it, and the half-life in the same unit."""
    on_host = host.times(times)
    found: Any = operands.ordered(times, "times") if on_host is None else on_host
    length, rank = plan.shape[plan.axis], len(plan.shape)
    if found.shape == (length,):
        found = found.reshape(resized((1,) * rank, {plan.axis: length}))
    fits = found.ndim == rank and all(
        n in (1, m) for n, m in zip(found.shape, plan.shape, strict=True)
    )
    if not fits or found.shape[plan.axis] != length:
        raise BadValue(
            f"times of shape {found.shape} does not fit input shape {plan.shape}; give it shape "
            f"({length},), or rank {rank} with 1 on the axes it should broadcast over"
        )
    if (found.dtype.kind in "mM") != _is_duration(halflife):
        raise BadType(
            f"times has dtype {found.dtype}, beside {show('halflife', halflife)}; pass dates with "
            "a duration such as np.timedelta64(3, 'D'), or numbers for both"
        )
    earlier, later = (
        found[(slice(None),) * plan.axis + (part,)] for part in (slice(-1), slice(1, None))
    )
    if on_host is None:
        floats = float_dtype(found.dtype)
        steps = (
            later.astype(floats) - earlier.astype(floats)
            if jnp.issubdtype(found.dtype, jnp.floating)
            else difference(later, earlier, floats)
        )
        return pad_axis(
            nan_where(later < earlier, steps),
            0,
            min(length, 1) if known(length) else 1,
            0,
            plan.axis,
        ), halflife
    if not (later >= earlier).all():
        at = int(np.argwhere(~(later >= earlier))[0][plan.axis]) + 1
        raise BadValue(f"times falls, or is missing, at step {at}; sort the series by time")
    steps = later - earlier
    if found.dtype.kind in "mM":
        second = np.timedelta64(1, "s")
        steps = steps / second
        halflife = (
            halflife.total_seconds()
            if hasattr(halflife, "total_seconds")
            else np.asarray(halflife) / second
        )
    return np.pad(
        steps.astype(float), resized(((0, 0),) * rank, {plan.axis: (min(length, 1), 0)})
    ), halflife


def _check_rank(name: str, own: Shape, shape: Shape, what: str) -> None:
    if own and (
        len(own) != len(shape) or any(n not in (1, m) for n, m in zip(own, shape, strict=True))
    ):
        raise BadValue(
            f"{name} has shape {own}; pass {what}, in rank {len(shape)} and with a shape that "
            f"broadcasts to {shape}"
        )
