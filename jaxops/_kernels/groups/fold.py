"""The one routine that runs any statistic on any groups, with its derivatives.

All that statistics share is here: the choice among a compiled kernel, two passes and merging; the
barriers; `min_count` and `empty`; and keeping NaN out of derivatives.
"""

import functools
import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxops._kernels.core.arithmetic import nan_where
from jaxops._kernels.core.dtypes import real_dtype, wide_dtype, widened
from jaxops._kernels.core.monoids import Op, Parts, Term, added, blanked
from jaxops._kernels.groups.grouping import Grouping
from jaxops._kernels.groups.kinds import grouping_of
from jaxops._kernels.methods import choice
from jaxops._kernels.methods.base import GroupPlan, Reducer, everywhere
from jaxops._kernels.routines.barriers import DifferentiableBarrier
from jaxops._kernels.routines.derivatives import Linear
from jaxops._kernels.routines.primitive import Routine, Spec, with_tangent
from jaxops._kernels.statistics.base import Elements, Statistic


def fold(statistic: Statistic, groups: Grouping, x: Any, parameter: Any = None) -> Array:
    """The statistic of each group. It is `groups.empty` where a group has too little, if given."""

    def of(groups: Grouping, x: Any) -> Array:
        elements = Elements(x, groups.mask, groups.weights, parameter, groups.decay)
        empty = None if groups.empty is None else jnp.asarray(groups.empty)
        return Fold(statistic, groups.min_count)(groups.plan, elements, empty)

    if groups.merges and not (groups.has_large_tiles and statistic.has_two_passes):
        return of(groups, x)
    return groups.as_partition(of, x)


@dataclass(frozen=True)
class Fold(Routine[GroupPlan, Reducer[Any]]):
    """`(elements, empty)` gives the results."""

    statistic: Statistic
    min_count: int

    def results(self, plan: GroupPlan, elements: Elements, *_: Any) -> Spec:
        return Spec(plan.pooled_shape, self.statistic.dtype(elements))

    def body(self, method: Reducer[Any], elements: Elements, empty: Array | None) -> Array:
        y = method.compiled_result(self.statistic, elements, self.min_count, empty)
        if y is not None:
            return y.astype(self.statistic.dtype(elements))
        return self._results_alone(method, elements, empty)[0]

    def _results_alone(
        self, method: Reducer[Any], elements: Elements, empty: Array | None
    ) -> tuple[Array, Array]:
        """`finished`, from a summary that has nothing for derivatives and is not kept."""
        values = Fold(self.statistic.for_values(), self.min_count)

        def finish(summary: Parts, count: Callable[[], Array], here: Any) -> tuple[Array, Array]:
            return values.finished(summary, count, elements, jax.tree.map(here, empty))

        y, live = _summary(values.statistic, method, elements, finish)
        return jnp.broadcast_to(y, method.plan.pooled_shape), live

    def finished(
        self, summary: Parts, count: Callable[[], Array], elements: Elements, empty: Array | None
    ) -> tuple[Array, Array]:
        """The results, and which groups are *live*, that is, have a result of their own."""
        y = self.statistic.finish(summary, elements).astype(self.statistic.dtype(elements))
        live = jnp.ones((1,) * y.ndim, bool)
        if empty is not None:
            is_defined = self.statistic.is_defined(summary)
            if is_defined is None or self.min_count > 1:
                found = self.statistic.count(summary)
                found = count() if found is None else found
                live = found >= np.array(self.min_count, found.dtype)
            live = live if is_defined is None else live & is_defined
            y = jnp.where(live, y, empty.astype(y.dtype))
        return y, live

    def inlined(self, plan: GroupPlan, *arrays: Any) -> Array:
        """JAX's own derivatives multiply what is not needed by 0, so that must not be NaN."""
        elements, empty = arrays
        groups, method = grouping_of(plan, elements.mask), choice.plain_method(plan)
        elements = _without_unused(groups, elements)
        clean, is_nan = _without_nan(elements)
        if is_nan is None or not plan.overlaps or method.target.is_for_onnx:
            return self.body(method, elements, empty)
        # An element may be in one group whose result is used, and in another whose result is not.
        y, live = self._results_alone(method, clean, empty)
        has_nan = groups.sum(is_nan.astype(np.int32)) > 0
        return nan_where(has_nan & live, y)

    def jvp(self, plan: GroupPlan, arrays: Any, tangents: Any) -> tuple[Array, Array | None]:
        if not self.statistic.has_pullback:
            return super().jvp(plan, arrays, tangents)
        (y, *_), (dy, *_) = _WithSummary(self).jvp(plan, arrays, tangents)
        return y, dy


