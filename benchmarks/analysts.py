"""Rolling and grouped statistics, against the libraries that analysts use. All are float32."""

import functools
import itertools
from collections.abc import Callable, Iterator
from operator import itemgetter
from typing import Any

import bottleneck
import numbagg
import numpy as np
import pandas as pd
import polars as pl
from scipy import ndimage

import jaxops
from benchmarks.ops import Row, fastest_forms
from benchmarks.steps import Entry, host_entry, jax_entry

SERIES, Q, GAPS, SECONDS = (8, 125_000), 0.9, 0.05, 1.5
WIDTHS = {"mean": [60], "std": [21, 250], "max": [60], "median": [31, 501], "quantile": [101]}
OPTIONS: dict[str, dict[str, Any]] = {"std": {"ddof": 1}, "quantile": {"q": Q}}
rng = np.random.default_rng(0)


def _race(name: str, ours: Entry, peers: dict[str, list[Entry]]) -> Row:
    return fastest_forms(name, {"jaxops": [ours], **peers}, seconds=SECONDS)


def _rolling(name: str, width: int, *, has_gaps: bool) -> Row:
    x, least = rng.standard_normal(SERIES, np.float32), width // 2 if has_gaps else width
    x[rng.random(SERIES) < GAPS * has_gaps] = np.nan
    own = OPTIONS.get(name, {})

    def ours(x: Any) -> Any:
        if has_gaps:
            return jaxops.rolling(x, name, width, 1, min_count=least, **own)
        return jaxops.pool(x, name, width, strides=1, axes=1, **own)

    def trailing(run: Callable[[], Any], *, by_column: bool = False) -> list[Entry]:
        whole = itemgetter(np.s_[:, 0 if has_gaps else width - 1 :])
        return [host_entry(run, lambda y: whole(y.to_numpy().T if by_column else y))]

    frame, table = pl.DataFrame(x, orient="col").fill_nan(None), pd.DataFrame(x.T)
    arguments = (Q, "linear") if name == "quantile" else ()
    expression = getattr(pl.all(), f"rolling_{name}")(*arguments, width, min_samples=least)
    peers = {
        "Polars": trailing(lambda: frame.select(expression), by_column=True),
        "pandas": trailing(
            lambda: getattr(table.rolling(width, least), name)(*arguments), by_column=True
        ),
    }
    if name != "quantile":
        moving = functools.partial(getattr(bottleneck, f"move_{name}"), x, width, least, **own)
        peers["bottleneck"] = trailing(moving)
    if name in ("mean", "std"):
        moving = functools.partial(
            getattr(numbagg, f"move_{name}"), x, window=width, min_count=least
        )
        peers["numbagg"] = trailing(moving)
    filters = {
        "mean": ndimage.uniform_filter1d,
        "max": ndimage.maximum_filter1d,
        "median": ndimage.median_filter,
        "quantile": lambda row, size: ndimage.rank_filter(row, round(Q * (size - 1)), size),
    }
    if name in filters and not has_gaps:
        inner = np.s_[:, width // 2 : SERIES[1] - (width - 1) // 2]
        run = lambda: [filters[name](row, width) for row in x]  # noqa: E731
        peers["SciPy"] = [host_entry(run, lambda rows: np.stack(rows)[inner])]
    return _race(
        f"rolling {name} of {width}{', with gaps' * has_gaps}", jax_entry(ours, [x]), peers
    )


def _grouped(name: str, shape: tuple[int, int], count: int) -> Row:
    # Factors are near 1, or the peers' products would overflow.
    x = np.exp(rng.standard_normal(shape, np.float32) * (0.002 if name == "prod" else 1))
    ids = rng.permutation(len(x)).astype(np.int32) % count
    own = OPTIONS.get(name, {})
    ours = functools.partial(jaxops.segment_reduce, num_segments=count, **own)
    frame = pl.DataFrame(x, orient="row").with_columns(id=ids)
    expression = getattr(pl.all(), "product" if name == "prod" else name)()
    table = pd.DataFrame(x)
    peers = {
        "Polars": [
            host_entry(
                lambda: frame.group_by("id").agg(expression),
                lambda y: y.sort("id").drop("id").to_numpy(),
            )
        ],
        "pandas": [host_entry(lambda: getattr(table.groupby(ids), name)(), np.asarray)],
    }
    if name != "median":
        grouped = functools.partial(getattr(numbagg, f"group_nan{name}"), num_labels=count)
        peers["numbagg"] = [
            host_entry(functools.partial(grouped, layout, ids, axis=axis), np.transpose)
            for layout, axis in ((x, 0), (np.ascontiguousarray(x.T), 1))
        ]
    if name == "mean":
        means = lambda: [np.bincount(ids, c) / n for n in [np.bincount(ids)] for c in x.T]  # noqa: E731
        peers["NumPy"] = [host_entry(means, np.transpose)]
    entry = jax_entry(lambda x, ids: ours(x, name, ids), [x, ids])
    return _race(f"{name} of {shape[0]} x {shape[1]} in {count} groups", entry, peers)


def _median(axis: int) -> Row:
    x = rng.standard_normal((60, 100, 160), np.float32)
    peers = {
        who: [host_entry(functools.partial(module.median, x, axis))]
        for who, module in (("NumPy", np), ("bottleneck", bottleneck))
    }
    ours = jax_entry(lambda x: jaxops.reduce(x, "median", axis), [x])
    return _race(f"median over axis {axis} of {x.shape}", ours, peers)


def statistics() -> Iterator[Row]:
    for (name, widths), has_gaps in itertools.product(WIDTHS.items(), (False, True)):
        yield from (_rolling(name, width, has_gaps=has_gaps) for width in widths)
    for name in ("mean", "std", "max", "prod", "median"):
        for shape in ((1_000_000, 1), (100_000, 32)):
            yield from (_grouped(name, shape, count) for count in (20, shape[0] // 10))
    yield from map(_median, range(3))
