"""Routines: steps of a kernel whose method is chosen when the program is lowered.

JAX sees a routine as one primitive, and never looks inside. So its body may use anything that
compiles, with no thought for autodiff or `checkify`, and each platform lowers only its own method.
"""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple, TypeAlias

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.extend.core import Primitive
from jax.interpreters import ad, batching, mlir
from jax.sharding import NamedSharding, PartitionSpec

from jaxops._kernels import methods
from jaxops._plan.plans import Plan

Spec: TypeAlias = jax.ShapeDtypeStruct


def like_result(plan: Plan, x: Array, *_: Any, **__: Any) -> Spec:
    return Spec(plan.pooled_shape, x.dtype)


def like_input(plan: Plan, g: Array, *_: Any, **__: Any) -> Spec:
    return Spec(plan.shape, g.dtype)


class Routine:
    """`body(method, *arrays, **options)`, which is called as `(plan, *arrays, **options)`.

    `results` takes the arguments of the call, and gives the shapes and dtypes that it returns.
    The rules are set by `derivatives.py`, and take the options too.
    """

    def __init__(
        self, family: str, body: Callable[..., Any], results: Callable[..., Any] = like_result
    ) -> None:
        self.family, self.body, self.results = family, body, results
        # (plan, arrays, tangents) -> (results, tangents). A tangent that is zero is `None`.
        self.jvp: Callable[..., Any] = self.differentiate_plainly
        # (plan, cotangent, *arrays after the first) -> the cotangent of the first.
        self.transpose: Callable[..., Any] | None = None

    def __repr__(self) -> str:
        return f"{self.family}.{self.body.__name__.strip('_')}"

    def __call__(self, plan: Any, *arrays: Any, **options: Any) -> Any:
        if methods.is_portable():
            return self.plainly(plan, *arrays, **options)
        leaves, tree = jax.tree.flatten((plan, arrays))
        call = Call(self, tree, tuple(options.items()), methods.forced_method.value)
        results = routine_p.bind(*_varying_alike(leaves), call=call)
        return jax.tree.unflatten(
            jax.tree.structure(self.results(plan, *arrays, **options)), results
        )

    def plainly(self, plan: Any, *arrays: Any, **options: Any) -> Any:
        """The body under the portable method, which JAX can differentiate."""
        return self.body(methods.build("portable", plan), *arrays, **options)

    def differentiate_plainly(self, plan: Any, arrays: Any, tangents: Any, **options: Any) -> Any:
        plainly = functools.partial(self.plainly, plan, **options)
        return self(plan, *arrays, **options), tangent_of(plainly, arrays, tangents)


def tangent_of(function: Callable[..., Any], arrays: Any, tangents: Any) -> Any:
    """The tangent of `function(*arrays)`, in which arrays whose tangent is `None` are constants."""
    moving = {i: tangent for i, tangent in enumerate(tangents) if isinstance(tangent, Array)}

    def of_moving(moved: dict[int, Array]) -> Any:
        return function(*(moved.get(i, array) for i, array in enumerate(arrays)))

    return jax.jvp(of_moving, ({i: arrays[i] for i in moving},), (moving,))[1]


class Call(NamedTuple):
    """All that is static about one use of a routine."""

    routine: Routine
    tree: Any  # of (plan, arrays)
    options: tuple[tuple[str, Any], ...]
    forced: str | None
    mapped: int = 0  # the number of leading axes that `vmap` has added to every array

    def __repr__(self) -> str:
        return repr(self.routine)

    def arguments(self, leaves: Any) -> tuple[Any, ...]:
        plan, arrays = jax.tree.unflatten(self.tree, leaves)
        return plan, *arrays

    def run(self, function: Callable[..., Any], *args: Any) -> Any:
        """Apply a function of one example, with the method that was forced at the call."""
        for _ in range(self.mapped):
            function = jax.vmap(function)
        with methods.forced_method(self.forced):
            return function(*args)


