"""Adaptive pooling on CPU."""

from jax import Array

from jaxops._kernels.portable.bins import Bins
from jaxops._kernels.staged.axes import StagedAxes


class StagedBins(Bins):
    reduction = StagedAxes
    extremes = Bins._folded_extremes

    def settle(self, gradient: Array) -> Array:
        return self.store(super().settle(gradient))
