"""What each op makes of one group of elements, in plain NumPy. Nothing here uses jaxops.

A formula takes the elements as the rows of `v`, with a column for each independent group, and
`keep`, which says which of them take part. Its further arguments are the reduction's options.
"""

import math
from fractions import Fraction
from typing import NamedTuple

import numpy as np


class Output(NamedTuple):
    value: np.ndarray
    partials: np.ndarray  # the derivative by each element
    sizes: np.ndarray | None = None  # of the terms in each partial, where those cancel
    winner: np.ndarray | None = None  # its row, or -1
    defined: np.ndarray | bool = True  # or else the group counts as empty
    terms: np.ndarray | float = 0.0  # the size of what was summed into the value, if that cancels


BY_NAME = {}


def reduction(name, empty=0.0):
    """This alone puts a reduction through every test, over every kind of group."""

    def register(formula):
        BY_NAME[name], formula.empty = formula, empty
        return formula

    return register


def _rows(v):
    return np.arange(len(v))[:, None]


@reduction("max", -np.inf)
def maximum(v, keep):
    filled = np.vstack([np.where(keep, v, -np.inf), np.full((1, v.shape[1]), -np.inf)])
    held = filled.max(0)
    wins = np.vstack([keep & ((v == held) | np.isnan(v)), np.ones((1, v.shape[1]), bool)])
    best = np.where(keep.any(0), wins.argmax(0), -1)
    return Output(held, _rows(v) == best, winner=best)


@reduction("min", np.inf)
def minimum(v, keep):
    mirrored = maximum(-v, keep)
    return mirrored._replace(value=-mirrored.value)


@reduction("sum")
def total(v, keep, weights=1.0):
    return Output((weights * v).sum(0, where=keep), weights * np.ones_like(v))


@reduction("mean")
def mean(v, keep, weights=1.0, counted_padding=0):
    weights = np.where(keep, weights, 0)
    divisor = weights.sum(0) + counted_padding
    shares = np.where(divisor == 0, 0, weights / divisor)
    return Output((shares * v).sum(0, where=keep), shares, defined=divisor != 0)


@reduction("prod", 1.0)
def product(v, keep):
    v = np.where(keep, v, 1)
    others = [np.delete(v, row, 0).prod(0) for row in range(len(v))]
    return Output(v.prod(0), np.reshape(others, v.shape))


@reduction("lp")
def norm(v, keep, p=2):
    v, p = np.where(keep, v, 0), float(p)
    largest = maximum(abs(v), np.ones_like(keep))
    scale = np.maximum(largest.value, 0)
    if p == math.inf:
        return Output(scale, np.sign(v) * largest.partials)
    scale = np.where((scale > 0) & (scale < math.inf), scale, 1)
    y = scale * ((abs(v) / scale) ** p).sum(0) ** (1 / p)
    return Output(y, np.where(v == 0, 0, np.sign(v) * (abs(v) / y) ** (p - 1)))


@reduction("gem")
def power_mean(v, keep, p=3, eps=1e-6):
    y, partials, *_ = norm(np.maximum(v, eps), keep, p)
    factor = np.maximum(keep.sum(0), 1) ** (-1 / float(p))
    return Output(y * factor, np.where(v < eps, 0, partials * factor))


def _deviations(v, keep, weights):
    first = v[weights.argmax(0), np.arange(v.shape[1])] if len(v) else 0
    return np.where(keep, v - first - mean(v - first, keep, weights).value, 0)


@reduction("cov")
def covariance(v, keep, other, weights=1.0, ddof=0):
    """The partials are those by `v` alone."""
    weights = np.where(keep, weights, 0)
    a, b, room = (
        _deviations(v, keep, weights),
        _deviations(other, keep, weights),
        weights.sum(0) - ddof,
    )
    y, partials = (weights * a * b).sum(0) / room, weights * b / room
    terms = np.sqrt((weights * a**2).sum(0) / room) * np.sqrt((weights * b**2).sum(0) / room)
    sizes = np.ones_like(v) * abs(partials).max(0, initial=0)
    return Output(y, partials, sizes, defined=room > 0, terms=terms)


@reduction("var")
def variance(v, keep, weights=1.0, ddof=0):
    half = covariance(v, keep, v, weights, ddof)
    return Output(half.value, 2 * half.partials, 2 * half.sizes, defined=half.defined)


