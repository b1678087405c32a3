"""A function `(groups, x)` as a reduction: the `Groups` that it is given, and checks on it."""

import dataclasses
import functools
import inspect
from collections.abc import Callable, Hashable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.extend.core import Literal
from jax.typing import ArrayLike

from jaxops._kernels.core.thresholds import MAX_REMEMBERED_FUNCTIONS
from jaxops._kernels.groups.grouping import Grouping
from jaxops._kernels.groups.guards import Guarded
from jaxops._kernels.groups.partitions import SegmentGroups
from jaxops._kernels.reductions.record import Groups, Reduction
from jaxops._kernels.routines.dispatch import observer
from jaxops._ops.checks import host, mixing, operands
from jaxops._plan.errors import BadType, BadValue
from jaxops._plan.segments import SegmentPlan
from jaxops._plan.sizes import Shape

Apply = Callable[..., Any]
"""`cells.apply`, by which a function's own reductions are checked and run."""
# Real shapes cannot always tell elements from results, and those of this trial can.
ELEMENTS: Shape = (mixing.ELEMENTS,)
RESULTS: Shape = (mixing.RESULTS,)


def is_own(reduction: Any) -> bool:
    module = f"{getattr(reduction, '__module__', None)}."
    is_foreign = module.startswith(("jax.", "jaxops._ops.", "numpy.", "torch."))
    if callable(reduction) and (
        is_foreign or inspect.isbuiltin(reduction) or _takes_one(reduction)
    ):
        raise BadType(
            f"reduction={getattr(reduction, '__name__', reduction)} is a function of arrays; "
            "pass a name such as 'mean', or your own function (groups, x)"
        )
    return callable(reduction)


def _takes_one(function: Any) -> bool:
    parameters = inspect.signature(function).parameters.values()
    return [p.kind == p.VAR_POSITIONAL for p in parameters] == [False]


class _CheckedGroups(Groups):
    def __init__(self, guarded: Guarded, apply: Apply) -> None:
        self._guarded, self._plan, self._apply = guarded, guarded.groups.plan, apply

    def _elements(self, name: str, value: Any) -> Array:
        advice = "pass elements, such as x or groups.expand(results)"
        return _shaped(f"groups.reduce's {name}", value, self._plan.shape, advice)

    @jax.named_scope(mixing.SCOPE)
    def reduce(self, values: Any, name: str, **options: Any) -> Array:
        if callable(name):
            raise BadType("groups.reduce takes a name; call the other function with (groups, x)")
        for key, value in options.items():
            is_several = key not in ("mask", "weights") and np.ndim(value) > 0
            if key == "return_indices" or is_several:
                what = f"several numbers in {key}=" if is_several else f"{key}="
                raise BadType(f"groups.reduce does not take {what}; it gives one result a group")
        for key in ("mask", "weights"):
            if options.get(key) is not None:
                options[key] = self._elements(key, options[key])
        mask = self._guarded.groups.mask
        if options.get("mask") is not None:
            mask = operands.flags(options["mask"]).astype(bool) & (True if mask is None else mask)
        if isinstance(values, (tuple, list)):  # a pair
            values = [self._elements("values", entry) for entry in values]
        else:
            values = self._elements("values", values)
        options |= {"mask": mask}
        y = self._apply(values, name, lambda _: self._plan, options)
        return self._guarded.results(y.reshape(self._plan.pooled_shape))

    @jax.named_scope(mixing.SCOPE)
    def expand(self, results: ArrayLike) -> Array:
        advice = "pass results, such as those of groups.reduce"
        y = _shaped("groups.expand's results", results, self._plan.pooled_shape, advice)
        return self._guarded.expand(y)

    @jax.named_scope(mixing.SCOPE)
    def count(self) -> Array:
        return self._guarded.results(self._guarded.groups.count(np.int32))


def _shaped(name: str, value: Any, shape: Shape, advice: str) -> Array:
    """An array of elements or of results, or one number for them all."""
    found = operands.array(name, value)
    if found.shape not in ((), shape):
        kind = {ELEMENTS: "elements", RESULTS: "results"}.get(found.shape, "not elementwise")
        raise BadValue(f"{name} are {kind}; {advice}")
    return jnp.broadcast_to(found, shape)


def on_any_groups(record: Reduction, apply: Apply) -> Reduction:
    """The reduction with a direct form, which gives its own form one partition at a time."""

    def form(groups: Grouping, x: Any, **options: Any) -> Any:
        def of_partition(groups: Grouping, x: Any) -> Any:
            def call(arrays: Any) -> Any:
                given = {"weights": arrays[1]} if "weights" in record.options else {}
                found = record.form(_CheckedGroups(guarded, apply), arrays[0], **options, **given)
                return jax.tree.map(guarded.results, found)

            guarded = Guarded(dataclasses.replace(groups, weights=None))
            return guarded.run(call, (x, groups.weights))

        return groups.as_partition(of_partition, x)

    return dataclasses.replace(record, form=form, is_direct=True)