@dataclass(frozen=True)
class _WithSummary(Routine[GroupPlan, Reducer[Any]]):
    """The forward pass in training. It also gives the summary, and which groups are live."""

    fold: Fold

    def results(self, plan: GroupPlan, elements: Elements, *_: Any) -> Any:
        dtypes = self.fold.statistic.summary_dtypes(elements)
        summary = tuple(Spec(plan.pooled_shape, dtype) for dtype in dtypes)
        return self.fold.results(plan, elements), summary, Spec(plan.pooled_shape, bool)

    def body(self, method: Reducer[Any], elements: Elements, empty: Array | None) -> Any:
        summary = method.reused(_summary(self.fold.statistic, method, elements))
        count = grouping_of(method.plan, elements.mask).count
        y, live = self.fold.finished(summary, count, elements, empty)
        if method.has_compiled_gradient(self.fold.statistic, elements):
            # That kernel needs no summary. If the result does not either, XLA drops it.
            y = self.fold.body(method, elements, empty)
        shape = method.plan.pooled_shape
        return jax.tree.map(lambda a: jnp.broadcast_to(a, shape), (y, summary, live))

    def jvp(self, plan: GroupPlan, arrays: Any, tangents: Any) -> tuple[Any, Any]:
        (elements, _), (moved, moved_empty) = arrays, tangents
        y, summary, live = self(plan, *arrays)
        structure: Any = jax.tree.structure(elements)
        moving = {i: t for i, t in enumerate(structure.flatten_up_to(moved)) if t is not None}
        terms = [] if moved_empty is None else [jnp.where(live, 0, moved_empty.astype(y.dtype))]
        if moving:
            derivative = _Derivative(self.fold, tuple(moving))
            terms.append(derivative(plan, tuple(moving.values()), elements, summary, live))
        return (y, summary, live), (added(terms), (None,) * len(summary), None)


