"""The two routines that copy elements: into windows, and into padding."""

from jax import Array

from jaxops._kernels.core.dtypes import widened
from jaxops._kernels.methods.borders import Borders
from jaxops._kernels.methods.patches import Patches
from jaxops._kernels.routines.derivatives import Linear
from jaxops._plan.layout.padding import PadPlan
from jaxops._plan.layout.patches import PatchPlan


class Cut(Linear[PatchPlan, Patches]):
    """Every window of a `PatchPlan`, with zeros for the taps outside the input."""

    def forward(self, method: Patches, x: Array) -> Array:
        return method.cut(x)

    def backward(self, method: Patches, windows: Array) -> Array:
        return method.overlap(windows).astype(windows.dtype)


class Extend(Linear[PadPlan, Borders]):
    """The input with padding that copies it."""

    def forward(self, method: Borders, x: Array) -> Array:
        return method.extend(x)

    def backward(self, method: Borders, g: Array) -> Array:
        return method.gather_in(widened(g)).astype(g.dtype)
