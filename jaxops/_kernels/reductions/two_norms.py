"""L2 norms of windows and whole axes, which need no powers, and only one part to a merge."""

import functools
from collections.abc import Sequence
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxops._kernels.core.arithmetic import off_zero, ratio, signed_power
from jaxops._kernels.core.dtypes import wide_dtype, widened
from jaxops._kernels.core.monoids import Monoid, Op, Parts
from jaxops._kernels.groups.grouping import Grouping
from jaxops._kernels.methods.base import GroupPlan, Reducer
from jaxops._kernels.routines.derivatives import Inputs, Nonlinear
from jaxops._kernels.routines.membership import taking_part
from jaxops._kernels.routines.primitive import Spec


class TwoNorm(Monoid):
    def merge(self, groups: Sequence[Parts]) -> Parts:
        # A power of two brings the largest to where squares fit. Multiplying by it is exact.
        (largest,) = Op.MAX.merge(groups)
        eighth = jnp.finfo(largest.dtype).maxexp // 8
        safe, step = 2.0 ** (3 * eighth), 2.0 ** (5 * eighth)
        up, down, one = (np.array(factor, largest.dtype) for factor in (step, 1 / step, 1))
        factor = jnp.where(largest > safe, down, jnp.where(largest < 1 / safe, up, one))
        squares = functools.reduce(lax.add, [signed_power(n * factor, 2) for (n,) in groups])
        return (off_zero(jnp.sqrt, squares) / factor,)


class MergedTwoNorm(Nonlinear[Reducer[Any]]):
    """The residuals are the norm, before it is rounded to the input's dtype."""

    exact_reads = False

    def residuals(self, plan: GroupPlan, x: Array) -> tuple[Spec, ...]:
        return (Spec(plan.pooled_shape, wide_dtype(x.dtype)),)

    def forward(self, method: Reducer[Any], inputs: Inputs) -> tuple[Array, Parts]:
        (norm,) = method.fold(TwoNorm(), lambda x: (jnp.abs(widened(x)),), inputs.x)
        return norm.astype(inputs.x.dtype), (norm,)

    def backward(self, method: Reducer[Any], g: Array, inputs: Inputs, residuals: Parts) -> Array:
        """`x` times the sum of `g / norm`, which stays in range as small and large add up apart."""
        (norm,), x = residuals, Op.SUM.masked(widened(inputs.x), taking_part(method.plan, None))
        if not Grouping(method.plan).has_overlapping_windows:  # so there is no sum
            share, norm = method.spread(Op.SUM, (widened(g), norm))
            return share * ratio(jnp.where(norm == 0, 0.0, x), norm)
        lift = np.array(2.0 ** (jnp.finfo(x.dtype).maxexp // 2), x.dtype)
        is_small = norm < 1
        share = widened(g) * off_zero(lambda n: 1 / n, norm * jnp.where(is_small, lift, 1 / lift))
        share = method.reused(share)
        shares = jnp.where(is_small, share, 0.0), jnp.where(is_small, 0.0, share)
        small, large = method.spread(Op.SUM, shares)
        # Only a small element can be in a small window, and only a large one needs scaling down.
        return jnp.where(jnp.abs(x) < 2, x * lift * small + x * (large / lift), (x / lift) * large)

    def smooth_backward(self, plain: Reducer[Any], g: Array, inputs: Inputs) -> Array:
        """Without the scaling, whose own derivative would overflow."""
        (norm,) = self.forward(plain, inputs)[1]
        (shares,) = plain.spread(Op.SUM, (widened(g) * off_zero(jnp.reciprocal, norm),))
        return widened(inputs.x) * shares
