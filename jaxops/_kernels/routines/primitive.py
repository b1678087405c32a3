"""Routines: steps of an op whose method is chosen when the program is lowered.

JAX sees a routine as one primitive. So its body may use anything that compiles, with no thought for
`checkify`, and each platform lowers only its own method.
"""

import functools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, Generic, NamedTuple, TypeAlias, TypeVar

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.extend.core import Primitive
from jax.interpreters import ad, batching, mlir
from jax.sharding import NamedSharding, PartitionSpec

from jaxops._kernels.core.indexing import varying_alike
from jaxops._kernels.core.settings import ANY_SHARDS, Settings, is_portable
from jaxops._kernels.core.targets import Target
from jaxops._kernels.core.workarounds import CONFUSES_FILLS
from jaxops._kernels.methods import choice
from jaxops._kernels.methods.base import Method
from jaxops._plan.plans import Plan

Spec: TypeAlias = jax.ShapeDtypeStruct
P = TypeVar("P", bound=Plan)
M = TypeVar("M", bound=Method[Any])  # the interface of the methods for that kind of plan


@dataclass(frozen=True)
class Routine(Generic[P, M]):
    """A step that is called as `(plan, *arrays)`. A subclass's fields are its static options."""

    # Its results depend only on its first array, and take no work. So no method stores them, and
    # no `vmap` of the other arrays copies them.
    only_hands_on: ClassVar[bool] = False

    def body(self, method: M, /, *arrays: Any) -> Any:
        raise NotImplementedError

    def results(self, plan: P, /, *arrays: Any) -> Any:
        """The shapes and dtypes that the body returns."""
        return Spec(plan.pooled_shape, jax.tree.leaves(arrays)[0].dtype)

    def jvp(self, plan: P, arrays: Any, tangents: Any) -> tuple[Any, Any]:
        """The results and their tangents. A tangent that is zero is `None`."""
        return with_tangent(functools.partial(self.inlined, plan), arrays, tangents)

    def transpose(self, plan: P, cotangent: Any, *others: Any) -> Array:
        """The cotangent of the first array, for a routine that is linear in it."""
        raise NotImplementedError

    def merged_batch(self, plan: P, arrays: Any) -> Any:
        """A routine may do a `vmap` as one larger call. Its results then lead with that axis."""
        raise NotImplementedError

    def merges_batch(self, is_mapped: Sequence[bool]) -> bool:
        """Whether it does so, given which of the arrays are mapped."""
        return False

    def inlined(self, plan: P, *arrays: Any) -> Any:
        """The body, traced in place under the plain method, so that JAX can differentiate it."""
        return self.body(choice.plain_method(plan), *arrays)

    def __call__(self, plan: P, *arrays: Any) -> Any:
        if is_portable():
            return self.inlined(plan, *arrays)
        leaves, tree = jax.tree.flatten((plan, arrays))
        results = routine_p.bind(*varying_alike(leaves), call=Call(self, tree, Settings.current()))
        return jax.tree.unflatten(jax.tree.structure(self.results(plan, *arrays)), results)


def with_tangent(function: Callable[..., Any], arrays: Any, tangents: Any) -> tuple[Any, Any]:
    """`function(*arrays)` and its tangent. Arrays whose tangent is `None` are constants."""
    tree: Any
    leaves, tree = jax.tree.flatten(tuple(arrays))
    given = tree.flatten_up_to(tuple(tangents))
    moving = {i: tangent for i, tangent in enumerate(given) if tangent is not None}

    def of_moving(moved: dict[int, Array]) -> Any:
        return function(*tree.unflatten(moved.get(i, leaf) for i, leaf in enumerate(leaves)))

    results, tangents = jax.jvp(of_moving, ({i: leaves[i] for i in moving},), (moving,))
    return results, jax.tree.map(lambda t: None if t.dtype == jax.float0 else t, tangents)


