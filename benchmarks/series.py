"""Running statistics against the analysts' libraries and a jitted `lax.scan`. All are float32."""

import functools
from collections.abc import Callable, Iterator
from typing import Any

import jax.numpy as jnp
import numbagg
import numpy as np
import pandas as pd
import polars as pl
from jax import Array, lax

import jaxops
from benchmarks.ops import Row, fastest_forms
from benchmarks.steps import Entry, host_entry, jax_entry

# The shape of the input, and the axis of its steps.
LAYOUTS = {
    "one series": ((1_000_000,), 0),
    "panel, axis 0": ((4000, 256), 0),
    "panel, axis 1": ((256, 4000), 1),
}
HALFLIFE, DISCOUNT, WINDOW, GAPS, SECONDS = 20, 0.99, 60, 0.05, 1.0
DECAY = 0.5 ** (1 / HALFLIFE)
rng = np.random.default_rng(0)


class Series:
    """The same series as each library stores them. Converting them is not timed."""

    def __init__(self, x: np.ndarray, axis: int) -> None:
        self.x, self.axis = x, axis
        columns = np.moveaxis(x, axis, 0).reshape(x.shape[axis], -1)
        self.pandas, self.polars = pd.DataFrame(columns), pl.DataFrame(columns, orient="row")
        self.polars = self.polars.fill_nan(None)

    def by_column(self, run: Callable[[], Any], *, fills_gaps: bool = False) -> list[Entry]:
        """Polars leaves a gap where the others repeat the last value."""

        def restored(y: Any) -> np.ndarray:
            y = (y.fill_null(strategy="forward") if fills_gaps else y).to_numpy()
            return (y.T if self.axis else y).reshape(self.x.shape)

        return [host_entry(run, restored)]

    def scanned(self, step: Any, start: Any, *others: Any, reverse: bool = False) -> list[Entry]:
        """`carry, y = step(carry, elements)`, where the carry starts as these numbers."""

        def scan(*arrays: Array) -> Array:
            steps = [jnp.moveaxis(a, self.axis, 0) for a in arrays]
            carry = tuple(jnp.full_like(steps[0][0], number) for number in start)
            return jnp.moveaxis(lax.scan(step, carry, steps, reverse=reverse)[1], 0, self.axis)

        return [jax_entry(scan, [self.x, *others])]


def _normal(shape: tuple[int, ...]) -> np.ndarray:
    return rng.standard_normal(shape, np.float32)


def _exponential(name: str, shape: tuple[int, ...], axis: int) -> dict[str, list[Entry]]:
    x = _normal(shape)
    has_gap = rng.random(shape) < GAPS
    np.moveaxis(has_gap, axis, 0)[:2] = False
    s, own = Series(np.where(has_gap, np.nan, x), axis), {"ddof": 1} if name == "std" else {}

    def step(carry: Any, elements: Any) -> Any:
        (weight, squared_weights, total, squares), (x,) = carry, elements
        kept, x = (x == x).astype(x.dtype), jnp.where(x == x, x, 0)
        weight, total = DECAY * weight + kept, DECAY * total + x
        if name == "mean":
            return (weight, squared_weights, total, squares), total / weight
        squared_weights, squares = DECAY**2 * squared_weights + kept, DECAY * squares + x * x
        y = jnp.sqrt((squares * weight - total**2) / (weight**2 - squared_weights))
        return (weight, squared_weights, total, squares), y

    ours = functools.partial(jaxops.ewm, reduction=name, axis=axis, halflife=HALFLIFE, **own)
    moving = getattr(numbagg, f"move_exp_nan{name}")
    expression = getattr(pl.all(), f"ewm_{name}")(half_life=HALFLIFE, min_samples=1 + len(own))
    return {
        "jaxops": [jax_entry(ours, [s.x])],
        "numbagg": [host_entry(lambda: moving(s.x, alpha=np.float32(1 - DECAY), axis=axis))],
        "pandas": s.by_column(lambda: getattr(s.pandas.ewm(halflife=HALFLIFE), name)()),
        "Polars": s.by_column(lambda: s.polars.select(expression), fills_gaps=True),
        "lax.scan": s.scanned(step, [0] * 4),
    }


def _correlation(shape: tuple[int, ...], axis: int) -> dict[str, list[Entry]]:
    a, b = (Series(_normal(shape), axis) for _ in "ab")
    both = pl.concat([a.polars, b.polars.rename(lambda name: f"{name}b")], how="horizontal")
    each = [pl.rolling_corr(name, f"{name}b", window_size=WINDOW) for name in a.polars.columns]
    return {
        "jaxops": [jax_entry(lambda *pair: jaxops.rolling(pair, "corr", WINDOW, axis), [a.x, b.x])],
        "numbagg": [host_entry(lambda: numbagg.move_corr(a.x, b.x, window=WINDOW, axis=axis))],
        "pandas": a.by_column(lambda: a.pandas.rolling(WINDOW).corr(b.pandas)),
        "Polars": a.by_column(lambda: both.select(each)),
    }


def _returns(shape: tuple[int, ...], axis: int) -> dict[str, list[Entry]]:
    s, done = Series(_normal(shape), axis), rng.random(shape) < 0.01

    def ours(rewards: Array, done: Array) -> Array:
        return jaxops.cumulative(rewards, "sum", axis, decay=DISCOUNT, resets=done, reverse=True)

    def step(carry: Any, elements: Any) -> Any:
        y = elements[0] + jnp.where(elements[1], 0, DISCOUNT * carry[0])
        return (y,), y

    return {
        "jaxops": [jax_entry(ours, [s.x, done])],
        "lax.scan": s.scanned(step, [0], done, reverse=True),
    }


def _cumulative(name: str, shape: tuple[int, ...], axis: int) -> dict[str, list[Entry]]:
    # Whole numbers, or the peers that add one by one in float32 would drift out of agreement.
    s = Series(np.round(8 * _normal(shape)), axis)
    op, ufunc, start = (lax.add, np.add, 0) if name == "sum" else (lax.max, np.maximum, -np.inf)

    def step(carry: Any, elements: Any) -> Any:
        return (y := op(carry[0], elements[0]),), y

    return {
        "jaxops": [jax_entry(lambda x: jaxops.cumulative(x, name, axis), [s.x])],
        "NumPy": [host_entry(lambda: ufunc.accumulate(s.x, axis))],
        "pandas": s.by_column(getattr(s.pandas, f"cum{name}")),
        "Polars": s.by_column(lambda: s.polars.select(getattr(pl.all(), f"cum_{name}")())),
        "lax.scan": s.scanned(step, [start]),
    }


def running() -> Iterator[Row]:
    races: dict[str, Callable[..., dict[str, list[Entry]]]] = {
        "exponential mean, with gaps": functools.partial(_exponential, "mean"),
        "exponential std, with gaps": functools.partial(_exponential, "std"),
        f"rolling correlation of {WINDOW}": _correlation,
        "returns, with resets": _returns,
        "cumulative sum": functools.partial(_cumulative, "sum"),
        "cumulative max": functools.partial(_cumulative, "max"),
    }
    for name, contenders in races.items():
        for label, layout in LAYOUTS.items():
            yield fastest_forms(f"{name}: {label}", contenders(*layout), seconds=SECONDS)
