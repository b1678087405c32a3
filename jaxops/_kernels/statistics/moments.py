"""Variances, standard deviations, covariances and correlations.

All four come from the second moments of one or two *series*, which are the arrays of `x`.

Elements are measured from an *anchor*, a value that lies among those of their own group.
Differences of nearby floats are exact, so a large mean costs nothing, and a constant group gives
exactly 0. The differences are in units of a *scale*, a power of two that is 1 for ordinary data,
so that their squares fit whenever the result does.
"""

import dataclasses
import functools
import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxops._kernels.core.arithmetic import displacement, off_zero
from jaxops._kernels.core.dtypes import difference, wide_dtype, widened
from jaxops._kernels.core.monoids import Monoid, Op, Parts, added
from jaxops._kernels.statistics.base import Elements, Passes, Statistic, finite
from jaxops._kernels.statistics.polynomials import Frame, Polynomials, Pull, away, monomials

# From each of these powers of two on, a magnitude has the power beside it as its scale. They are
# for float32, and float64 has 8 times the exponents. Wherever a variance fits, so does the square
# of the scale, by which JAX's own derivative multiplies.
SCALES = ((-math.inf, -104), (-60, -40), (-20, 0), (48, 40), (88, 70))
# The terms of a sum are shrunk by this, or up to 2 ** 31 of them might overflow it.
SHRINK = 2.0**-31
# A part that has this share of the heaviest one's weight may supply the anchor.
HEAVY = 0.25


class Moments(NamedTuple):
    """What is known of a group. The mean of a series is `anchor + offset * scale`."""

    weight: Array  # without weights, the count
    scales: Sequence[Any]
    anchors: Sequence[Array]
    offsets: Sequence[Array]
    products: Sequence[Array]  # the mean products of deviations, in units of the scales
    # With decay and ddof: 1 - V / W ** 2, for the sums W of w d and V of w d ** 2. It is carried as
    # such because W ** 2 and V are nearly equal after a gap, where their difference is the divisor.
    evenness: Any = None


