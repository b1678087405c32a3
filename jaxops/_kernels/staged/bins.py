"""Adaptive pooling on CPU."""

from jaxops._kernels.portable.bins import Bins
from jaxops._kernels.staged.axes import StagedAxes
from jaxops._kernels.staged.base import StoresItsResult


class StagedBins(StoresItsResult, Bins):
    reduction = StagedAxes
    extremes = Bins._folded_extremes
