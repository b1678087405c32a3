"""What each op makes of one group of elements, in plain NumPy. Nothing here uses jaxops.

A formula takes the elements as the rows of `v`, with a column for each independent group, and
`keep`, which says which of them take part.
"""

import math
from typing import NamedTuple

import numpy as np


class Output(NamedTuple):
    value: np.ndarray
    partials: np.ndarray  # the derivative by each element
    sizes: np.ndarray | None = None  # of the terms in each partial, where those cancel
    winner: np.ndarray | None = None  # its row, or -1


def _rows(v):
    return np.arange(len(v))[:, None]


def maximum(v, keep):
    best, held = np.full(v.shape[1], -1), np.full(v.shape[1], -np.inf)
    for row in range(len(v)):
        wins = keep[row] & ((best < 0) | (v[row] > held) | (np.isnan(v[row]) & ~np.isnan(held)))
        best, held = np.where(wins, row, best), np.where(wins, v[row], held)
    return Output(held, _rows(v) == best, winner=best)


def minimum(v, keep):
    mirrored = maximum(-v, keep)
    return mirrored._replace(value=-mirrored.value)


def total(v, keep):
    return Output(v.sum(0, where=keep), np.ones_like(v))


def mean(v, keep, counted_padding=0):
    divisor = np.maximum(keep.sum(0) + counted_padding, 1)
    return Output(v.sum(0, where=keep) / divisor, np.ones_like(v) / divisor)


def product(v, keep):
    v = np.where(keep, v, 1)
    others = [np.delete(v, row, 0).prod(0) for row in range(len(v))]
    return Output(v.prod(0), np.reshape(others, v.shape))


def norm(v, keep, p=2):
    v, p = np.where(keep, v, 0), float(p)
    largest = maximum(abs(v), np.ones_like(keep))
    scale = np.maximum(largest.value, 0)
    if p == math.inf:
        return Output(scale, np.sign(v) * largest.partials)
    scale = np.where((scale > 0) & (scale < math.inf), scale, 1)
    y = scale * ((abs(v) / scale) ** p).sum(0) ** (1 / p)
    return Output(y, np.where(v == 0, 0, np.sign(v) * (abs(v) / y) ** (p - 1)))


def power_mean(v, keep, p=3, eps=1e-6):
    y, partials, *_ = norm(np.maximum(v, eps), keep, p)
    factor = np.maximum(keep.sum(0), 1) ** (-1 / float(p))
    return Output(y * factor, np.where(v < eps, 0, partials * factor))


def variance(v, keep, ddof=0):
    away = np.where(keep, v - mean(v, keep).value, 0)
    room = np.maximum(keep.sum(0) - ddof, 0)
    y = np.where(room > 0, (away**2).sum(0) / room, 0)
    partials = np.where(room > 0, 2 * away / room, 0)
    return Output(y, partials, np.ones_like(v) * abs(partials).max(0, initial=0))


def deviation(v, keep, ddof=0):
    y, partials, sizes, _ = variance(v, keep, ddof)
    slope = np.where(y == 0, 0, 0.5 / np.sqrt(y))
    return Output(np.sqrt(y), partials * slope, sizes * slope)


def median(v, keep):
    y, partials = np.zeros(v.shape[1]), np.zeros(v.shape)
    for column in np.flatnonzero(keep.any(0)):
        rows = np.flatnonzero(keep[:, column])
        ranked = rows[np.argsort(v[rows, column], kind="stable")]
        middles = ranked[[(len(rows) - 1) // 2, len(rows) // 2]]
        if len(nans := rows[np.isnan(v[rows, column])]):
            middles = nans[[0, 0]]
        y[column] = v[middles, column].mean()
        np.add.at(partials, (middles, column), 0.5)
    return Output(y, partials)