@dataclass(frozen=True)
class MomentsMonoid(Monoid):
    series: int
    is_scaled: bool
    has_weights: bool  # given ones, which have derivatives even where they are 0
    decays: bool
    has_evenness: bool

    @property
    def is_weighted(self) -> bool:
        """If not, the weights are counts, which are never differentiated."""
        return self.has_weights or self.decays

    @property
    def pairs(self) -> list[tuple[int, ...]]:
        """Which two series each product is of."""
        return list(itertools.combinations_with_replacement(range(self.series), 2))

    def packed(self, m: Moments) -> Parts:
        scales, evenness = m.scales if self.is_scaled else (), [m.evenness] * self.has_evenness
        return m.weight, *scales, *m.anchors, *m.offsets, *m.products, *evenness

    def unpacked(self, parts: Parts) -> Moments:
        rest = iter(parts)

        def some(count: int) -> list[Array]:
            return list(itertools.islice(rest, count))

        weight, scales = next(rest), some(self.series) if self.is_scaled else [1] * self.series
        return Moments(
            weight, scales, some(self.series), some(self.series), some(len(self.pairs)), *rest
        )

    def merge(self, groups: Sequence[Parts]) -> Parts:
        parts = [self.unpacked(group) for group in groups]
        weight = added(part.weight for part in parts)
        shares, carried = self._shares(parts, weight)
        heaviest = functools.reduce(lax.max, [part.weight for part in parts])
        is_heavy = [part.weight >= HEAVY * heaviest for part in parts]
        scales, anchors, offsets, ratios, raw, gaps = [], [], [], [], [], []
        for s in range(self.series):
            scale = self._scale(parts, shares, s)
            anchor = _smallest([part.anchors[s] for part in parts], is_heavy)
            ratio = [part.scales[s] * (1 / scale) for part in parts]
            own = [part.offsets[s] * r for part, r in zip(parts, ratio, strict=True)]
            apart = [self._apart(part, s, anchor, scale) for part in parts]
            terms = zip(shares, apart, carried, own, strict=True)
            if not self.has_weights:
                means = list(map(jnp.add, apart, own))
                offset = added(map(jnp.multiply, shares, means))
                gaps.append([mean - offset for mean in means])
            else:
                offset = added(share * a + c * o for share, a, c, o in terms)
                centre = jnp.where(weight == 0, 0, offset)
                raw.append(
                    [jnp.where(p.weight == 0, o, 0) for p, o in zip(parts, own, strict=True)]
                )
                gaps.append(
                    [a + (o - r) - centre for a, o, r in zip(apart, own, raw[s], strict=True)]
                )
            scales.append(scale)
            anchors.append(anchor)
            offsets.append(offset)
            ratios.append(ratio)

        def product(number: int, k: int) -> Array:
            s, t = self.pairs[number]
            inside = carried[k] * ratios[s][k] * parts[k].products[number] * ratios[t][k]
            if self.has_weights:
                inside += carried[k] * (raw[s][k] * gaps[t][k] + raw[t][k] * gaps[s][k])
            return inside + shares[k] * gaps[s][k] * gaps[t][k]

        products = [added(product(n, k) for k in range(len(parts))) for n in range(len(self.pairs))]
        evenness = _evenness(parts, shares, carried) if self.has_evenness else None
        return self.packed(Moments(weight, scales, anchors, offsets, products, evenness))

    def merge_elements(self, elements: Sequence[Parts]) -> Parts:
        """Single elements have no offsets and no products, which spares half the arithmetic.

        Among so few, even a spike is near enough to the mean to be the anchor.
        """
        if self.is_weighted:
            return self.merge(elements)
        parts = [self.unpacked(element) for element in elements]
        weight = added(part.weight for part in parts)
        shares, _ = self._shares(parts, weight)
        scales, anchors, offsets, gaps = [], [], [], []
        for xs in zip(*(part.anchors for part in parts), strict=True):
            anchor = xs[0]
            for x, part in zip(xs[1:], parts[1:], strict=True):
                anchor = jnp.where(part.weight > 0, x, anchor)
            scale: Any = jnp.ones_like(weight) if self.is_scaled else 1
            if self.is_scaled and jnp.issubdtype(anchor.dtype, jnp.floating):
                scale = _scale_of(added(map(abs, xs)) / len(xs))
            distances = [_distance(x, anchor, scale, weight.dtype) for x in xs]
            offsets.append(added(map(jnp.multiply, shares, distances)))
            gaps.append([distance - offsets[-1] for distance in distances])
            scales.append(scale)
            anchors.append(anchor)
        products = [
            added(share * a * b for share, a, b in zip(shares, gaps[s], gaps[t], strict=True))
            for s, t in self.pairs
        ]
        return self.packed(Moments(weight, scales, anchors, offsets, products))

    def _shares(self, parts: list[Moments], weight: Array) -> tuple[list[Array], list[Array]]:
        """Each part's share of the weight, and the factor that carries its own moments over.

        Those are the same unless the part weighs 0. It then has no mean, but its weights still have
        derivatives. So its offset and its products are plain weighted sums about its anchor, which
        are 0 with the right derivatives, and are carried over by 1 / weight.
        """
        if not self.is_weighted:
            unit = 1 / jnp.maximum(weight, 1)
            return ([part.weight * unit for part in parts],) * 2
        # In two steps, because the derivative of one quotient would square a tiny weight.
        fixed = jnp.where(weight == 0, 1, 1 / jnp.where(weight == 0, 1, lax.stop_gradient(weight)))
        unit = 1 / jnp.where(weight == 0, 1, weight * fixed)
        shares = [part.weight * fixed * unit for part in parts]
        if not self.has_weights:
            return shares, shares
        pairs = zip(parts, shares, strict=True)
        return shares, [jnp.where(part.weight == 0, fixed * unit, share) for part, share in pairs]

    def _scale(self, parts: list[Moments], shares: list[Array], s: int) -> Any:
        if not self.is_scaled:
            return 1
        if not self.decays or not jnp.issubdtype(parts[0].anchors[s].dtype, jnp.floating):
            # A blank part is all zeros, its scale too, so that `workarounds.CONFUSES_FILLS` is
            # harmless even in a program that has no barriers.
            largest = functools.reduce(lax.max, [part.scales[s] for part in parts])
            return jnp.maximum(largest, _least_scale(largest.dtype))

        # A huge value must give up the scale as it is forgotten, or all that follows would vanish.
        def size(part: Moments, share: Array) -> Array:
            spread = part.scales[s] * jnp.sqrt(part.products[self.pairs.index((s, s))])
            return jnp.maximum(abs(part.anchors[s]), spread) * jnp.sqrt(share)

        return _scale_of(added(map(size, *lax.stop_gradient((parts, shares)))))

    def _apart(self, part: Moments, s: int, anchor: Array, scale: Any) -> Array:
        distance = _distance(part.anchors[s], anchor, scale, part.weight.dtype)
        return _harmless(distance, part.anchors[s], part.weight) if self.is_weighted else distance

    def aged(self, parts: Parts, factor: Array) -> Parts:
        m = self.unpacked(parts)
        # A product of decays stops at the least float. The square of a spike would outlast that.
        factor = jnp.where(factor == jnp.finfo(factor.dtype).tiny, 0, factor)
        raw = jnp.where(m.weight == 0, factor, 1)  # only the plain sums of `_shares` shrink
        weight = m.weight * factor
        # Moments whose weight has run out must not be mistaken for such sums.
        raw = jnp.where((weight == 0) & (m.weight != 0), 0, raw)
        offsets, products = ([a * raw for a in some] for some in (m.offsets, m.products))
        evenness = m.evenness * raw * raw if self.has_evenness else None
        return self.packed(Moments(weight, m.scales, m.anchors, offsets, products, evenness))


