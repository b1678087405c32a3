"""How a statistic is put to a compiled kernel, over any kind of group."""

import functools
from collections.abc import Mapping, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxops._kernels.core import scaled, thresholds
from jaxops._kernels.core.dtypes import wide_dtype, widened
from jaxops._kernels.core.monoids import Parts
from jaxops._kernels.methods.base import Reducer
from jaxops._kernels.statistics.base import Elements, Statistic
from jaxops._kernels.statistics.means import Mean
from jaxops._kernels.statistics.moments import SecondMoment
from jaxops._kernels.statistics.norms import PowerNorm
from jaxops._kernels.statistics.products import Product
from jaxops._plan.prefixes import PrefixPlan
from jaxops._plan.sizes import Shape
from jaxops._plan.windows import WindowPlan

KERNELS = {SecondMoment: "moments", Mean: "mean", Product: "product", PowerNorm: "powers"}
# These also turn their parts into the result, and so spare a pass for `min_count` and `empty`.
FINISHING = ("moments", "mean")
# These compare their elements and add none, so they take integers too.
COMPARING = ("select", "mode", "max", "min")


class Native(Reducer[Any]):
    """A method that hands some work to a kernel, and leaves the rest to the CPU's own."""

    # The reductions of float32 without weights whose kernels, over these groups, count as they go.
    counting: tuple[str, ...] = ()

    def gains(self, kernel: str, dtype: np.dtype) -> bool:
        """Whether there is such a kernel for this kind of group, and it is the faster way."""
        raise NotImplementedError

    def call(
        self,
        kernel: str,
        dtypes: Sequence[Any],
        elements: Mapping[str, Array | None],
        others: Sequence[tuple[str, Array, Shape]] = (),
        **attributes: Any,
    ) -> Parts:
        """`library.call`, with what this kind of group adds to it."""
        raise NotImplementedError

    def suits(self, kernel: str, dtype: np.dtype) -> bool:
        takes = dtype in (np.float32, np.float64) or (dtype == np.int32 and kernel in COMPARING)
        is_worth_a_call = np.prod(self.plan.shape) >= thresholds.NATIVE_ELEMENTS
        return (
            takes
            and is_worth_a_call
            and 0 not in self.plan.pooled_shape
            and self.gains(kernel, dtype)
        )

    def kernel_for(self, statistic: Statistic, elements: Elements) -> str | None:
        kernel = KERNELS.get(type(statistic))
        dtype, *others = {wide_dtype(x.dtype) for x in jax.tree.leaves(elements.x)}
        if isinstance(statistic, PowerNorm) and not statistic.fits_doubles(elements):
            return None
        if kernel in self.counting:  # as a statistic, such a mean has weights
            return None
        return kernel if kernel and not others and self.suits(kernel, dtype) else None

    def compiled_result(
        self, statistic: Statistic, elements: Elements, min_count: int, empty: Array | None
    ) -> Array | None:
        kernel = self.kernel_for(statistic, elements)
        if kernel not in FINISHING or empty is None:
            return None
        formula = formula_of(statistic, elements, min_count)
        return self._finished(kernel, arrays_of(elements), empty, **formula)

    def compiled_with_count(
        self, name: str, x: Array, mask: Array | None, min_count: int, empty: Array
    ) -> Array | None:
        x = widened(x)
        if name not in self.counting or x.dtype != np.float32 or not self.suits(name, x.dtype):
            return None
        return self._finished(name, {"x": x, "mask": mask}, empty, min_count=float(min_count))

    def _finished(self, kernel: str, arrays: Any, empty: Array, **formula: Any) -> Array | None:
        # The kernel takes one number for `empty`, and a `vmap` may bring more.
        if hasattr(empty, "batch_dim"):
            return None
        dtype, rank = arrays["x"].dtype, len(self.plan.shape)
        arrays = arrays | {"empty": empty.astype(dtype).reshape((1,) * rank)}
        arrays, skipping = self.without_nan_mask(arrays)
        return self.call(kernel, [dtype], arrays, **formula | skipping)[0]

    def without_nan_mask(self, arrays: Any) -> tuple[Any, dict[str, Any]]:
        """The arrays and attributes with which a kernel finds the gaps in the op's input itself.

        Nothing then reads the mask, so XLA drops the pass that makes it.
        """
        if isinstance(self.plan, (WindowPlan, PrefixPlan)) and self.plan.masks_only_nan:
            return arrays | {"mask": None}, {"skips_nan": 1.0}
        return arrays, {}

    def compiled_mode(self, x: Array, mask: Array | None) -> Array | None:
        x = x.astype(np.int32) if x.dtype.kind in "biu" and x.dtype.itemsize < 4 else widened(x)
        if not self.suits("mode", x.dtype):
            return None
        return self.call("mode", [np.int32], {"x": x, "mask": mask})[0]

    def parts_at_once(self, statistic: Statistic, elements: Elements) -> Parts | None:
        kernel, dtype = self.kernel_for(statistic, elements), wide_dtype(elements.first.dtype)
        if kernel is None:
            return None
        call = functools.partial(self.call, kernel, elements=arrays_of(elements))
        if isinstance(statistic, PowerNorm):  # the scale, the squares and the cubes
            found = call([dtype] * (statistic.whole or 0))
            return found[0], found[-1]
        if isinstance(statistic, Product):
            mantissa, exponent, flags = call([dtype, np.int32, np.int32])
            rough = [exponent.astype(np.float32)] * statistic.may_wrap
            exponent = exponent.astype(scaled.exponent_dtype(dtype))
            if statistic.has_flags:
                return mantissa, exponent, flags, *rough
            return Product.with_specials(mantissa, flags), exponent, *rough
        count = len(jax.eval_shape(statistic.lift, elements))
        return call([dtype] * count, wants_parts=1.0, **formula_of(statistic, elements, 1))


def arrays_of(elements: Elements) -> dict[str, Array | None]:
    """By the names that a kernel knows them by."""
    series = dict(zip(("x", "other"), map(widened, jax.tree.leaves(elements.x)), strict=False))
    decay = dict(zip(("decay", "loss"), elements.decay or (), strict=False))
    return series | decay | {"mask": elements.mask, "weights": elements.weights}


def formula_of(statistic: Statistic, elements: Elements, min_count: int) -> dict[str, Any]:
    """The attributes from which a kernel makes its `Formula`."""
    found: dict[str, Any] = {"min_count": min_count}
    if isinstance(statistic, SecondMoment):
        least = 0 if statistic.decays else statistic.ddof * (1 + statistic.tolerance)
        found |= {"ddof": statistic.ddof, "least_weight": least, "is_scaled": statistic.is_scaled}
        found["has_root"] = statistic.name in ("std", "corr")
    found["least_decay"] = statistic.least_decay(jnp.finfo(wide_dtype(elements.first.dtype)).dtype)
    return {name: float(value) for name, value in found.items()}
