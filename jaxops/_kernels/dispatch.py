"""How a kernel is compiled, and how it picks a method for each platform."""

import functools
import inspect
from collections.abc import Callable
from typing import Any, cast

import jax
from jax import lax
from jax.sharding import AxisType, PartitionSpec

from jaxops._plan.errors import Function
from jaxops._plan.reductions import ReducePlan

METHODS = ("tuned", "plain")

# `with forced_method("plain"):` runs one method on any platform. It is part of jit's cache key.
forced_method = jax.make_user_context(None)


def by_platform(tuned: Callable[..., Any], plain: Callable[..., Any], *args: Any) -> Any:
    """`tuned` on CPU, where it was measured, and XLA's own form elsewhere."""
    if forced_method.value is not None:
        return {"tuned": tuned, "plain": plain}[forced_method.value](*args)
    return lax.platform_dependent(*args, cpu=tuned, default=plain)


def kernel(function: Function) -> Function:
    """Jit `function(plan, x, *arrays, **options)`, with the plan and the options static.

    Under explicit sharding the body is partitioned automatically, and its outputs are
    sharded as `x` is. That spares every gather and reshape a sharding rule of its own.

    A `mask` comes first among the arrays. It arrives as bools, with the rank of `x`.
    """
    parameters = inspect.signature(function).parameters.values()
    takes_mask = any(p.name == "mask" for p in parameters)

    @functools.wraps(function)
    def partitioned(plan: Any, x: jax.Array, *arrays: Any, **options: Any) -> Any:
        body = functools.partial(function, plan, **options)
        if takes_mask and arrays[0] is not None:
            mask = arrays[0].astype(bool)
            arrays = (mask if mask.ndim == x.ndim else mask[..., None], *arrays[1:])
        sharding = jax.typeof(x).sharding
        mesh = sharding.mesh
        kinds = zip(mesh.axis_names, mesh.axis_types or (), strict=True)
        explicit = tuple(name for name, kind in kinds if kind == AxisType.Explicit)
        with jax.named_scope(f"jaxops.{function.__name__}"):
            if not explicit:
                return body(x, *arrays)
            spec = tuple(sharding.spec)
            spec = plan.collapse(spec, None) if isinstance(plan, ReducePlan) else spec
            automatic = jax.sharding.auto_axes(
                body, axes=explicit, out_sharding=PartitionSpec(*spec)
            )
            with jax.sharding.use_abstract_mesh(mesh):
                return automatic(x, *arrays)

    options = [p.name for p in parameters if p.kind == p.KEYWORD_ONLY]
    return cast(Function, jax.jit(partitioned, static_argnums=0, static_argnames=options))