class Call(NamedTuple):
    """All that is static about one use of a routine."""

    routine: Routine[Any, Any]
    tree: Any  # of (plan, arrays)
    settings: Settings
    # For each `vmap`, outermost first, which leaves it maps. Those have a leading axis for it.
    vmaps: tuple[tuple[bool, ...], ...] = ()

    def __repr__(self) -> str:
        return repr(self.routine)

    def arguments(self, leaves: Any) -> tuple[Any, ...]:
        plan, arrays = jax.tree.unflatten(self.tree, leaves)
        return plan, *arrays

    def depth(self, leaf: int, stop: int | None = None) -> int:
        """How many leading axes a leaf has for the `vmap`s before `stop`."""
        return sum(is_mapped[leaf] for is_mapped in self.vmaps[:stop])

    def run(self, function: Callable[..., Any], *lists: list[Any], result: Any = None) -> Any:
        """Apply `function(result, *lists)` to each example. Each list goes with the leaves."""
        for is_mapped in reversed(self.vmaps):
            axes = [0 if mapped else None for mapped in is_mapped]
            function = jax.vmap(function, (0, *[axes] * len(lists)))
        with self.settings.restored():
            return function(result, *lists)


routine_p = Primitive("jaxops")
routine_p.multiple_results = True


@routine_p.def_abstract_eval
def _result_types(*types: Any, call: Call) -> list[Any]:
    examples = [Spec(t.shape[call.depth(leaf) :], t.dtype) for leaf, t in enumerate(types)]
    firsts = [is_mapped.index(True) for is_mapped in call.vmaps]
    batch = [types[leaf].shape[call.depth(leaf, level)] for level, leaf in enumerate(firsts)]
    automatic = NamedSharding(types[0].sharding.mesh, PartitionSpec())
    like = functools.partial(types[0].update, weak_type=False, sharding=automatic)
    results = jax.tree.leaves(call.routine.results(*call.arguments(examples)))
    return [like(shape=(*batch, *result.shape), dtype=result.dtype) for result in results]


_compiled = jax.jit(routine_p.bind, static_argnames="call")


@routine_p.def_impl
def _run_eagerly(*leaves: Array, call: Call) -> list[Array]:
    with jax.disable_jit(False):
        return _compiled(*leaves, call=call)


def lowered(
    platform: str | None, *leaves: Array, call: Call, is_one_cpu: bool = False
) -> list[Array]:
    """What a call becomes on a platform."""

    def one_example(_: None, leaves: Any) -> list[Array]:
        plan, *arrays = call.arguments(leaves)
        dtype = jax.tree.leaves(arrays)[0].dtype
        target = Target.current().on(platform, is_one_cpu=is_one_cpu)
        method = choice.method_for(plan, dtype, target)
        if call.routine.only_hands_on:
            return jax.tree.leaves(call.routine.body(method, *arrays))
        return jax.tree.leaves(method.run(call.routine.body, *arrays))

    if CONFUSES_FILLS and call.settings.shards > 1:
        leaves = tuple(map(lax.optimization_barrier, leaves))
    return call.run(one_example, list(leaves))


def _lower(platform: str | None, context: Any, *operands: Any, call: Call) -> Any:
    module, settings = context.module_context, call.settings
    devices, for_export = _devices(module.axis_context), module.lowering_parameters.for_export
    if not settings.has_mesh:  # a constraint or the shardings of a `jit` may still split an axis
        settings = settings._replace(shards=devices)
    if for_export and devices == 1:  # such an export may be called on any sharding
        settings = settings._replace(shards=ANY_SHARDS)
    # An export passes its platform and its symbolic sizes to every function in it, as integers
    # whose width depends on 64-bit mode. That mode must therefore be the export's, and not the
    # call's, unless the call has 64-bit arrays.
    outer = settings._replace(x64=Settings.current().x64) if for_export else settings
    if all(a.dtype.itemsize <= 4 for a in (*context.avals_in, *context.avals_out)):
        settings = outer
    # An export cannot hold a compiled kernel. On several devices, XLA cannot partition one, and
    # would send all of its operands to every device.
    is_one_cpu = platform == "cpu" and devices == 1 and not for_export

    def body(*leaves: Array) -> list[Array]:
        with settings.restored():
            own = call._replace(settings=settings)
            return lowered(platform, *leaves, call=own, is_one_cpu=is_one_cpu)

    # The primitives in the body may trace functions of their own while they are lowered.
    with outer.restored():
        return mlir.lower_fun(body)(context, *operands)


