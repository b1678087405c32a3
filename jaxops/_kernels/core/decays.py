"""The factors by which a running statistic forgets, and their products."""

from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from jaxops._kernels.core.arithmetic import displacement

# Within this distance of 1, a factor is known better by its loss than by itself.
NEAR_ONE = 0.25


class Decay(NamedTuple):
    """A factor, and its *loss*, which is `1 - abs(factor)`.

    A float32 factor near 1 has few digits of its loss, and a product of a million such factors
    would be some percent off. The loss keeps them all. Derivatives go through the factor alone.
    """

    factor: Any
    loss: Any = None  # `None` if the factor is exact

    def with_loss(self) -> "Decay":
        return (
            self if self.loss is not None else Decay(self[0], 1 - abs(lax.stop_gradient(self[0])))
        )

    def then(self, other: "Decay") -> "Decay":
        """The product of two decays that have their losses."""
        product = self.factor * other.factor
        if not jnp.issubdtype(product.dtype, jnp.inexact):  # integers are exact, and need no loss
            return Decay(product, self.loss + other.loss)
        tiny = jnp.finfo(product.dtype).tiny
        # The select keeps the compiler from fusing the product into the sum. It would do that in
        # only some of the loops that need this factor, and they must agree on it to the last bit.
        later = other.loss * (1 - self.loss)
        loss = self.loss + jnp.where(jnp.isnan(later), 0, later)
        fixed = lax.stop_gradient(product)
        sign = jnp.sign(lax.stop_gradient(self.factor)) * jnp.sign(lax.stop_gradient(other.factor))
        # A product that underflows must not become 0, which would turn an infinite sum into NaN.
        size = jnp.where(abs(loss) < NEAR_ONE, 1 - loss, jnp.maximum(abs(fixed), tiny))
        return Decay(sign * size.astype(sign.dtype) + displacement(product), loss)

    def logarithm(self) -> Array:
        """That of a decay that has its loss, and is not negative."""
        is_near = (abs(self.loss) < NEAR_ONE) & (self.factor == self.factor)
        return jnp.where(is_near, jnp.log1p(-self.loss), jnp.log(self.factor))

    def repeated(self, times: Array) -> "Decay":
        """The product of this decay, which is not negative, with itself once or more."""
        times, fixed = times.astype(self.factor.dtype), lax.stop_gradient(self.factor)
        rate = Decay(jnp.where(fixed == 0, 1, fixed), self.loss).logarithm()
        size = jnp.maximum(jnp.exp(times * rate), jnp.finfo(fixed.dtype).tiny)
        is_plain = (times == 1) | (fixed == 0)
        # This is 1, with the derivatives of the power divided by the power.
        growth = (jnp.where(is_plain, 1, self.factor) / jnp.where(is_plain, 1, fixed)) ** times
        factor = jnp.where(is_plain, self.factor, size + size * displacement(growth))
        return Decay(factor, jnp.where(is_plain, self.loss, -jnp.expm1(times * rate)))

    def where(self, condition: Array) -> "Decay":
        """This decay where `condition` holds, and none elsewhere."""
        return Decay(jnp.where(condition, self.factor, 1), jnp.where(condition, self.loss, 0))