@reduction("std")
def deviation(v, keep, weights=1.0, ddof=0):
    y, partials, sizes, _, defined, _ = variance(v, keep, weights, ddof)
    slope = np.where(y == 0, 0, 0.5 / np.sqrt(y))
    return Output(np.sqrt(y), partials * slope, sizes * slope, defined=defined)


@reduction("corr", np.nan)
def correlation(v, keep, other, weights=1.0):
    both = covariance(v, keep, other, weights)
    a, b = deviation(v, keep, weights), deviation(other, keep, weights)
    y = both.value / a.value / b.value
    partials = (both.partials / b.value - y * a.partials) / a.value
    sizes = (both.sizes / b.value + a.sizes) / a.value
    is_flat = np.minimum(a.value, b.value) == 0
    return Output(y, partials, sizes, defined=both.defined & ~is_flat, terms=1.0)


@reduction("logsumexp", -np.inf)
def logsumexp(v, keep):
    peak, is_peak, *_ = maximum(v, keep)
    terms = np.where(keep & np.isfinite(peak), np.exp(v - peak), 0)
    rest = terms.sum(0, where=~is_peak)
    return Output(peak + np.log1p(rest), terms / (1 + rest))


def _picked(v, rows):
    """The element in one row of each column, or -1 for none."""
    values = np.take_along_axis(np.vstack([v, np.zeros((1, v.shape[1]))]), rows[None], 0)[0]
    return Output(values, _rows(v) == rows, winner=rows)


@reduction("first")
def first(v, keep):
    return _picked(v, minimum(_rows(v) + np.zeros(v.shape), keep).winner)


@reduction("last")
def last(v, keep):
    return _picked(v, maximum(_rows(v) + np.zeros(v.shape), keep).winner)


@reduction("mode")
def mode(v, keep):
    counts = np.where(np.isnan(v), np.inf, ((v[:, None] == v) & keep).sum(1))
    return minimum(v, keep & (counts == counts.max(0, where=keep, initial=0)))


def _shares(q, method, weights):
    """By rank, for sorted elements of these weights."""
    q = Fraction(1, 3) if q == 1 / 3 else Fraction(repr(float(q)))  # as it was typed
    if method == "inverted_cdf":
        so_far = np.cumsum(list(map(Fraction, weights)))
        return {int(np.argmax((so_far >= q * so_far[-1]) & (so_far > 0))): 1}
    rank = q * (len(weights) - 1)
    lower, upper = math.floor(rank), math.ceil(rank)
    if method in ("linear", "midpoint") and lower < upper:
        share = rank - lower if method == "linear" else 0.5
        return {lower: float(1 - share), upper: float(share)}
    return {{"higher": upper, "nearest": round(rank)}.get(method, lower): 1}


@reduction("quantile")
def quantile(v, keep, q, method="linear", weights=1.0):
    y, partials = np.zeros(v.shape[1]), np.zeros(v.shape)
    weights = np.where(keep, weights, 0)
    for column in np.flatnonzero(keep.any(0)):
        rows = np.flatnonzero(keep[:, column])
        ranked = rows[np.argsort(v[rows, column], kind="stable")]
        shares = _shares(q, method.lower(), weights[ranked, column])
        shares = {ranked[rank]: share for rank, share in shares.items()}
        if len(nans := rows[np.isnan(v[rows, column])]):
            shares = {nans[0]: 1}
        for row, part in shares.items():
            y[column] += part * v[row, column]
            partials[row, column] = part
    return Output(y, partials, defined=weights.sum(0) != 0)


@reduction("median")
def median(v, keep, method="linear", weights=1.0):
    return quantile(v, keep, 0.5, method, weights)


# These add terms of either sign, so their error is bounded by the size of the terms.
CANCELLING = (total, mean, logsumexp, quantile, median)
# These give one of the elements, in its own dtype.
PICKING = (maximum, minimum, first, last, mode)
# These take a second series, which the tests call `other`.
PAIRED = (covariance, correlation)
MOMENTS = (variance, deviation, *PAIRED)
# These take tap weights, and a decay.
WEIGHING = (total, mean, *MOMENTS)
# These have no running form.
SORTING = (quantile, median, mode)