@dataclass(frozen=True)
class _Derivative(Linear[GroupPlan, Reducer[Any]]):
    """`(tangents, elements, summary, live)` gives the tangent of the results.

    The tangents are those of some leaves of the elements. Transposed, it gives their cotangents.
    """

    fold: Fold
    moving: tuple[int, ...]

    def results(self, plan: GroupPlan, _: Any, elements: Elements, *__: Any) -> Any:
        if not self.is_transposed:
            return self.fold.results(plan, elements)
        return tuple(Spec(a.shape, a.dtype) for a in self._moving(elements))

    def _moving(self, tree: Any) -> list[Any]:
        return [jax.tree.leaves(tree)[leaf] for leaf in self.moving]

    def _wanted(self, elements: Elements) -> Elements:
        """For each leaf, whether it moves."""
        structure: Any = jax.tree.structure(elements)
        return jax.tree.unflatten(
            structure, [i in self.moving for i in range(structure.num_leaves)]
        )

    def _statistic(self, plan: GroupPlan, elements: Elements, statistic: Statistic) -> Statistic:
        wanted = self._wanted(elements)
        statistic = statistic if plan.overlaps else statistic.for_disjoint_groups()
        weights_move = any(jax.tree.leaves((wanted.weights, wanted.decay)))
        return statistic.for_gradient_of_weights() if weights_move else statistic

    def _cotangents(
        self,
        statistic: Statistic,
        method: Any,
        g: Array,
        elements: Elements,
        summary: Parts,
        used: Array,
    ) -> tuple[Array, ...]:
        found = _pullback(statistic, method, g, elements, summary, used, self._wanted(elements))
        return self._fitted(found, elements)

    def _fitted(self, found: Elements, elements: Elements) -> tuple[Array, ...]:
        """The cotangents that are wanted, in the shapes and dtypes of their arrays."""
        structure: Any = jax.tree.structure(elements)
        leaves = structure.flatten_up_to(found)
        return tuple(map(_summed_like, [leaves[i] for i in self.moving], self._moving(elements)))

    def forward(
        self, method: Reducer[Any], tangents: Any, elements: Elements, summary: Parts, live: Array
    ) -> Array:
        plan, tangents = method.plan, jax.tree.leaves(tangents)
        statistic = self._statistic(plan, elements, self.fold.statistic)
        result = self.fold.results(plan, elements)

        def tangent(elements: Elements) -> Array:
            if (dy := statistic.tangent(method.fold, tangents[0], summary, elements)) is not None:
                return Op.SUM.masked(dy, live).astype(result.dtype)
            # A group with NaN is left out of the transpose, where it would reach its neighbours.
            plain, is_spoilt = (
                choice.plain_method(plan, DifferentiableBarrier()),
                statistic.is_spoilt(summary),
            )
            backward = functools.partial(self._cotangents, statistic, plain)
            used = live & ~is_spoilt
            dy = _transposed(lambda g: backward(g, elements, summary, used), result, tangents)
            return jnp.where(live & is_spoilt, math.nan, dy)

        return _with_exact_reads(statistic, method, elements, tangent)

    def backward(
        self, method: Reducer[Any], g: Array, elements: Elements, summary: Parts, live: Array
    ) -> tuple[Array, ...]:
        statistic = self._statistic(method.plan, elements, self.fold.statistic)
        wanted = self._wanted(elements)
        found = method.compiled_gradient(statistic, g, elements, self.fold.min_count, wanted)
        if found is not None:
            return self._fitted(found, elements)
        # A group whose cotangent is 0 is not used, so its NaN must reach no element. That is still
        # linear in the cotangent, wherever the derivative is finite.
        used = live & (g != 0)

        def cotangents(elements: Elements) -> tuple[Array, ...]:
            return self._cotangents(statistic, method, g, elements, summary, used)

        return _with_exact_reads(statistic, method, elements, cotangents)

    def through_others(self, plan: GroupPlan, arrays: Any, tangents: Any) -> list[Any]:
        """Higher orders: JAX differentiates the pullback, with a summary that is made anew."""
        (vector, elements, _, live), (_, moved, *_) = arrays, tangents
        if not jax.tree.leaves(moved):
            return []
        statistic = self._statistic(plan, elements, self.fold.statistic.for_higher_orders())
        plain, groups = choice.plain_method(plan), grouping_of(plan, elements.mask)

        def backward(given: Elements, g: Array) -> tuple[Array, ...]:
            only = live if self.fold.min_count > 1 else None
            elements = _without_nan(_without_unused(groups, given, only))[0]
            if statistic.has_pullback:
                summary, wanted = _summary(statistic, plain, elements), self._wanted(given)
                found = _pullback(statistic, plain, g, elements, summary, live, wanted)
                return self._fitted(found, given)
            values = functools.partial(Fold(statistic, 1).body, plain, empty=None)
            (dx,) = jax.vjp(lambda x: values(elements._replace(x=x)), elements.x)[1](g)
            return (Op.SUM.masked(dx, groups.taking_part()),)

        def applied(elements: Elements) -> Any:
            if self.is_transposed:
                return backward(elements, vector)
            result = self.fold.results(plan, elements)
            return _transposed(
                functools.partial(backward, elements), result, jax.tree.leaves(vector)
            )

        return [with_tangent(applied, [elements], [moved])[1]]