def _devices(axis_context: Any) -> int:
    """Among how many XLA may split what is lowered, beyond what a `shard_map` has."""
    if not hasattr(axis_context, "manual_axes"):
        # If JAX renames this, the guards for sharding must stay on.
        return getattr(axis_context, "num_devices", ANY_SHARDS)
    lengths = axis_context.mesh.shape
    return math.prod(n for name, n in lengths.items() if name not in axis_context.manual_axes)


def _jvp(leaves: Any, tangents: Any, *, call: Call) -> tuple[list[Array], list[Any]]:
    def one_example(_: None, leaves: Any, tangents: Any) -> tuple[list[Array], list[Any]]:
        (plan, *arrays), (_, *tangents) = call.arguments(leaves), call.arguments(tangents)
        results, tangents = call.routine.jvp(plan, arrays, tangents)
        structure: Any = jax.tree.structure(results)
        return jax.tree.leaves(results), structure.flatten_up_to(tangents)

    tangents = [None if isinstance(t, ad.Zero) else t for t in tangents]
    results, tangents = call.run(one_example, list(leaves), tangents)
    zeros = [ad.Zero(jax.typeof(result).to_tangent_aval()) for result in results]
    return results, [zero if t is None else t for t, zero in zip(tangents, zeros, strict=True)]


def _transpose(cotangents: Any, *leaves: Any, call: Call) -> list[Array | None]:
    def one_example(cotangents: list[Array], leaves: Any) -> list[Array]:
        plan, _, *others = call.arguments(leaves)
        cotangent = cotangents[0] if len(cotangents) == 1 else tuple(cotangents)
        return jax.tree.leaves(call.routine.transpose(plan, cotangent, *others))

    if all(isinstance(cotangent, ad.Zero) for cotangent in cotangents):
        return [None] * len(leaves)
    _, linear, *_ = call.arguments(range(len(leaves)))
    linear = jax.tree.leaves(linear)
    is_unknown = [i in linear or ad.is_undefined_primal(leaf) for i, leaf in enumerate(leaves)]
    known = [None if unknown else leaf for unknown, leaf in zip(is_unknown, leaves, strict=True)]
    found: list[Array | None] = [None] * len(leaves)
    each = call.run(one_example, known, result=list(map(ad.instantiate_zeros, cotangents)))
    for i, g in zip(linear, each, strict=True):
        shared = [level for level, is_mapped in enumerate(call.vmaps) if not is_mapped[i]]
        if ad.is_undefined_primal(leaves[i]):
            found[i] = g.sum(shared) if shared else g
    return found


def _batch(_: Any, leaves: Any, axes: Any, *, call: Call) -> tuple[list[Array], list[int | None]]:
    is_mapped = tuple(axis is not None for axis in axes)

    def moved_to(places: Sequence[int]) -> list[Array]:
        moves = zip(leaves, axes, places, strict=True)
        return [a if axis is None else jnp.moveaxis(a, axis, place) for a, axis, place in moves]

    def merged(_: None, leaves: Any) -> list[Array]:
        plan, *arrays = call.arguments(leaves)
        return jax.tree.leaves(call.routine.merged_batch(plan, arrays))

    def inlined(_: None, leaves: Any) -> list[Array]:
        return jax.tree.leaves(call.routine.inlined(*call.arguments(leaves)))

    axis: int | None
    if not any(is_mapped):
        results, axis = routine_p.bind(*leaves, call=call), None
    elif call.routine.only_hands_on and not call.arguments(is_mapped)[1]:
        # What is mapped is not read, so anything of one example's shape can stand for it.
        stand_ins = [a if at is None else a.any(at) for a, at in zip(leaves, axes, strict=True)]
        results, axis = call.run(inlined, stand_ins), None
    elif call.routine.merges_batch(is_mapped):
        inside = moved_to([call.depth(leaf) for leaf in range(len(leaves))])
        results, axis = call.run(merged, inside), len(call.vmaps)
    else:
        wider = call._replace(vmaps=(is_mapped, *call.vmaps))
        results, axis = routine_p.bind(*moved_to([0] * len(leaves)), call=wider), 0
    return results, [axis] * len(results)


for _platform in (None, "cpu", "cuda", "rocm", "tpu"):
    mlir.register_lowering(routine_p, functools.partial(_lower, _platform), _platform)
ad.primitive_jvps[routine_p] = _jvp
ad.primitive_transposes[routine_p] = _transpose
batching.fancy_primitive_batchers[routine_p] = _batch
