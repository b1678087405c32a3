"""Resizing."""

from jax import Array

from jaxops._kernels.core.dtypes import mean_dtype
from jaxops._kernels.methods.resampling import Resampler
from jaxops._kernels.routines.derivatives import Linear
from jaxops._kernels.routines.dispatch import op_program
from jaxops._plan.layout.resizing import ResizePlan


@op_program
def resize(plan: ResizePlan, x: Array) -> Array:
    return Resize()(plan, x if plan.resampling.is_nearest else x.astype(mean_dtype(x.dtype)))


class Resize(Linear[ResizePlan, Resampler]):
    def forward(self, method: Resampler, x: Array) -> Array:
        return method.resize(x).astype(x.dtype)

    def backward(self, method: Resampler, g: Array) -> Array:
        return method.resize_back(g).astype(g.dtype)