def _summary(
    statistic: Statistic,
    method: Any,
    elements: Elements,
    finish: Callable[[Parts, Callable[[], Array], Any], Any] | None = None,
) -> Any:
    """By the method's own way if it has one, else in two passes if it can, else by merging.

    Given `finish(summary, count, here)`, it returns only what that gives. The summary then need not
    be stored.
    """
    groups = grouping_of(method.plan, elements.mask)

    def lifted(_: Array, elements: Elements) -> Parts:
        parts = enumerate(statistic.lift(elements))
        return tuple(method.flags(p) if n in statistic.flag_parts else p for n, p in parts)

    def counts() -> Array:
        return groups.count(real_dtype(wide_dtype(statistic.dtype(elements))))

    def of_parts(parts: Parts, here: Any = everywhere, counts: Any = counts) -> Any:
        def count() -> Array:
            return here(counts())

        summary = statistic.summarised(parts, count, elements)
        return finish(summary, count, here) if finish else summary

    def merged(elements: Elements) -> Any:
        if groups.is_partition and method.takes_two_passes(statistic):
            return of_parts(statistic.two_passes(_Passes(method, groups), elements))
        walk, elements, _ = _decayed(statistic, method, elements)
        monoid = statistic.monoid(elements)
        arrays = elements.first, elements._replace(parameter=None, decay=None)
        if finish:
            of_some = functools.partial(of_parts, counts=functools.cache(counts))
            return walk.fold_for_one_result(monoid, of_some, lifted, *arrays)
        return of_parts(walk.fold(monoid, lifted, *arrays))

    if parts := method.parts_at_once(statistic, elements):
        return of_parts(parts)
    return _with_exact_reads(statistic, method, elements, merged)


def _pullback(
    statistic: Statistic,
    method: Any,
    g: Array,
    elements: Elements,
    summary: Parts,
    used: Array,
    wanted: Elements,
) -> Elements:
    """The cotangents of the elements, from those of the groups that are `used`."""
    shape, g = method.plan.pooled_shape, Op.SUM.masked(g, used)
    own = tuple(jnp.broadcast_to(Op.SUM.masked(part, used), shape) for part in summary)
    walk, _, put_off = _decayed(statistic, method, elements)
    pulls = statistic.pulls(elements)
    pull = blanked(pulls, statistic.pull(g, own, elements), used)
    pull = walk.spread(pulls, walk.reused(tuple(jnp.broadcast_to(part, shape) for part in pull)))

    def kept(a: Array) -> Array:
        return jnp.broadcast_to(Op.SUM.masked(a, elements.mask), method.plan.shape)

    found = elements._replace(x=jax.tree.map(kept, statistic.gradient(pull, elements)))
    if wanted.weights:
        found = found._replace(weights=kept(statistic.by_weight(pull, elements, 1 / put_off)))
    if elements.decay is not None and wanted.decay and wanted.decay.factor:
        earlier, factor = tuple(map(walk.before, summary)), elements.decay.factor
        by_logarithm = statistic.by_decay(pull, earlier, walk.decay.factor, elements)
        if (has_weight := _has_weight(elements)) is not None:
            by_logarithm = walk.over_gaps(by_logarithm, has_weight)
        by_factor = Op.SUM.masked(by_logarithm, factor > 0) / jnp.where(factor > 0, factor, 1)
        found = found._replace(decay=elements.decay._replace(factor=by_factor))
    if wanted.parameter:
        slope = _by_parameter(statistic, method, elements, summary)
        found = found._replace(parameter=widened(g) * Op.SUM.masked(slope, used))
    return found


def _by_parameter(statistic: Statistic, method: Any, elements: Elements, summary: Parts) -> Array:
    groups = grouping_of(method.plan, elements.mask)
    if groups.is_partition:
        slope = statistic.by_parameter(_Passes(method, groups), summary, elements)
        if slope is not None:
            return slope

    def values(parameter: Array) -> Array:
        moved = elements._replace(parameter=parameter)
        return statistic.finish(_summary(statistic, method, moved), moved)

    return jax.jvp(values, [elements.parameter], [jnp.ones_like(elements.parameter)])[1]


