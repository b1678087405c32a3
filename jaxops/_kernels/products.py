"""The product over whole axes.

Its derivative multiplies out the other factors and never divides. That is exact at zeros, at
every order, and stays right when only the whole product underflows.
"""

import functools
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxops._kernels.algebra import Op, sum_dtype, widened
from jaxops._kernels.dispatch import kernel
from jaxops._kernels.fence import fence
from jaxops._kernels.indexing import along, pad_axis, positions
from jaxops._kernels.reductions import SLABS, Axes, reduce_terms
from jaxops._plan.reductions import ReducePlan
from jaxops._plan.sizes import ceil_div, known


@kernel
def reduce_prod(plan: ReducePlan, x: Array, mask: Array | None) -> Array:
    dtype = sum_dtype(x.dtype)
    return _product(plan.axes, widened(x, dtype), mask).astype(dtype).reshape(plan.output_shape)


@functools.partial(jax.custom_jvp, nondiff_argnums=(0,))
def _product(axes: Axes, x: Array, mask: Array | None) -> Array:
    return reduce_terms(Op.PROD, axes, Op.PROD.masked, x, mask)


@_product.defjvp
def _(axes: Axes, primals: Any, tangents: Any) -> tuple[Array, Array]:
    def tree(x: Array) -> Array:
        return functools.reduce(_multiply_along, axes, Op.PROD.masked(x, primals[1]))

    return jax.jvp(tree, primals[:1], tangents[:1])


def _multiply_along(x: Array, axis: int) -> Array:
    if not known(x.shape[axis]):
        factors = jnp.moveaxis(x, axis, 0)
        product, _ = lax.scan(lambda a, b: (a * b, None), jnp.ones_like(factors[0]), factors)
        return jnp.expand_dims(product, axis)
    while (length := x.shape[axis]) != 1:
        slabs = _slab_count(length)
        width = max(ceil_div(length, slabs), 1)
        x = pad_axis(x, 1, 0, slabs * width - length, axis)
        x = x.reshape(*x.shape[:axis], slabs, width, *x.shape[axis + 1 :])
        x = fence(_multiply_slabs(axis, x))
    return x


def _slab_count(length: int) -> int:
    """Prefer a count that divides the length, as padding costs a pass."""
    return next((n for n in range(SLABS, 1, -1) if length % n == 0), min(SLABS, length))


def _slabs(x: Array, axis: int) -> list[Array]:
    return [lax.slice_in_dim(x, i, i + 1, axis=axis) for i in range(x.shape[axis])]


@functools.partial(jax.custom_jvp, nondiff_argnums=(0,))
def _multiply_slabs(axis: int, x: Array) -> Array:
    return functools.reduce(lax.mul, _slabs(x, axis)).squeeze(axis)


@_multiply_slabs.defjvp
def _(axis: int, primals: Any, tangents: Any) -> tuple[Array, Array]:
    def product_rule(x: Array, dx: Array) -> Array:
        own = along(positions(x.shape[axis]), axis, x.ndim)
        others = [jnp.where(own == i, 1, slab) for i, slab in enumerate(_slabs(x, axis))]
        return (functools.reduce(lax.mul, others) * dx).sum(axis)

    tangent = jax.checkpoint(product_rule, prevent_cse=False)(*primals, fence(*tangents))
    return _multiply_slabs(axis, *primals), tangent