def _evenness(parts: list[Moments], shares: list[Array], carried: list[Array]) -> Array:
    within = added(c * part.evenness * c for c, part in zip(carried, parts, strict=True))
    before = itertools.accumulate(shares[:-1])
    return added([within, *(2 * a * b for a, b in zip(before, shares[1:], strict=True))])


def _smallest(anchors: list[Array], is_heavy: list[Array]) -> Array:
    """The anchor of least magnitude among the heavy parts. A spike would round the mean away.

    The choice reads only elements and sums, never a product. XLA may compute each part of a merge
    in a loop of its own, and may round a product differently in each.
    """

    def size(anchor: Array) -> Array:
        return abs(anchor if anchor.dtype.kind == "f" else anchor.astype(np.float32))

    best, least = anchors[0], jnp.where(is_heavy[0], size(anchors[0]), math.inf)
    for anchor, may_win in zip(anchors[1:], is_heavy[1:], strict=True):
        wins = may_win & (size(anchor) < least)
        best, least = jnp.where(wins, anchor, best), jnp.where(wins, size(anchor), least)
    return best


def _least_scale(dtype: np.dtype) -> np.ndarray:
    return np.array(2.0 ** (SCALES[0][1] * (jnp.finfo(dtype).maxexp // 128)), dtype)


def _scale_of(size: Array) -> Array:
    size, stretch = lax.stop_gradient(size), jnp.finfo(size.dtype).maxexp // 128
    scale: Any = _least_scale(size.dtype)
    for start, power in SCALES[1:]:
        larger = np.array(2.0 ** (power * stretch), size.dtype)
        scale = jnp.where(size >= 2.0 ** (start * stretch), larger, scale)
    return scale


def _distance(x: Array, anchor: Array, scale: Any, dtype: np.dtype) -> Array:
    """`(x - anchor) / scale`. Integers have a scale of 1."""
    if not jnp.issubdtype(x.dtype, jnp.floating):
        return difference(x, anchor, dtype)
    return widened(x) * (1 / scale) - anchor * (1 / scale)


def _harmless(distance: Array, x: Array, weight: Array) -> Array:
    """What weighs 0 does not set the scale, and may be too far for it. Its NaN must still show."""
    far = 2.0 ** (jnp.finfo(distance.dtype).maxexp // 2 - 2)
    is_far = ~(abs(distance) <= far)  # if both of its terms overflow, the distance is NaN
    return jnp.where((weight == 0) & is_far, 0 * x.astype(distance.dtype), distance)


@dataclass(frozen=True)
class SecondMoment(Statistic):
    """`x` is a tuple of one series for a variance or a std, and of two for the others."""

    name: Literal["var", "std", "cov", "corr"]
    result_dtype: np.dtype
    ddof: int = 0
    has_weights: bool = False
    decays: bool = False
    # A total weight that exceeds `ddof` by no more than this fraction counts as equal to it.
    tolerance: float = 0.0
    # Only a std needs scales to stay in range, but they cost little beside two passes.
    is_scaled: bool = True
    weights_move: bool = False

    has_two_passes = True

    @property
    def layout(self) -> MomentsMonoid:
        series, has_evenness = 1 + (self.name in ("cov", "corr")), self.decays and self.ddof > 0
        return MomentsMonoid(series, self.is_scaled, self.has_weights, self.decays, has_evenness)

    @property
    def floats(self) -> np.dtype:
        return wide_dtype(self.result_dtype)

    def monoid(self, elements: Elements) -> Monoid:
        return self.layout

    def lift(self, elements: Elements) -> Parts:
        zero = lax.full_like(elements.first, 0, self.floats, (1,) * elements.first.ndim)
        weight = Op.SUM.masked(
            zero + 1 if elements.weights is None else elements.weights, elements.mask
        )
        anchors = [Op.SUM.masked(widened(x), elements.mask) for x in elements.x]

        def scale(x: Array) -> Array:
            if not jnp.issubdtype(x.dtype, jnp.floating):
                return zero + 1
            return _scale_of(jnp.where(weight == 0, 0, abs(x)) if self.has_weights else abs(x))

        scales = list(map(scale, anchors)) if self.is_scaled else []
        evenness = jnp.where(
            weight == 0, weight * (weight - 1), 1 - off_zero(jnp.reciprocal, weight)
        )
        zeros = [zero] * len(anchors), [zero] * len(self.layout.pairs)
        return self.layout.packed(Moments(weight, scales, anchors, *zeros, evenness))

    def two_passes(self, groups: Passes, elements: Elements) -> Parts:
        """The first finds each mean, which becomes the anchor. The second sums the products."""
        mask, weights, pairs = elements.mask, elements.weights, self.layout.pairs
        if weights is None:
            weight, shares = groups.count(self.floats), None
            whole = jnp.maximum(weight, 1)
        else:
            weight = groups.total(weights)
            fixed = jnp.where(weight == 0, 1, lax.stop_gradient(weight))
            (own,) = groups.look_up(fixed)
            shares = Op.SUM.masked(weights, mask) / jnp.where(own == 0, 1, own)
            whole = jnp.where(weight == 0, 1, weight / fixed)

        def terms(_: Array, mask: Any, share: Any, *series: Any) -> Parts:
            distances = []
            for x, anchor, scale, *rest in series:
                distance = _distance(x, anchor, jnp.where(scale == 0, 1, scale), self.floats)
                distance = distance if share is None else _harmless(distance, x, share)
                distances.append(distance - added(rest) if rest else distance)
            firsts = [(SHRINK if share is None else share) * distance for distance in distances]
            seconds = [firsts[s] * distances[t] for s, t in pairs]
            return tuple(Op.SUM.masked(term, mask) for term in (*firsts, *seconds))

        centres = [self._centre(groups, x, elements, shares, whole) for x in elements.x]
        series = [(x, *groups.look_up(*c)) for x, c in zip(elements.x, centres, strict=True)]
        sums = groups.sums(terms, elements.first, mask, shares, *series)
        means = [total / (whole * SHRINK if shares is None else whole) for total in sums]
        offsets, products = means[: len(series)], []
        for mean, (s, t) in zip(means[len(series) :], pairs, strict=True):
            product = mean - offsets[s] * offsets[t]
            if s != t:  # an infinite element must give NaN, whatever the signs of those two terms
                product += 0 * offsets[s] * offsets[t]
            products.append(jnp.where((s == t) & (product < 0), displacement(product), product))
        offsets = [added([offset, *c[2:]]) for offset, c in zip(offsets, centres, strict=True)]
        anchors, scales = ([centre[n] for centre in centres] for n in (0, 1))
        return self.layout.packed(Moments(weight, scales, anchors, offsets, products))

    def _centre(
        self, groups: Passes, x: Array, elements: Elements, shares: Any, whole: Array
    ) -> Parts:
        """The first pass: an anchor, a scale, and for integers the mean less the anchor.

        It measures from an element, so that the mean of a constant group is exact.
        """
        x, shares, whole = lax.stop_gradient((x, shares, whole))
        sample = widened(groups.sample(x, elements.weights))
        is_float = jnp.issubdtype(x.dtype, jnp.floating)

        def zoom_of(sample: Array) -> Any:
            """The scale is not yet known, so the sample says which end of the range to shun."""
            if not is_float:
                return np.ones((), self.floats)
            is_tiny = (sample != 0) & (_scale_of(abs(sample)) == _least_scale(self.floats))
            return jnp.where(is_tiny, 1 / SHRINK, SHRINK).astype(self.floats)

        def terms(x: Array, mask: Any, share: Any, sample: Array) -> Parts:
            zoom = zoom_of(sample)
            found = [_distance(x, sample, 1 / zoom, self.floats)]
            found += [abs(widened(x)) * zoom] if is_float else []
            return tuple(
                Op.SUM.masked(term if share is None else share * term, mask) for term in found
            )

        zoom = zoom_of(sample)
        shift, *size = (
            total / whole
            for total in groups.sums(terms, x, elements.mask, shares, *groups.look_up(sample))
        )
        if not is_float:
            return sample, jnp.ones_like(shift), shift
        moved = (sample * zoom + finite(shift)) / zoom
        return jnp.where(finite(shift) == 0, sample, moved), _scale_of(size[0] / zoom)

    def summary_dtypes(self, elements: Elements) -> list[np.dtype]:
        each, anchors = [self.floats] * len(elements.x), [wide_dtype(x.dtype) for x in elements.x]
        products = [self.floats] * len(self.layout.pairs)
        dtypes: Any = Moments(self.floats, each, anchors, each, products, self.floats)  # type: ignore[arg-type]
        return list(self.layout.packed(dtypes))  # type: ignore[arg-type]

    def dtype(self, elements: Elements) -> np.dtype:
        return self.result_dtype

    def count(self, summary: Parts) -> Array | None:
        return None if self.layout.is_weighted else summary[0]

    def is_defined(self, summary: Parts) -> Array:
        """Each test is negated, so that NaN passes it and reaches the result."""
        m = self.layout.unpacked(summary)
        if self.layout.has_evenness:
            is_defined = ~(m.weight <= 0) & ~(self._freedom(m) <= 0)
        else:
            is_defined = ~(m.weight <= self.ddof * (1 + self.tolerance))
        if self.name != "corr":
            return is_defined
        spreads = jnp.minimum(m.products[0], m.products[2]) + self._nan_of_a_lone_element(m)
        return is_defined & ~(spreads <= 0)

    def _freedom(self, m: Moments) -> Array:
        """The divisor of the sum of the products, as a fraction of the weight."""
        if self.layout.has_evenness:
            return self.ddof * m.evenness - (self.ddof - 1)
        if not self.ddof:
            return jnp.ones((), self.floats)
        return (m.weight - self.ddof) / jnp.where(m.weight <= self.ddof, 1, m.weight)

    def _formula(self, products: Sequence[Array], freedom: Array) -> Array:
        """The statistic, of series in any units."""
        freedom = jnp.where(freedom <= 0, 1, freedom)
        if self.name == "corr":
            a, b = (jnp.sqrt(jnp.where(v == 0, 1, v)) for v in products[::2])
            return products[1] / a / b
        y = products[self.name == "cov"] / freedom
        return off_zero(jnp.sqrt, y) if self.name == "std" else y

    @property
    def _dimension(self) -> tuple[int, ...]:
        """The series whose units multiply into that of the result."""
        return {"var": (0, 0), "std": (0,), "cov": (0, 1), "corr": ()}[self.name]

    def _nan_of_a_lone_element(self, m: Moments) -> Array:
        """0, or NaN for a NaN or an infinity that was never merged with anything."""
        return added(0 * lax.stop_gradient(anchor).astype(self.floats) for anchor in m.anchors)

    def finish(self, summary: Parts, elements: Elements) -> Array:
        m = self.layout.unpacked(summary)
        y = self._formula(m.products, self._freedom(m)) + self._nan_of_a_lone_element(m)
        if self.name == "corr":  # which rounding may take just past 1
            return jnp.where(abs(y) > 1, jnp.sign(y) + displacement(y), y)
        return _times_units(y, [m.scales[s] for s in self._dimension]) if self.is_scaled else y

    def least_decay(self, dtype: np.dtype) -> float:
        # After a long gap, both sides of these quotients vanish with the weight of the past.
        is_quotient = self.ddof or self.name == "corr"
        return 2.0 ** (-60 * (jnp.finfo(dtype).maxexp // 128)) if is_quotient else 0.0

    def for_gradient_of_weights(self) -> Statistic:
        return dataclasses.replace(self, weights_move=True)

    def pulls(self, elements: Elements) -> Polynomials:
        """The gradient of a series is linear in the element, and that of a weight quadratic."""
        layout = self.layout
        degrees = (1,) * layout.series + (2,) * self.weights_move
        has_square = self.weights_move and layout.has_evenness
        return Polynomials(layout.series, degrees, layout.is_weighted, has_square)

    def pull(self, g: Array, summary: Parts, elements: Elements) -> Parts:
        """It is worked out in units of each series' own deviation, where nothing overflows."""
        layout, m = self.layout, self.layout.unpacked(summary)
        spreads = [
            lax.stop_gradient(m.products[layout.pairs.index((s, s))]) for s in range(layout.series)
        ]
        frame = Frame.of(
            m.anchors, [jnp.sqrt(v) * k for v, k in zip(spreads, m.scales, strict=True)]
        )
        zooms = [scale / unit for scale, unit in zip(m.scales, frame.units, strict=True)]
        means = [
            offset * zoom + away(anchor, fixed, unit)  # the second term is 0, with a derivative
            for offset, zoom, anchor, fixed, unit in zip(
                m.offsets, zooms, m.anchors, *frame, strict=True
            )
        ]
        products = [
            v * zooms[s] * zooms[t] for v, (s, t) in zip(m.products, layout.pairs, strict=True)
        ]
        slopes, by_freedom = jax.vjp(
            self._formula, products, jnp.broadcast_to(self._freedom(m), g.shape)
        )[1](widened(g))
        weight = jnp.where(m.weight == 0, 1, m.weight)
        per = lax.stop_gradient(weight) if layout.is_weighted else 1
        # XLA would join a division by the weight with the one by the unit below, and the product of
        # those two may overflow.
        share = 1 / (weight * (1 / per))
        slopes, by_freedom = jax.tree.map(lambda slope: slope * share, (slopes, by_freedom))

        def of_series(s: int) -> list[Array]:
            others, rates = list(self._dimension), []
            for t in range(layout.series):
                rate = slopes[layout.pairs.index((min(s, t), max(s, t)))] * (1 + (s == t))
                if s in others:
                    left = [u for i, u in enumerate(others) if i != others.index(s)]
                    rates.append(_times_units(rate, [frame.units[u] for u in left]))
                else:
                    rates.append(rate / frame.units[s])
            return [-added(map(jnp.multiply, rates, means)), *rates]

        polynomials, square = list(map(of_series, range(layout.series))), None
        if self.weights_move:
            polynomial, square = self._of_weights(m, weight, means, products, slopes, by_freedom)
            units = [frame.units[s] for s in self._dimension]
            polynomials.append([_times_units(c, units) for c in polynomial])
            square = _times_units(square, units) if layout.has_evenness else None
        return self.pulls(elements).packed(Pull(per, frame, polynomials, square))

    def _of_weights(
        self, m: Moments, weight: Array, means: Any, products: Any, slopes: Any, by_freedom: Array
    ) -> tuple[list[Array], Array]:
        """A weight moves each product towards that of its own element, and changes the divisor."""
        terms = dict.fromkeys(monomials(self.layout.series, 2), jnp.zeros_like(by_freedom))
        for slope, product, (s, t) in zip(slopes, products, self.layout.pairs, strict=True):
            terms[s, t] = slope
            terms[s,] -= slope * means[t]
            terms[t,] -= slope * means[s]
            terms[()] += slope * (means[s] * means[t] - product)
        if self.ddof:  # the freedom is 1 - ddof V / W ** 2, and without decay V is W
            terms[()] += (
                by_freedom * self.ddof * (2 * (1 - m.evenness) if self.decays else 1 / weight)
            )
        return list(terms.values()), -by_freedom * self.ddof / weight

    def gradient(self, pull: Parts, elements: Elements) -> Any:
        found = self.pulls(elements).unpacked(pull)
        at, gradients = found.frame.place([finite(widened(x)) for x in elements.x]), []
        for number in range(self.layout.series):
            dx = found.value(number, at)
            if self.layout.is_weighted:
                weights = 1 if elements.weights is None else finite(elements.weights)
                # What weighs 0 may lie too far from the others for their units.
                dx = weights / found.per * jnp.where(weights == 0, finite(dx), dx)
            gradients.append(dx)
        return tuple(gradients)

    def by_weight(self, pull: Parts, elements: Elements, boost: Any) -> Array:
        found = self.pulls(elements).unpacked(pull)
        value = found.value(-1, found.frame.place([finite(widened(x)) for x in elements.x]))
        return (value if found.square is None else value + found.square * boost) * boost / found.per

    def by_decay(self, pull: Parts, earlier: Parts, factor: Array, elements: Elements) -> Array:
        """It scales the weights of all the earlier elements, so it adds up their gradients."""
        found = self.pulls(elements).unpacked(pull)
        m = self.layout.unpacked(tuple(map(finite, earlier)))
        zooms = [scale / unit for scale, unit in zip(m.scales, found.frame.units, strict=True)]
        at = [
            a + o * z
            for a, o, z in zip(found.frame.place(m.anchors), m.offsets, zooms, strict=True)
        ]
        curvatures, weight = found.polynomials[-1][-len(m.products) :], m.weight * factor
        spreads = zip(curvatures, m.products, self.layout.pairs, strict=True)
        value = found.value(-1, at) + added(
            c * (v * zooms[s] * zooms[t]) for c, v, (s, t) in spreads
        )
        if found.square is not None:
            value += 2 * found.square * (weight * (1 - m.evenness))
        return jnp.where(weight == 0, 0, value * (weight / found.per))


def _times_units(y: Array, units: Sequence[Array]) -> Array:
    """`y` times up to two units, in steps that do not leave the range if the product is in it."""
    if len(units) == 2:
        middle = units[0] if units[0] is units[1] else jnp.sqrt(units[0]) * jnp.sqrt(units[1])
        units = middle, middle
    return functools.reduce(jnp.multiply, units, y)
