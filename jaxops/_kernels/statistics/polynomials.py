"""Sums of polynomials in an element, which is what the groups that hold it ask of its gradient.

Each group writes its polynomial about its own anchor and in units of its own spread, which make
its *frame*. A sum takes the frame of the tightest group. The element belongs to that group, so it
is near the anchor, and the terms do not cancel however large the mean is.
"""

import functools
import itertools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxops._kernels.core.dtypes import difference
from jaxops._kernels.core.monoids import Monoid, Parts, added


def monomials(series: int, degree: int) -> list[tuple[int, ...]]:
    """The series that multiply into each term, in the order of a polynomial's coefficients."""
    each = (itertools.combinations_with_replacement(range(series), n) for n in range(degree + 1))
    return list(itertools.chain(*each))


def _widest(dtype: np.dtype) -> np.ndarray:
    """The largest unit. Its reciprocal is still a normal number."""
    return np.array(2.0 ** (jnp.finfo(dtype).maxexp - 4), dtype)


def away(x: Array, anchor: Array, unit: Array) -> Array:
    """`(x - anchor) / unit`, also where the difference alone would overflow or be subnormal."""
    if not jnp.issubdtype(x.dtype, jnp.floating):
        return difference(x, anchor, unit.dtype) / unit
    third = 2.0 ** (jnp.finfo(unit.dtype).maxexp // 3)
    large, small = (np.array(zoom, unit.dtype) for zoom in (0.25, third))
    zoom = jnp.where(unit > 1, large, jnp.where(unit < third**-2, small, 1))
    return (x * zoom - anchor * zoom) / (unit * zoom)


class Frame(NamedTuple):
    """An anchor and a unit for each series. Both are constants to derivatives."""

    anchors: Sequence[Array]
    units: Sequence[Array]

    @classmethod
    def of(cls, anchors: Sequence[Array], spreads: Sequence[Array]) -> "Frame":
        units = [jnp.where(s == 0, 1, jnp.minimum(s, _widest(s.dtype))) for s in spreads]
        return lax.stop_gradient(cls(anchors, units))

    def place(self, xs: Sequence[Array]) -> list[Array]:
        return list(map(away, xs, self.anchors, self.units))


class Pull(NamedTuple):
    per: Any  # the weight by which the polynomials are still to be divided, or 1
    frame: Frame
    polynomials: Sequence[Sequence[Array]]
    square: Any = None  # a constant that ages by the square of a decay

    def value(self, number: int, at: Sequence[Array]) -> Array:
        """That of one polynomial, at a place in the frame."""
        terms = zip(self.polynomials[number], monomials(len(at), 2), strict=False)
        return added(functools.reduce(jnp.multiply, [at[s] for s in of], c) for c, of in terms)


@dataclass(frozen=True)
class Polynomials(Monoid):
    series: int
    degrees: tuple[int, ...]  # of each polynomial, which is 1 or 2
    has_per: bool
    has_square: bool

    def packed(self, pull: Pull) -> Parts:
        more = [pull.per] * self.has_per + [pull.square] * self.has_square
        return *pull.frame.units, *pull.frame.anchors, *itertools.chain(*pull.polynomials), *more

    def unpacked(self, parts: Parts) -> Pull:
        rest = iter(parts)

        def some(count: int) -> list[Array]:
            return list(itertools.islice(rest, count))

        units, anchors = some(self.series), some(self.series)
        polynomials = [some(len(monomials(self.series, degree))) for degree in self.degrees]
        return Pull(next(rest) if self.has_per else 1, Frame(anchors, units), polynomials, *rest)

    def blank(self, parts: Parts) -> tuple[Any, ...]:
        zeros, widest = self.unpacked(super().blank(parts)), _widest(parts[0].dtype)
        frame = zeros.frame._replace(units=[widest] * self.series)  # type: ignore[list-item]
        return self.packed(zeros._replace(per=widest, frame=frame))

    def merge(self, groups: Sequence[Parts]) -> Parts:
        pulls = [self.unpacked(group) for group in groups]
        anchors, units = map(list, pulls[0].frame)
        for pull, s in itertools.product(pulls[1:], range(self.series)):
            anchors[s] = jnp.where(
                pull.frame.units[s] < units[s], pull.frame.anchors[s], anchors[s]
            )
            units[s] = jnp.minimum(pull.frame.units[s], units[s])
        frame = Frame(anchors, units)
        per = functools.reduce(lax.min, [pull.per for pull in pulls]) if self.has_per else 1
        moved = [self._moved(pull, frame, per) for pull in pulls]
        polynomials = [
            list(map(added, zip(*same, strict=True)))
            for same in zip(*(pull.polynomials for pull in moved), strict=True)
        ]
        square = added(pull.square for pull in moved) if self.has_square else None
        return self.packed(Pull(per, frame, polynomials, square))

    def _moved(self, pull: Pull, frame: Frame, per: Any) -> Pull:
        """The same polynomials in another frame. A place in the old is `ratio * place + shift`."""
        ratios, shifts = (
            list(map(jnp.divide, frame.units, pull.frame.units)),
            pull.frame.place(frame.anchors),
        )
        lighter = per / pull.per

        def substituted(coefficients: Sequence[Array]) -> list[Array]:
            terms: dict[tuple[int, ...], list[Array]] = {}
            for c, of in zip(coefficients, monomials(self.series, 2), strict=False):
                for keeps in itertools.product((False, True), repeat=len(of)):
                    factors = [
                        (ratios if keep else shifts)[s] for s, keep in zip(of, keeps, strict=True)
                    ]
                    left = tuple(itertools.compress(of, keeps))
                    terms.setdefault(left, []).append(
                        functools.reduce(jnp.multiply, factors, c * lighter)
                    )
            return [added(terms[of]) for of in monomials(self.series, 2)[: len(coefficients)]]

        square = pull.square * lighter if self.has_square else None
        return Pull(per, frame, list(map(substituted, pull.polynomials)), square)

    def aged(self, parts: Parts, factor: Array) -> Parts:
        """An element that a group has nearly forgotten may lie far from it, so the frame widens."""
        pull, widening = self.unpacked(parts), jnp.ones_like(factor)
        for power in (1, 2, 4, 8, 16, 32):  # about 1 / sqrt(factor), but exact to multiply by
            widening = jnp.where(factor < 4.0**-power, np.array(2.0**power, factor.dtype), widening)
        units = [jnp.minimum(unit * widening, _widest(unit.dtype)) for unit in pull.frame.units]
        ratios = list(map(jnp.divide, units, pull.frame.units))
        polynomials = [
            [
                c * functools.reduce(jnp.multiply, [ratios[s] for s in of], factor)
                for c, of in zip(coefficients, monomials(self.series, 2), strict=False)
            ]
            for coefficients in pull.polynomials
        ]
        square = pull.square * factor * factor if self.has_square else None
        return self.packed(Pull(pull.per, pull.frame._replace(units=units), polynomials, square))