def _varying_alike(arrays: list[Any]) -> list[Any]:
    """In a `shard_map`, make each array vary over all the mesh axes that any of them does."""
    if not jax.sharding.get_abstract_mesh().manual_axes:
        return arrays
    true = functools.reduce(lax.bitwise_and, [lax.full_like(a, True, bool, ()) for a in arrays])
    return [lax.select(true, a, a) for a in map(jnp.asarray, arrays)]


routine_p = Primitive("jaxops")
routine_p.multiple_results = True


@routine_p.def_abstract_eval
def _result_types(*types: Any, call: Call) -> list[Any]:
    examples = [Spec(t.shape[call.mapped :], t.dtype) for t in types]
    results = call.routine.results(*call.arguments(examples), **dict(call.options))
    first, batch = types[0], types[0].shape[: call.mapped]
    automatic = NamedSharding(first.sharding.mesh, PartitionSpec())
    return [
        first.update(shape=(*batch, *r.shape), dtype=r.dtype, weak_type=False, sharding=automatic)
        for r in jax.tree.leaves(results)
    ]


_compiled = jax.jit(routine_p.bind, static_argnames="call")


@routine_p.def_impl
def _run_eagerly(*leaves: Array, call: Call) -> list[Array]:
    with jax.disable_jit(False):
        return _compiled(*leaves, call=call)


def lowered(platform: str | None, *leaves: Array, call: Call) -> list[Array]:
    """What a call becomes on a platform."""

    def one_example(leaves: Any) -> list[Array]:
        plan, *arrays = call.arguments(leaves)
        dtype = jax.tree.leaves(arrays)[0].dtype
        name = methods.choose(call.routine.family, plan, dtype, platform)
        method = methods.build(name, plan, platform)
        return jax.tree.leaves(
            method.run(functools.partial(call.routine.body, **dict(call.options)), *arrays)
        )

    return call.run(one_example, leaves)


for _platform in (None, "cpu", "cuda", "rocm", "tpu"):
    _rule = mlir.lower_fun(functools.partial(lowered, _platform), multiple_results=True)
    mlir.register_lowering(routine_p, _rule, _platform)


def _jvp(leaves: Any, tangents: Any, *, call: Call) -> tuple[list[Array], list[Any]]:
    def one_example(leaves: Any, tangents: Any) -> tuple[list[Array], list[Any]]:
        (plan, *arrays), (_, *tangents) = call.arguments(leaves), call.arguments(tangents)
        results, tangents = call.routine.jvp(plan, arrays, tangents, **dict(call.options))
        structure: Any = jax.tree.structure(results)
        return jax.tree.leaves(results), structure.flatten_up_to(tangents)

    tangents = [None if isinstance(t, ad.Zero) else t for t in tangents]
    results, tangents = call.run(one_example, list(leaves), tangents)
    zeros = [ad.Zero(jax.typeof(result).to_tangent_aval()) for result in results]
    return results, [zero if t is None else t for t, zero in zip(tangents, zeros, strict=True)]


def _transpose(cotangents: Any, *leaves: Any, call: Call) -> list[Array | None]:
    def one_example(cotangent: Array, leaves: Any) -> Array:
        plan, _, *residuals = call.arguments(leaves)
        assert call.routine.transpose is not None
        return call.routine.transpose(plan, cotangent, *residuals, **dict(call.options))

    (cotangent,) = cotangents
    if isinstance(cotangent, ad.Zero):
        return [None] * len(leaves)
    known = [None if ad.is_undefined_primal(leaf) else leaf for leaf in leaves]
    result = call.run(one_example, cotangent, known)
    return [result if leaf is None else None for leaf in known]


def _batch(leaves: Any, axes: Any, *, call: Call) -> tuple[list[Array], list[int]]:
    size = next(a.shape[axis] for a, axis in zip(leaves, axes, strict=True) if axis is not None)
    leaves = [batching.bdim_at_front(a, axis, size) for a, axis in zip(leaves, axes, strict=True)]
    results = routine_p.bind(*leaves, call=call._replace(mapped=call.mapped + 1))
    return results, [0] * len(results)


ad.primitive_jvps[routine_p] = _jvp
ad.primitive_transposes[routine_p] = _transpose
batching.primitive_batchers[routine_p] = _batch
