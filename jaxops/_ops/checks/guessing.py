"""Refusing to guess the axes of an array that may be one image of a `vmap`.

Without `axes`, an array of rank 3 is taken for (batch, length, channels). Under `vmap` it is more
likely (height, width, channels), and the op would silently leave the height alone.

A function that is jitted is traced before the `vmap` around it is applied, so the array itself
cannot say whether it is mapped. It goes through an identity whose rule for `vmap` is the error.
"""

from typing import Any

import jax
from jax.extend.core import Primitive
from jax.interpreters import ad, batching, mlir

from jaxops._kernels.core.settings import is_portable
from jaxops._plan import arguments
from jaxops._plan.errors import named
from jaxops._plan.sizes import Shape


def unless_mapped(x: Any, axes: Any, sizes: Any = None, shape: Shape | None = None) -> Any:
    """`x`, a pytree of arrays. `sizes` is the op's second argument, which may imply the axes."""
    if axes is not None or not any(isinstance(a, jax.core.Tracer) for a in jax.tree.leaves(x)):
        return x
    shape = jax.tree.leaves(x)[0].shape if shape is None else shape
    if len(shape) != 3 or shape[0] in (0, 1) or isinstance(arguments.static("", sizes), tuple):
        return x

    def checked(a: Any) -> Any:
        # A portable program may hold only standard primitives, so there the array has to tell.
        if is_portable() and getattr(a, "batch_dim", None) is None:
            return a
        return unmapped_p.bind(a, shape=shape)

    return jax.tree.map(checked, x)


def _refuse(_: Any, arrays: Any, axes: Any, *, shape: Shape) -> tuple[Any, None]:
    if axes[0] is None:
        return unmapped_p.bind(*arrays, shape=shape), None
    complaint = (
        f"axes=None is ambiguous for input shape {shape} under vmap; "
        "pass axes=(-3, -2) for an image, or axes=-2 for a batch of sequences"
    )
    raise named("jaxops", complaint, ValueError)


unmapped_p = Primitive("jaxops_unmapped")
unmapped_p.def_impl(lambda x, shape: x)
unmapped_p.def_abstract_eval(lambda x, shape: x)
mlir.register_lowering(unmapped_p, lambda _, x, shape: [x])
# A Jacobian maps the tangents alone, so those pass unchecked.
ad.primitive_jvps[unmapped_p] = lambda xs, dxs, shape: (unmapped_p.bind(*xs, shape=shape), dxs[0])
ad.primitive_transposes[unmapped_p] = lambda g, _, shape: [g]
batching.fancy_primitive_batchers[unmapped_p] = _refuse
