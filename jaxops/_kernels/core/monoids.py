"""Monoids: the rules by which what is known of two groups is merged."""

import enum
import functools
import math
from collections.abc import Callable, Iterable, Sequence
from typing import Any, TypeAlias

import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.typing import DTypeLike

Parts: TypeAlias = tuple[Array, ...]
"""What is known of a group of elements, such as its sum, or its maximum and where that is."""
Term: TypeAlias = Callable[..., Parts]
"""An elementwise function that gives the parts of single elements."""


class Monoid:
    """A way to join groups of elements, which gives one result in any order and grouping."""

    def blank(self, parts: Parts) -> tuple[Any, ...]:
        """The parts of a group with no elements, in the dtypes of `parts`."""
        return tuple(np.zeros((), part.dtype) for part in parts)

    def merge(self, groups: Sequence[Parts]) -> Parts:
        raise NotImplementedError

    def aged(self, parts: Parts, factor: Array) -> Parts:
        """The parts of a group whose weights have all been multiplied by a decay's `factor`."""
        raise NotImplementedError

    def merge_elements(self, elements: Sequence[Parts]) -> Parts:
        """`merge`, for a dozen groups or fewer, each of which holds one element or none."""
        return self.merge(elements)

    @property
    def holds_arrays(self) -> bool:
        """Whether `merge` reads an array of its own, which XLA's reducers cannot."""
        return False


class Op(Monoid, enum.Enum):
    """The monoids of one part, which XLA can reduce by itself."""

    MAX = "max"
    MIN = "min"
    SUM = "sum"
    PROD = "prod"

    @property
    def combine(self) -> Callable[[Array, Array], Array]:
        return {"max": lax.max, "min": lax.min, "sum": lax.add, "prod": lax.mul}[self.value]

    def identity(self, dtype: DTypeLike) -> Any:
        """The result over no elements."""
        if self in (Op.SUM, Op.PROD):
            return np.array(self is Op.PROD, dtype)
        if jnp.issubdtype(dtype, jnp.bool_):
            return np.array(self is Op.MIN)
        if jnp.issubdtype(dtype, jnp.integer):
            least, most = jnp.iinfo(dtype).min, jnp.iinfo(dtype).max
            return np.array(least if self is Op.MAX else most, dtype)
        # Some 8-bit floats have no infinity.
        largest = math.inf if np.isinf(np.array(math.inf, dtype)) else float(jnp.finfo(dtype).max)
        return np.array(-largest if self is Op.MAX else largest, dtype)

    def blank(self, parts: Parts) -> tuple[Any, ...]:
        return tuple(self.identity(part.dtype) for part in parts)

    def merge(self, groups: Sequence[Parts]) -> Parts:
        return tuple(functools.reduce(self.combine, part) for part in zip(*groups, strict=True))

    def aged(self, parts: Parts, factor: Array) -> Parts:
        """For a sum. A product of decays that has overflowed still leaves a sum of 0 at 0."""
        assert self is Op.SUM
        return tuple(
            p * jnp.where(jnp.isinf(factor) & (p == 0), 1, factor).astype(p.dtype) for p in parts
        )

    def masked(self, x: Array, mask: Array | None) -> Array:
        """`x` with the elements that take no part made harmless."""
        if mask is not None and x.dtype == bool:  # ONNX Runtime cannot select among bools
            return x | ~mask if self.identity(bool) else x & mask
        return x if mask is None else jnp.where(mask, x, self.identity(x.dtype))

    def beats(self, a: Array, b: Array) -> Array:
        """Whether `a` is strictly the better extreme. NaN beats every number."""
        holds = lax.le(a, b) if self is Op.MAX else lax.ge(a, b)
        return lax.bitwise_and(lax.bitwise_not(holds), lax.eq(b, b))


def select(condition: Array, a: Any, b: Any) -> Array:
    """`jnp.where` for one dtype. That traces a function for each shape, which adds up over taps."""
    shape = lax.broadcast_shapes(condition.shape, a.shape, b.shape)

    def full(x: Any) -> Array:
        return x if x.shape == shape else lax.broadcast_in_dim(x, shape, range(x.ndim))

    return lax.select(full(condition), full(a), full(b))


def added(terms: Iterable[Array]) -> Array:
    return functools.reduce(jnp.add, terms)


def ignores_repeats(monoid: Monoid) -> bool:
    return monoid in (Op.MAX, Op.MIN) or isinstance(monoid, FirstExtreme)


def blanked(monoid: Monoid, parts: Parts, keep: Array | None) -> Parts:
    """`parts` where `keep` holds, and an empty group elsewhere."""
    if keep is None:
        return parts
    pairs = zip(parts, monoid.blank(parts), strict=True)
    return tuple(select(keep, part, blank) for part, blank in pairs)


NOWHERE = np.int32(np.iinfo(np.int32).max)


class FirstExtreme(Monoid):
    """(value, index) of a max or min. Both come from one comparison, so they cannot disagree."""

    def __init__(self, op: Op) -> None:
        self.op = op

    def blank(self, parts: Parts) -> tuple[Any, ...]:
        return self.op.identity(parts[0].dtype), NOWHERE

    def merge(self, groups: Sequence[Parts]) -> Parts:
        (best, first), *others = groups
        for value, index in others:
            wins = self.op.beats(value, best) | ((index < first) & ~self.op.beats(best, value))
            best, first = jnp.where(wins, value, best), jnp.where(wins, index, first)
        return best, first
