"""Marks that a traced program carries, to say where each submodule and each of our ops is."""

from collections.abc import Callable
from typing import Any, NamedTuple, TypeAlias

import jax
from jax import Array
from jax.extend.core import Primitive
from jax.interpreters import ad, batching

from jaxops._plan.plans import Plan, View

Path: TypeAlias = tuple[str, ...]


class Entry(NamedTuple):
    """A call begins. The operands are its arguments."""

    path: Path
    name: str


class Exit(NamedTuple):
    """The latest call ends. The operands are its results."""


class Reading(NamedTuple):
    """One of our ops has run. The operands are its inputs, then its results."""

    views: tuple[View | None, ...]  # for each input axis
    targets: tuple[int, ...]  # the output axis that each becomes
    inputs: int


mark_p = Primitive("jaxops_mark")
mark_p.multiple_results = True
mark_p.def_impl(lambda *_, mark: [])
mark_p.def_abstract_eval(lambda *_, mark: [])
ad.primitive_jvps[mark_p] = lambda primals, _, *, mark: (mark_p.bind(*primals, mark=mark), [])


def _batch(_: Any, arrays: Any, axes: Any, *, mark: Any) -> tuple[list[Array], list[int]]:
    # A reading's axes are those of one example, and would be wrong for a batch of them.
    is_wrong = isinstance(mark, Reading) and any(axis is not None for axis in axes)
    return [] if is_wrong else mark_p.bind(*arrays, mark=mark), []


batching.fancy_primitive_batchers[mark_p] = _batch


def _leave(mark: Entry | Exit | Reading, values: Any) -> None:
    mark_p.bind(*(leaf for leaf in jax.tree.leaves(values) if isinstance(leaf, Array)), mark=mark)


def label(path: Path) -> str:
    """A path as people write it."""
    return ".".join(step.removeprefix("layers_") for step in path if step != "layers")


def marked_call(entry: Entry, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    _leave(entry, (args, kwargs))
    try:
        results = function(*args, **kwargs)
    except (TypeError, ValueError) as error:
        if entry.path and not any(
            "of the model" in note for note in getattr(error, "__notes__", ())
        ):
            error.add_note(f"In layer {label(entry.path)} of the model, {entry.name}.")
        raise
    _leave(Exit(), results)
    return results


def mark_op(plan: Plan, x: Any, results: Any) -> None:
    axes = tuple(range(len(plan.shape)))
    sources = plan.output_sharding(axes)  # an axis goes where its sharding goes
    targets = tuple(sources.index(axis) if axis in sources else axis for axis in axes)
    _leave(Reading(tuple(map(plan.view, axes)), targets, len(jax.tree.leaves(x))), (x, results))
