"""Where a quantile lies among sorted elements. The two around it are its *neighbours*."""

from collections.abc import Sequence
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


class Level(NamedTuple):
    """A value of `q`, as the fraction that it stands for, such as 7 / 100 for 0.07."""

    numerator: Any
    denominator: Any
    missed: Any  # by how much `q` exceeds the fraction, if that does not round to it

    @classmethod
    def of(cls, q: float) -> "Level":
        fraction = Fraction(q).limit_denominator(MAX_SIZE)
        missed = 0.0 if float(fraction) == q else float(Fraction(q) - fraction)
        return cls(*fraction.as_integer_ratio(), missed)

    @classmethod
    def of_each(cls, qs: Sequence[float]) -> "Level":
        """The same with a vector in each field."""
        numerators, denominators, missed = zip(*map(cls.of, qs), strict=True)
        # The sign decides between two ranks, so it must survive in float32.
        visible = np.sign(missed) * np.maximum(np.abs(missed), np.finfo(np.float32).tiny)
        return cls(np.array(numerators, np.int32), np.array(denominators, np.int32), visible)


class Quantile(NamedTuple):
    """A routine holds one with `None` for a level that is traced, and fills that in with `at`."""

    level: Any
    interpolation: Interpolation
    most: int  # elements in a group

    def at(self, level: Level | None) -> "Quantile":
        return self if level is None else self._replace(level=level)

    @property
    def is_known(self) -> bool:
        return self.level is not None and isinstance(self.level.numerator, int)

    @property
    def blends(self) -> bool:
        """Whether it may lie between two elements."""
        return self.interpolation in ("linear", "midpoint")

    @property
    def has_halves(self) -> bool:
        """Whether two neighbours always have equal shares, which are exact."""
        return self.interpolation != "linear" or (self.is_known and self.level == (1, 2, 0))

    def of_full_group(self) -> tuple[int, int]:
        lower, upper, *_ = self.ranks(np.int32(self.most))
        return int(lower), int(upper)

    def may_blend(self, *, is_full: bool) -> bool:
        """`blends`, given whether every group has the most elements."""
        if not (is_full and self.is_known):
            return self.blends
        lower, upper = self.of_full_group()
        return self.blends and lower < upper

    def ranks(self, count: Any, dtype: DTypeLike = np.float32) -> Ranks:
        """In integers, since floats would round `q * (count - 1)` across a whole number."""
        xp: Any = jnp if isinstance(count, Array) else np
        numerator, denominator, missed = self.level
        steps = count if self.interpolation == "inverted_cdf" else xp.maximum(count - 1, 0)
        lower, rest = multiply_divide(steps, numerator, denominator, self.most)
        is_between = rest > 0
        if not self.is_known or missed:
            # The tiny amount that the fraction misses cannot move a position past a whole number.
            # But a position that the fraction puts exactly on one then lies just beside it.
            is_between |= (steps > 0) & (missed != 0)
            borrows = (is_between & (rest == 0) & (missed < 0)).astype(np.int32)
            lower, rest = lower - borrows, rest + borrows * denominator
        upper, room = lower + is_between.astype(np.int32), denominator - rest
        if self.has_halves:
            half = xp.full_like(lower, 0.5, dtype)
            shares = half, half
        else:
            whole = xp.asarray(denominator, dtype)
            drift = steps.astype(dtype) * xp.asarray(missed, dtype)
            shares = room.astype(dtype) / whole - drift, rest.astype(dtype) / whole + drift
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
