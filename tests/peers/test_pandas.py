"""Series with gaps, against pandas."""

import numpy as np
import pandas as pd
import pytest
from compare import assert_close
from generate import normal

import jaxops

X, Y = np.where(normal(2, 400, 3, seed=1) > 1, np.float32("nan"), normal(2, 400, 3))
FRAME, OTHER = (pd.DataFrame(np.float64(a)) for a in (X, Y))


def both(ours, theirs, reduction):
    """pandas defaults to `ddof=1`."""
    if reduction in ("cov", "corr"):
        options = {"ddof": 1} if reduction == "cov" else {}
        return ours((X, Y), reduction, **options), getattr(theirs, reduction)(OTHER)
    options = {"ddof": 1} if reduction in ("var", "std") else {}
    return ours(X, reduction, **options), getattr(theirs, reduction)()


@pytest.mark.parametrize(
    ("window", "least", "center"), [(5, None, False), (20, 9, True), (21, 4, True)]
)
@pytest.mark.parametrize("reduction", ["sum", "mean", "std", "max", "median", "cov", "corr"])
def test_rolling(reduction, window, least, center):
    def ours(x, reduction, **options):
        return jaxops.rolling(x, reduction, window, 0, center=center, min_count=least, **options)

    assert_close(*both(ours, FRAME.rolling(window, least, center), reduction), terms=1)


@pytest.mark.parametrize("forgetting", [{"halflife": 7}, {"span": 30}, {"alpha": 0.5}], ids=str)
@pytest.mark.parametrize("reduction", ["sum", "mean", "var", "std", "cov", "corr"])
def test_ewm(reduction, forgetting):
    def ours(x, reduction, **options):
        return jaxops.ewm(x, reduction, 0, min_count=3, **forgetting, **options)

    assert_close(*both(ours, FRAME.ewm(min_periods=3, **forgetting), reduction), terms=1)


def test_ewm_at_uneven_dates():
    hours = np.random.default_rng(0).integers(0, 50, 400).cumsum()
    times = pd.Timestamp("2020-01-01", tz="UTC") + pd.to_timedelta(hours, "h")
    halflife = pd.Timedelta(days=4)
    expected = FRAME.ewm(halflife=halflife, times=times).mean()
    assert_close(jaxops.ewm(X, "mean", 0, halflife=halflife, times=times), expected, terms=1)


@pytest.mark.parametrize("reduction", ["sum", "mean", "std", "min", "cov", "corr"])
def test_expanding(reduction):
    def ours(x, reduction, **options):
        mask = ~np.isnan(X + Y if isinstance(x, tuple) else X)
        return jaxops.cumulative(x, reduction, 0, mask=mask, min_count=3, empty=np.nan, **options)

    assert_close(*both(ours, FRAME.expanding(3), reduction), terms=1)


def test_filling():
    options = {"mask": ~np.isnan(X), "empty": np.nan}
    assert_close(jaxops.cumulative(X, "last", 0, **options), FRAME.ffill())
    assert_close(jaxops.cumulative(X, "first", 0, reverse=True, **options), FRAME.bfill())
