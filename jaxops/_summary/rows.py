"""From a model's calls to the rows of its summary."""

import collections
import functools
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import jax

from jaxops._plan import arguments
from jaxops._summary.marks import Path, label
from jaxops._summary.memory import LayerMemory
from jaxops._summary.network import Network, check_optimizer, compiled_bytes, on_one_device
from jaxops._summary.reach import Reaches
from jaxops._summary.report import LayerSummary, ReceptiveField, Summary
from jaxops._summary.tracing import Call, size_in_bytes, trace

# These only rescale the weights of the module inside, so the two share a row.
WRAPPERS = ("WeightNorm", "SpectralNorm")


def summarise(network: Network, optimizer: Any, depth: Any) -> Summary:
    check_optimizer(optimizer)
    depth = None if depth is None else arguments.integer("depth", depth, 0)

    def traced(apply: Any) -> Any:
        return (bound := network._replace(apply=apply)), *trace(bound)

    network, root, image = on_one_device(traced, network.apply)
    calls = list(_frontier(root, depth))

    # A module that is wrapped keeps its parameters beside those of its wrapper, not within them.
    held = [(row, member.path) for row, call in enumerate(calls) for member in call.subtree()]

    def owner(path: Path) -> int | None:
        """The first row that holds a path, if any does."""
        return next((row for row, start in held if path[: len(start)] == start), None)

    parameters = _by_owner(network.parameters, lambda keys: owner(network.parameter_path(keys)))
    state = _by_owner(network.state, lambda keys: owner(network.state_path(keys)))
    paths = {keys for keys, _ in jax.tree.leaves_with_path(network.parameters)}

    def updater_owner(keys: Any) -> int | None:
        # An optimizer keeps copies of the parameters' tree, so a path ends in a parameter's.
        tails = (keys[start:] for start in range(len(keys)))
        return next((owner(network.parameter_path(tail)) for tail in tails if tail in paths), None)

    updater = _by_owner(
        optimizer and jax.eval_shape(optimizer.init, network.parameters), updater_owner
    )

    def memory(row: int | None, subtree: Sequence[Call]) -> LayerMemory:
        return LayerMemory(
            inputs=sum(call.inputs for call in subtree),
            outputs=sum(call.outputs for call in subtree),
            parameters=size_in_bytes(parameters[row]),
            state=size_in_bytes(state[row]),
            updater=size_in_bytes(updater[row]),
            working=max(
                (size for call in subtree for size in call.stored[: None if call.children else -1]),
                default=0,
            ),
            backward_working=max((call.scratch for call in subtree), default=0),
            cache=sum(call.cache for call in subtree),
        )

    def count(row: int | None) -> int:
        return sum(leaf.size for leaf in parameters[row])

    axes = _spatial_axes(len(image), [call.reaches for call in root.subtree()])
    layers = tuple(
        LayerSummary(
            call.name,
            _shape(call, network.inputs.has_open_batch),
            count(row),
            _field(call.reaches, axes, image),
            memory(row, list(call.subtree())),
            label(call.path),
        )
        for row, call in enumerate(calls)
    )
    in_rows = {id(member) for call in calls for member in call.subtree()}
    between = memory(None, [call for call in root.subtree() if id(call) not in in_rows])
    return Summary(
        layers, between, count(None), functools.partial(compiled_bytes, network, optimizer)
    )


def _frontier(call: Call, depth: int | None) -> Iterator[Call]:
    if depth == 0 or not call.children or call.name in WRAPPERS:
        yield call
        return
    for child in call.children:
        yield from _frontier(child, depth and depth - 1)


def _by_owner(tree: Any, owner: Callable[[Any], int | None]) -> dict[int | None, list[Any]]:
    groups = collections.defaultdict(list)
    for keys, leaf in jax.tree.leaves_with_path(tree):
        groups[owner(keys)].append(leaf)
    return groups


def _shape(call: Call, has_open_batch: bool) -> tuple[int | None, ...]:
    batch = call.reaches[0] if call.reaches else None
    axis = 0 if batch is None else None if batch.reduced else batch.axis or 0
    return tuple(
        None if has_open_batch and (at, n) == (axis, 1) else n
        for at, n in enumerate(call.output_shape)
    )


def _spatial_axes(rank: int, trail: Sequence[Reaches]) -> tuple[int, ...]:
    """All but the batch and the channels, which are last unless windows slide along that axis."""
    sliding = {
        axis
        for reaches in trail
        for axis, reach in enumerate(reaches)
        if reach and reach.axis is not None and (reach.start, reach.size, reach.step) != (0, 1, 1)
    }
    channels = next((axis for axis in (rank - 1, 1) if axis not in sliding), None)
    return tuple(axis for axis in range(1, rank) if axis != channels)


def _field(reaches: Reaches, axes: tuple[int, ...], shape: Sequence[int]) -> ReceptiveField | None:
    figures: list[tuple[int, int | None, float | None]] = []
    if not any(reaches) or len(reaches) != len(shape):
        return None
    for axis in axes:
        reach = reaches[axis]
        if reach is None:
            return None
        if reach.axis is None:
            seen = min(reach.start + reach.size, shape[axis]) - max(reach.start, 0)
            figures.append((seen, None, None))
        elif reach.merged_length:
            figures.append((reach.size, None, None))
        else:
            figures.append((reach.size, reach.step, reach.start + (reach.size - 1) / 2))
    size, step, offset = zip(*figures, strict=True) if figures else ((), (), ())
    return ReceptiveField(axes, size, step, offset)