class Trial(NamedTuple):
    dtypes: list[np.dtype]  # of the results
    closes_over_explicit_mesh: bool
    identity: Hashable  # equal for functions that compute the same, or `None` if that is not known


def try_out(record: Reduction, x: Any, apply: Apply) -> Trial:
    """Trace a user's function, which also shows whether it is well formed."""

    def trial(x: Any) -> Any:
        with jax.named_scope(mixing.SCOPE):
            plan = SegmentPlan(ELEMENTS, 0, RESULTS[0], ids=jnp.zeros(ELEMENTS, np.int32))
            groups = _CheckedGroups(Guarded(SegmentGroups(plan)), apply)
        found, structure = jax.tree.flatten(record.form(groups, x))
        if not found:
            raise BadValue("the reduction returned no array; return results, or a pytree of them")
        advice = "return one result a group, as groups.reduce gives"
        name = "the arrays that the reduction returned"
        return jax.tree.unflatten(structure, [_shaped(name, y, RESULTS, advice) for y in found])

    try:
        with observer(None):
            small = jax.tree.map(lambda a: jax.ShapeDtypeStruct(ELEMENTS, a.dtype), x)
            program, results = jax.make_jaxpr(trial, return_shape=True)(small)
    except (TypeError, ValueError) as error:
        if "broadcast" not in str(error) and "shapes" not in str(error):
            raise
        raise BadValue(
            f"the reduction combines arrays that do not line up ({error}, in a trial on "
            f"{mixing.ELEMENTS} elements in {mixing.RESULTS} groups); use groups.expand on results "
            "before they meet elements, and pass in x whatever varies by element"
        ) from error
    mixing.check_elementwise(program.jaxpr)
    meshes = [jax.typeof(value).sharding.mesh for value in program.consts]
    dtypes, is_explicit = [y.dtype for y in program.out_avals], any(m.explicit_axes for m in meshes)
    return Trial(dtypes, is_explicit, _identity(program, jax.tree.structure(results)))


def _identity(program: Any, structure: Any) -> Hashable:
    """The steps of a traced program and its constants, with its variables numbered in order.

    A step that holds a function, such as a rule for a derivative, equals no other.
    """
    numbers: dict[Any, int] = {}

    def contents(value: Any) -> Hashable:
        return jax.typeof(value), np.asarray(value).tobytes()

    def named(*atoms: Any) -> Hashable:
        return tuple(
            contents(a.val) if isinstance(a, Literal) else numbers.setdefault(a, len(numbers))
            for a in atoms
        )

    jaxpr = program.jaxpr
    if not all(
        host.values(value) is not None or _is_on_one_device(value) for value in program.consts
    ):
        return None
    inputs = named(*jaxpr.constvars, *jaxpr.invars)
    steps = [(e.primitive, *e.params.items(), named(*e.invars, *e.outvars)) for e in jaxpr.eqns]
    return inputs, *map(contents, program.consts), *steps, named(*jaxpr.outvars), structure


@dataclasses.dataclass(frozen=True)
class _Ignored:
    """A static argument that `jit` takes to be the same, whatever its value."""

    value: Any = dataclasses.field(compare=False)


def jitted_for(identity: Hashable, program: Callable[..., Any]) -> Callable[..., Any]:
    """`program` jitted, for a `reduction` that has this identity.

    `jit` would cache a user's function along with the values that it closes over, which may since
    have changed. So the identity is the key to the cache in its place.
    """

    def call(*arrays: Any, reduction: Reduction, **options: Any) -> Any:
        compile_anew = _compiled.__wrapped__
        run = (compile_anew if identity is None else _compiled)(program, identity, **options)
        return run(_Ignored(reduction), *arrays)

    return call


@functools.lru_cache(MAX_REMEMBERED_FUNCTIONS)
def _compiled(program: Callable[..., Any], _identity: Hashable, **options: Any) -> Any:
    def run(given: _Ignored, *arrays: Any) -> Any:
        return program(*arrays, reduction=given.value, **options)

    return jax.jit(run, static_argnums=0)


def _is_on_one_device(value: Any) -> bool:
    """Whether it is an array of numbers whose contents can be read now."""
    if isinstance(value, jax.core.Tracer) or not isinstance(value, Array):
        return False
    return len(value.devices()) == 1 and not jnp.issubdtype(value.dtype, jax.dtypes.extended)
