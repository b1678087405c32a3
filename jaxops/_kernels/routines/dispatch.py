"""How the program of an op is compiled and sharded."""

import functools
import inspect
import math
from typing import Any, cast

import jax
import jax.numpy as jnp
from jax import Array
from jax.sharding import PartitionSpec

from jaxops._kernels.core.indexing import take, varying_alike, with_rank
from jaxops._kernels.core.settings import crosses_shards, is_portable, shards
from jaxops._kernels.routines import onnx
from jaxops._plan.errors import Function
from jaxops._plan.filters import FilterPlan
from jaxops._plan.layout.patches import PatchPlan
from jaxops._plan.plans import Plan
from jaxops._plan.sizes import Shape, is_symbolic
from jaxops._plan.windows import WindowPlan

# While it is set, this is called with the plan, the input and the results of every op.
observer = jax.make_user_context(None)
# Set for a user's function that closes over arrays of an explicit mesh. JAX refuses those inside
# `auto_axes`, so the op then runs on arrays that are not split.
stays_explicit = jax.make_user_context(False)


def op_program(function: Function) -> Function:
    """Jit `function(plan, x, *arrays, **options)`, with the plan and the options static.

    The function makes its results in the plan's `pooled_shape`, and they leave in its
    `output_shape`. An array in a parameter named `mask` arrives as bools, with the rank of `x`.

    Under explicit sharding the body is partitioned automatically, and its outputs are sharded as
    the plan says. That spares every gather and reshape a sharding rule of its own.
    """
    parameters = inspect.signature(function).parameters
    array_names = list(parameters)[1:]

    def body(plan: Plan, *arrays: Any, **options: Any) -> Any:
        named = dict(zip(array_names, arrays, strict=False))
        if named.get("mask") is not None:
            named["mask"] = with_rank(named["mask"].astype(bool), len(plan.shape))
        assured = _with_outputs(plan)
        results = function(assured, **named, **options)
        return jax.tree.map(
            lambda y: _without_surplus(y.reshape(assured.output_shape), plan.output_shape), results
        )

    @functools.wraps(function)
    def partitioned(plan: Plan, *arrays: Any, **options: Any) -> Any:
        run: Any = functools.partial(body, **options)
        meshes = [jax.typeof(a).sharding.mesh for a in jax.tree.leaves((arrays, plan))]
        mesh = next((m for m in (jax.sharding.get_abstract_mesh(), *meshes) if not m.empty), None)
        with jax.named_scope(f"jaxops.{function.__name__}"):
            return run(plan, *arrays) if mesh is None else _on_mesh(mesh, run, plan, arrays)

    run = jitted(partitioned)

    @functools.wraps(function)
    def call(plan: Plan, *arrays: Any, **options: Any) -> Any:
        with observer(None):  # it is not told of the ops that this one calls
            results = run(plan, *arrays, **options)
        if observer.value is not None:
            observer.value(plan, arrays[0], results)
        return results

    return cast(Function, call)


def jitted(function: Function) -> Function:
    """`jit`, with the keywords static.

    A call may pass a `cache` of its own, which is given the function and returns it jitted.
    """
    parameters = inspect.signature(function).parameters
    static = [name for name, p in parameters.items() if p.kind == p.KEYWORD_ONLY]
    cached = jax.jit(function, static_argnames=static)

    def call(*arrays: Any, cache: Any = None, **options: Any) -> Any:
        if onnx.is_wanted():
            return onnx.rewritten(lambda: function(*arrays, **options))
        # The cache would keep a portable trace with the functions that a converter has swapped in.
        if is_portable():
            return function(*arrays, **options)
        return (cache(function) if cache else cached)(*arrays, **options)

    return cast(Function, call)


def _on_mesh(mesh: Any, run: Any, plan: Plan, arrays: Any) -> Any:
    specs = [tuple(jax.typeof(x).sharding.spec) for x in jax.tree.leaves(arrays[0])]
    given = next((spec for spec in specs if any(spec)), specs[0])
    is_split = any(given[axis] is not None for axis in plan.axes if axis < len(given))
    splitting = mesh.auto_axes + mesh.explicit_axes * is_split
    if mesh.manual_axes and mesh.auto_axes + mesh.explicit_axes:
        arrays = _varying_in_float32(plan, arrays)
    with shards(math.prod(mesh.shape[name] for name in splitting)), crosses_shards(is_split):
        if not mesh.explicit_axes:
            return run(plan, *arrays)
        spec = PartitionSpec(*plan.output_sharding(given))
        with jax.sharding.use_abstract_mesh(mesh):
            # Our gathers and reshapes have no sharding rules, which only arrays that are split
            # need.
            if stays_explicit.value:
                plan, *arrays = jax.sharding.reshard((plan, *arrays), PartitionSpec())
                return jax.sharding.reshard(run(plan, *arrays), spec)
            automatic = jax.sharding.auto_axes(run, axes=mesh.explicit_axes, out_sharding=spec)
            if mesh.manual_axes:
                # Inside a `shard_map`, JAX fails on values and constants that `auto_axes` keeps for
                # a backward pass. With the checkpoint, that pass computes them again instead.
                automatic = jax.checkpoint(jax.jit(automatic), prevent_cse=False)
            return automatic(plan, *jax.tree.map(_on_current_mesh, arrays))


def _varying_in_float32(plan: Plan, arrays: Any) -> Any:
    """Where an array starts to vary over a `shard_map`, its gradient is summed over the devices.

    If the map leaves some axes of the mesh out, the CPU compiler aborts on such a sum in bfloat16.
    """

    def varying(a: Array) -> Array:
        if jax.typeof(a).dtype != jnp.bfloat16:
            return a
        wide, *_ = varying_alike([a.astype(jnp.float32), *jax.tree.leaves((plan, arrays))])
        return wide.astype(a.dtype)

    return jax.tree.map(varying, arrays)


def _on_current_mesh(a: Array) -> Array:
    """`a`, with the current mesh in its type.

    `auto_axes` fails to send a gradient back to an array that was made before the mesh was set. Any
    op gives its result the mesh, and XLA removes this one.
    """
    if not jax.typeof(a).sharding.mesh.empty:
        return a
    return jax.lax.select(jnp.ones((), bool), a, a)


def _with_outputs(plan: Any) -> Any:
    """Tell JAX that a symbolic length gives at least one window, which it cannot prove.

    Where it gives none, `_without_surplus` takes that window away again.
    """
    if isinstance(plan, (PatchPlan, FilterPlan)):
        return plan._replace(pool=_with_outputs(plan.pool))
    if not isinstance(plan, WindowPlan) or not any(is_symbolic(w.length) for w in plan.windows):
        return plan
    windows = [w._replace(outputs=jax.core.max_dim(w.outputs, 1)) for w in plan.windows]
    return plan._replace(windows=tuple(windows))


def _without_surplus(y: Array, shape: Shape) -> Array:
    for axis, length in enumerate(shape):
        if y.shape[axis] != length:
            y = take(y, jax.lax.iota(jnp.int32, jax.core.max_dim(length, 0)), axis)
    return y
