"""Where a quantile lies among sorted elements. The two around it are its *neighbours*."""

from fractions import Fraction
from typing import Any, Literal, NamedTuple, TypeAlias

import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import DTypeLike

from jaxops._kernels.core.indexing import multiply_divide
from jaxops._plan.sizes import MAX_SIZE

Interpolation: TypeAlias = Literal[
    "linear", "lower", "higher", "nearest", "midpoint", "inverted_cdf"
]


class Ranks(NamedTuple):
    """The ranks of the two neighbours, and their shares of the result.

    If the quantile falls on one element, both ranks are that of this element.
    """

    lower: Array
    upper: Array
    lower_share: Array
    upper_share: Array


class Quantile(NamedTuple):
    q: float
    interpolation: Interpolation
    most: int  # elements in a group

    @property
    def fraction(self) -> Fraction:
        """The one that `q` stands for, such as 7 / 100 for 0.07."""
        return Fraction(self.q).limit_denominator(MAX_SIZE)

    @property
    def blends(self) -> bool:
        """Whether it may lie between two elements."""
        return self.interpolation in ("linear", "midpoint")

    @property
    def has_halves(self) -> bool:
        """Whether two neighbours always have equal shares, which are exact."""
        return self.interpolation != "linear" or self.q == 0.5

    def of_full_group(self) -> tuple[int, int]:
        lower, upper, *_ = self.ranks(np.int32(self.most))
        return int(lower), int(upper)

    def may_blend(self, *, is_full: bool) -> bool:
        """`blends`, given whether every group has the most elements."""
        lower, upper = self.of_full_group()
        return self.blends and (lower < upper or not is_full)

    def ranks(self, count: Any, dtype: DTypeLike = np.float32) -> Ranks:
        """In integers, since floats would round `q * (count - 1)` across a whole number."""
        xp: Any = jnp if isinstance(count, Array) else np
        numerator, denominator = self.fraction.as_integer_ratio()
        steps = count if self.interpolation == "inverted_cdf" else xp.maximum(count - 1, 0)
        lower, rest = multiply_divide(steps, numerator, denominator, self.most)
        # The fraction may differ from `q` by a tiny amount. That cannot move a position past a
        # whole number, but a position that the fraction puts exactly on one then lies just beside
        # it.
        missed = 0.0 if float(self.fraction) == self.q else float(Fraction(self.q) - self.fraction)
        is_between = steps > 0 if missed else rest > 0
        if missed < 0:
            borrows = (is_between & (rest == 0)).astype(np.int32)
            lower, rest = lower - borrows, rest + borrows * denominator
        upper, room = lower + is_between.astype(np.int32), denominator - rest
        if self.has_halves:
            half = xp.full_like(lower, 0.5, dtype)
            shares = half, half
        else:
            drift = steps.astype(dtype) * missed
            shares = (
                room.astype(dtype) / denominator - drift,
                rest.astype(dtype) / denominator + drift,
            )
        if self.blends:
            return Ranks(lower, upper, *shares)
        rounds_up = (rest > room) | ((rest == room) & (lower % 2 == 1))  # a half goes to even
        rank = {
            "lower": lower,
            "higher": upper,
            "nearest": xp.where(rounds_up, upper, lower),
            "inverted_cdf": xp.maximum(upper - 1, 0),
        }[self.interpolation]
        return Ranks(rank, rank, *shares)
