"""The two shapes that a family's derivative rule takes.

Reverse mode runs a backward pass that the family wrote, by the platform's method. Unlike with
`custom_vjp`, forward mode and higher derivatives work too.
"""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import jax
from jax import Array, lax

from jaxops._kernels import methods
from jaxops._kernels.routines import Routine, like_input, like_result, tangent_of

Body = Callable[..., Any]


def linear(
    family: str, forward: Body, backward: Body, curvature: Body | None = None
) -> tuple[Routine, Routine]:
    """A map that is linear in its first array, and its transpose.

    The other arrays are the same for both. They are constants, unless there is a `curvature`:
    `backward` again, as a function of `(plan, g, *others)` that JAX can differentiate.
    """
    there, back = Routine(family, forward, like_result), Routine(family, backward, like_input)
    there.transpose, back.transpose = back, there

    def rule(routine: Routine, plan: Any, arrays: Any, tangents: Any, **options: Any) -> Any:
        (first, *others), (along_first, *along_others) = arrays, tangents
        result, terms = routine(plan, *arrays, **options), []
        if along_first is not None:
            terms.append(routine(plan, along_first, *others, **options))
        if curvature and any(isinstance(tangent, Array) for tangent in along_others):
            smooth = functools.partial(curvature, plan, **options)
            if routine is there:
                smooth = functools.partial(apply_transpose, smooth, plan.pooled_shape)
            terms.append(tangent_of(functools.partial(smooth, first), others, along_others))
        return result, functools.reduce(lax.add, terms) if terms else None

    there.jvp, back.jvp = functools.partial(rule, there), functools.partial(rule, back)
    return there, back


def apply_transpose(function: Body, shape: Any, vector: Array, *others: Any) -> Array:
    """Apply to `vector` the transpose of `function(·, *others)`, whose input has `shape`."""
    example = lax.full_like(vector, 0, shape=shape)  # made from the vector, to vary as it does
    return jax.vjp(lambda v: function(v, *others), example)[1](vector)[0]


def tangent_from(backward: Body) -> Body:
    """The forward-mode body that is the transpose of a portable `backward` body."""

    def tangent(method: Any, dx: Array, *others: Any, **options: Any) -> Array:
        plain = functools.partial(backward, methods.build("portable", method.plan), **options)
        return apply_transpose(plain, method.plan.pooled_shape, dx, *others)

    return tangent


def nonlinear(
    family: str,
    forward: Body,
    state: Callable[..., Sequence[Any]],
    backward: Body,
    *,
    values: Body | None = None,
    tangent: Body | None = None,
    curvature: Body | None = None,
    by_exponent: Body | None = None,
    exact_reads: bool = True,
) -> Routine:
    """A function of `(x, mask, p)` with a hand-written first derivative. `p` may be `None`.

    Args:
        forward: `(method, x, mask, p) -> y, kept`. The tuple `kept` is for the backward pass.
        state: `(plan, x)` -> the shapes and dtypes of `kept`.
        backward: `(method, g, x, mask, p, kept) -> dx`.
        values: `y` alone, if that is cheaper.
        tangent: The transpose of `backward`, if JAX cannot derive it.
        curvature: For higher derivatives, as in `linear`, if JAX cannot differentiate `backward`.
        by_exponent: `(method, x, mask, p, kept) -> dy / dp`.
        exact_reads: Whether every read of `x`, in any of these, must give the very same numbers.
    """

    def reading(body: Body, at: int) -> Body:
        """`body`, whose array number `at` is `x`."""

        @functools.wraps(body)
        def stored(method: Any, *arrays: Any) -> Any:
            return method.store.reading(
                lambda x: body(method, *arrays[:at], x, *arrays[at + 1 :]), arrays[at]
            )

        return stored if exact_reads else body

    def value(method: Any, *arrays: Any) -> Array:
        return forward(method, *arrays)[0]

    def retraced(body: Body, plan: Any, *arrays: Any) -> Array:
        """`body`, with what was kept made anew, so that JAX sees how that depends on x and p."""
        method = methods.build("portable", plan)
        return body(method, *arrays[:-1], forward(method, *arrays[-4:-1])[1])

    routine = Routine(family, reading(values or value, 0))
    training = Routine(
        family, reading(forward, 0), lambda plan, x, *_: (like_result(plan, x), state(plan, x))
    )
    curvature = curvature or functools.partial(retraced, backward)
    tangent = tangent or tangent_from(backward)
    slope, _ = linear(family, reading(tangent, 1), reading(backward, 1), curvature)
    if by_exponent:
        exponent_slope = Routine(family, reading(by_exponent, 0))
        exponent_slope.jvp = lambda plan, arrays, tangents: (
            exponent_slope(plan, *arrays),
            tangent_of(functools.partial(retraced, by_exponent, plan), arrays, tangents),
        )

    def training_rule(plan: Any, arrays: Any, tangents: Any) -> Any:
        (y, kept), (dx, _, dp), terms = training(plan, *arrays), tangents, []
        if dx is not None:
            terms.append(slope(plan, dx, *arrays, kept))
        if dp is not None:
            terms.append(exponent_slope(plan, *arrays, kept) * dp.astype(y.dtype))
        return (y, kept), (functools.reduce(lax.add, terms), (None,) * len(kept))

    def rule(plan: Any, arrays: Any, tangents: Any) -> tuple[Array, Array]:
        (y, _), (dy, _) = training_rule(plan, arrays, tangents)
        return y, dy

    routine.jvp, training.jvp = rule, training_rule
    return routine
