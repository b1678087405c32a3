"""The two ways to raise scaled elements to a power: multiplying out, and through logarithms."""

import dataclasses
import math
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxops._kernels.core.arithmetic import log_ratio, off_zero, ratio, signed_power, times_exp
from jaxops._kernels.core.thresholds import MAX_WHOLE_EXPONENT, SMALL_EXPONENT


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Exponent:
    """`p`, and what is known of it while tracing."""

    value: Any
    # A small whole number, or inf. Each has a program of its own, and all others share one.
    static: float | None = dataclasses.field(metadata={"static": True})
    may_be_small: bool = dataclasses.field(metadata={"static": True})
    may_be_infinite: bool = dataclasses.field(metadata={"static": True})

    @classmethod
    def of(cls, p: Any) -> "Exponent":
        if isinstance(p, Array):
            return cls(p, None, True, True)
        if isinstance(p, float) and (p == math.inf or (p.is_integer() and p <= MAX_WHOLE_EXPONENT)):
            return cls(None, p if p == math.inf else int(p), False, False)
        is_huge = np.max(p, initial=0) > float(np.finfo(np.float32).max)  # and so inf in float32
        return cls(p, None, bool(np.min(p, initial=1) < SMALL_EXPONENT), bool(is_huge))


class WholePowers(NamedTuple):
    """The level is the sum of the powers itself."""

    p: int

    def scale(self, largest: Array) -> Array:
        """Any number near the largest will do, so this picks one whose reciprocal is normal."""
        tiny = jnp.finfo(largest.dtype).tiny
        return jnp.clip(lax.stop_gradient(largest), tiny, 1 / tiny)

    def no_scale(self, dtype: np.dtype) -> Any:
        return 1 / jnp.finfo(dtype).tiny

    def power(self, x: Array, scale: Array) -> Array:
        return signed_power(x / jnp.where(scale == 0, 1, scale), self.p)

    def slope(self, x: Array, scale: Array) -> Array:
        """That of `power`, over p."""
        return WholePowers(self.p - 1).power(x, scale)

    def level(self, total: Array) -> Array:
        return total

    def root(self, scale: Array, level: Array) -> Array:
        root = {1: jnp.positive, 2: jnp.sqrt}.get(self.p, lambda level: level ** (1 / self.p))
        return scale * off_zero(root, level)

    def times_rate(self, g: Array, level: Array) -> Array:
        """`g` times what turns a `slope` into the derivative of the root."""
        return g if self.p == 1 else g * off_zero(lambda level: level ** (1 / self.p - 1), level)


class AnyPowers(NamedTuple):
    """The level is the logarithm of the sum of the powers."""

    p: Array

    def scale(self, largest: Array) -> Array:
        """The scale cancels out of the result, so it gets no derivative, which could overflow."""
        return jnp.maximum(lax.stop_gradient(largest), 0)

    def no_scale(self, dtype: np.dtype) -> Any:
        return np.array(math.inf, dtype)

    def power(self, x: Array, scale: Array) -> Array:
        """It is taken to be 0 at `x == 0` and beside an infinite scale."""
        vanishes = (x == 0) | ((scale == math.inf) & (x < scale))
        logarithm = log_ratio(jnp.where(vanishes, 0.0, x), scale)
        return jnp.where(vanishes, 0.0, jnp.exp(self.p * logarithm))

    def power_less_one(self, x: Array, scale: Array) -> Array:
        vanishes = (x == 0) | ((scale == math.inf) & (x < scale))
        logarithm = log_ratio(jnp.where(vanishes, 0.0, x), scale)
        return jnp.where(vanishes, -1.0, jnp.expm1(self.p * logarithm))

    def slope(self, x: Array, scale: Array) -> Array:
        general = jnp.sign(x) * AnyPowers(self.p - 1).power(jnp.abs(x), scale)
        linear = ratio(x, jnp.where(scale == math.inf, 0.0, scale))
        return jnp.where((x == 0) & (self.p == 2), linear, general)  # which has curvature at 0

    def level(self, total: Array, excess: Array | None = None) -> Array:
        if excess is None:
            return off_zero(jnp.log, total)
        is_near = excess > -0.5
        return jnp.where(is_near, jnp.log1p(jnp.where(is_near, excess, 0.0)), self.level(total))

    def root(self, scale: Array, level: Array) -> Array:
        y = jnp.where(scale == math.inf, scale, times_exp(scale, level / self.p))
        y = jnp.where(scale == 0, 0.0, y)  # so that a group of zeros has no gradient
        return jnp.where(self.p > 0, y, math.nan)

    def times_rate(self, g: Array, level: Array) -> Array:
        return times_exp(g, level * (1 / self.p - 1))

    def entropy(self, x: Array, scale: Array, level: Array) -> Array:
        """`(t e^t - e^t + 1) / p ** 2`, where `t = p * log(x / y)` for the generalised mean `y`.

        Its mean is the derivative of `log(y)` by p, and no terms cancel.
        """
        distance = log_ratio(x, scale) - level / self.p
        t = self.p * distance
        is_small = jnp.abs(t) < float(jnp.finfo(x.dtype).eps) ** (1 / 7)
        small, divisor = jnp.where(is_small, t, 0.0), jnp.where(is_small & (x != 0), 1.0, self.p)
        series = sum(small**k * ((k + 1) / math.factorial(k + 2)) for k in range(6))
        direct = jnp.where(x == 0, 1.0, t * jnp.exp(t) - jnp.expm1(t)) / divisor / divisor
        return jnp.where(is_small & (x != 0), distance**2 * series, direct)


Powers: TypeAlias = WholePowers | AnyPowers