def _decayed(statistic: Statistic, method: Any, elements: Elements) -> tuple[Any, Elements, Any]:
    """The method with the elements' decay, the elements for it, and the decay that is put off."""
    if elements.decay is None:
        return method, elements, 1
    if (has_weight := _has_weight(elements)) is None:
        return method.decayed(elements.decay), elements, 1
    least = statistic.least_decay(elements.decay.factor.dtype)
    method, put_off = method.across_gaps(elements.decay, has_weight, least)
    # In a gap the past has not been aged yet, so a weight there must count for more. The weights in
    # a gap are 0, so this changes only their derivatives.
    if elements.weights is not None:
        elements = elements._replace(weights=elements.weights / lax.stop_gradient(put_off))
    return method, elements, put_off


def _has_weight(elements: Elements) -> Array | None:
    weights, mask = elements.weights, elements.mask
    return mask if weights is None else Op.SUM.masked(weights != 0, mask)


def _with_exact_reads(
    statistic: Statistic, method: Reducer[Any], elements: Elements, function: Callable[..., Any]
) -> Any:
    """`function(elements)`, in which every read of an element or a weight gives the same number."""
    if not statistic.needs_exact_reads:
        return function(elements)

    def of(arrays: Any) -> Any:
        return function(elements._replace(x=arrays[0], weights=arrays[1]))

    return method.barrier.with_materialized(of, (elements.x, elements.weights))


def _without_unused(groups: Grouping, elements: Elements, live: Array | None = None) -> Elements:
    x, weights = jax.tree.map(lambda a: groups.zero_unused(a, live), (elements.x, elements.weights))
    return elements._replace(x=x, weights=weights)


def _without_nan(elements: Elements) -> tuple[Elements, Array | None]:
    """The elements with 1 for each NaN in `x`, and where those were."""
    floats = [x for x in jax.tree.leaves(elements.x) if jnp.issubdtype(x.dtype, jnp.inexact)]
    if not floats:
        return elements, None
    x = jax.tree.map(lambda x: jnp.where(x != x, jnp.ones((), x.dtype), x), elements.x)
    return elements._replace(x=x), functools.reduce(jnp.logical_or, [x != x for x in floats])


def _transposed(linear: Callable[[Array], Any], argument: Spec, cotangents: Any) -> Array:
    zeros = lax.full_like(cotangents[0], 0, argument.dtype, argument.shape)
    return jax.vjp(linear, zeros)[1](tuple(cotangents))[0]


def _summed_like(g: Array, a: Array) -> Array:
    """The cotangent of an array that was broadcast."""
    g = g.sum(range(g.ndim - a.ndim), g.dtype)
    axes = [axis for axis in range(a.ndim) if a.shape[axis] == 1 != g.shape[axis]]
    return jnp.broadcast_to(g.sum(axes, g.dtype, keepdims=True), a.shape).astype(a.dtype)


class _Passes:
    """`statistics.base.Passes`, by the method of a partition."""

    def __init__(self, method: Reducer[Any], groups: Grouping) -> None:
        self.method, self.groups = method, groups
        self.count, self.total = groups.count, groups.sum

    def sum(self, term: Callable[..., Array], *arrays: Any) -> Array:
        return self.method.reduce(Op.SUM, term, *arrays)

    def sums(self, term: Term, *arrays: Any) -> Parts:
        return self.method.fold(Op.SUM, term, *arrays)

    def max(self, term: Callable[..., Array], *arrays: Any) -> Array:
        return self.method.reduce(Op.MAX, term, *arrays)

    def sample(self, x: Array, weights: Array | None) -> Array:
        groups = self.groups
        return groups.first(x) if weights is None else groups.at_extreme(Op.MAX, weights, x)[0]

    def look_up(self, *results: Array) -> Parts:
        # Without the barrier, XLA would compute each result again for every one of its elements.
        return self.method.spread(Op.SUM, self.method.reused(results))
