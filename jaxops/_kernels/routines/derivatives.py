"""The two shapes that a hand-written derivative takes.

Reverse mode runs a backward pass of our own, by the platform's method. Unlike with `custom_vjp`,
forward mode and higher derivatives work too.
"""

import dataclasses
import functools
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple, Self, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxops._kernels.core.dtypes import wide_dtype, widened
from jaxops._kernels.core.monoids import Op, Parts
from jaxops._kernels.methods import choice
from jaxops._kernels.methods.base import GroupPlan, Reducer
from jaxops._kernels.routines.membership import taking_part
from jaxops._kernels.routines.primitive import M, P, Routine, Spec, with_tangent

R = TypeVar("R", bound=Reducer[Any])


@dataclass(frozen=True, kw_only=True)
class Linear(Routine[P, M]):
    """A map that is linear in its first array. Its transpose takes the same other arrays."""

    is_transposed: bool = False

    def forward(self, method: M, x: Array, /, *others: Any) -> Array:
        raise NotImplementedError

    def backward(self, method: M, g: Array, /, *others: Any) -> Array:
        raise NotImplementedError

    def through_others(self, plan: P, arrays: Any, tangents: Any) -> list[Array]:
        """The terms of the tangent that come from the other arrays, unless those are constants."""
        return []

    @property
    def transposed(self) -> Self:
        return dataclasses.replace(self, is_transposed=not self.is_transposed)

    def body(self, method: M, *arrays: Any) -> Array:
        return (self.backward if self.is_transposed else self.forward)(method, *arrays)

    def results(self, plan: P, *arrays: Any) -> Spec:
        return Spec(plan.shape if self.is_transposed else plan.pooled_shape, arrays[0].dtype)

    def jvp(self, plan: P, arrays: Any, tangents: Any) -> tuple[Array, Array | None]:
        y = self(plan, *arrays)
        terms = [] if tangents[0] is None else [self(plan, tangents[0], *arrays[1:])]
        terms += self.through_others(plan, arrays, tangents)
        return y, functools.reduce(lax.add, terms) if terms else None

    def transpose(self, plan: P, cotangent: Array, *others: Any) -> Array:
        return self.transposed(plan, cotangent, *others)


class Inputs(NamedTuple):
    x: Any
    mask: Array | None = None
    parameter: Any = None  # such as an exponent


@dataclass(frozen=True)
class Nonlinear(Routine[GroupPlan, R]):
    """A reduction of `Inputs` whose forward pass leaves *residuals* for its backward pass."""

    # Whether every read of `x` must give the very same numbers.
    exact_reads: ClassVar[bool] = True
    # Whether it has second derivatives, which a reduction that picks elements does not.
    is_curved: ClassVar[bool] = True

    def forward(self, method: R, inputs: Inputs) -> tuple[Array, Parts]:
        """The result and the residuals."""
        raise NotImplementedError

    def residuals(self, plan: GroupPlan, x: Array) -> tuple[Spec, ...]:
        """The shapes and dtypes of the residuals, which are the same for every method."""
        raise NotImplementedError

    def backward(self, method: R, g: Array, inputs: Inputs, residuals: Parts) -> Array:
        raise NotImplementedError

    def values(self, method: R, inputs: Inputs) -> Array:
        """The result alone."""
        return self.forward(method, inputs)[0]

    def tangent(self, method: R, dx: Array, inputs: Inputs, residuals: Parts) -> Array:
        """The transpose of `backward`. Where groups overlap, this one mixes their NaN."""
        plain = choice.plain_method(method.plan)
        backward = functools.partial(self.backward, plain, inputs=inputs, residuals=residuals)
        example = lax.full_like(dx, 0, wide_dtype(dx.dtype), method.plan.pooled_shape)
        return jax.vjp(backward, example)[1](widened(dx))[0]

    def by_parameter(self, method: R, inputs: Inputs, residuals: Parts) -> Array:
        """The derivative of each result by the parameter."""
        raise NotImplementedError

    def smooth_backward(self, plain: R, g: Array, inputs: Inputs) -> Array:
        """`backward` as JAX should differentiate it, with residuals made anew from the inputs."""
        return self.backward(plain, g, inputs, self.forward(plain, inputs)[1])

    def read_backward(self, plan: GroupPlan, inputs: Inputs) -> Inputs:
        """Those inputs that the derivatives read, and that JAX so has to keep."""
        return inputs

    def with_materialized(
        self, method: R, inputs: Inputs, function: Callable[[Inputs], Any]
    ) -> Any:
        if not self.exact_reads:
            return function(inputs)
        return method.barrier.with_materialized(lambda x: function(inputs._replace(x=x)), inputs.x)

    def body(self, method: R, *arrays: Any) -> Array:
        return self.with_materialized(method, arrays[0], functools.partial(self.values, method))

    def inlined(self, plan: GroupPlan, *arrays: Any) -> Array:
        return super().inlined(plan, _zero_unused(plan, *arrays) if self.is_curved else arrays[0])

    def jvp(self, plan: GroupPlan, arrays: Any, tangents: Any) -> tuple[Array, Array]:
        (y, _), (dy, _) = WithResiduals(self).jvp(plan, arrays, tangents)
        return y, dy


def _zero_unused(plan: GroupPlan, inputs: Inputs) -> Inputs:
    """JAX's own derivatives multiply what takes no part by 0, so that must not be NaN."""
    return inputs._replace(x=Op.SUM.masked(inputs.x, taking_part(plan, inputs.mask)))


@dataclass(frozen=True)
class WithResiduals(Routine[GroupPlan, Reducer[Any]]):
    """The forward pass of a reduction in training."""

    reduction: Nonlinear[Any]

    def body(self, method: Reducer[Any], *arrays: Any) -> tuple[Array, Parts]:
        forward = functools.partial(self.reduction.forward, method)
        return self.reduction.with_materialized(method, arrays[0], forward)

    def results(self, plan: GroupPlan, *arrays: Any) -> Any:
        return self.reduction.results(plan, *arrays), self.reduction.residuals(plan, arrays[0].x)

    def jvp(self, plan: GroupPlan, arrays: Any, tangents: Any) -> tuple[Any, Any]:
        (inputs,), (moved,), terms = arrays, tangents, []
        y, residuals = self(plan, inputs)
        if moved.x is not None:
            read = self.reduction.read_backward(plan, inputs)
            terms.append(
                Derivative(self.reduction, y.dtype, inputs.x.dtype)(plan, moved.x, read, residuals)
            )
        if moved.parameter is not None:
            slope = ParameterDerivative(self.reduction)(plan, inputs, residuals)
            terms.append(slope * moved.parameter.astype(y.dtype))
        return (y, residuals), (functools.reduce(lax.add, terms), (None,) * len(residuals))


@dataclass(frozen=True)
class Derivative(Linear[GroupPlan, Reducer[Any]]):
    """The derivative of a reduction by `x`, as a map of `(vector, inputs, residuals)`."""

    reduction: Nonlinear[Any]
    result_dtype: np.dtype
    input_dtype: np.dtype

    def results(self, plan: GroupPlan, *arrays: Any) -> Spec:
        dtype = self.input_dtype if self.is_transposed else self.result_dtype
        return Spec(super().results(plan, *arrays).shape, dtype)

    def body(self, method: Reducer[Any], *arrays: Any) -> Array:
        vector, inputs, residuals = arrays
        step = self.reduction.backward if self.is_transposed else self.reduction.tangent

        def apply(inputs: Inputs) -> Array:
            wanted = self.results(method.plan, vector)
            result = step(method, vector, inputs, residuals).astype(wanted.dtype)
            return jnp.broadcast_to(result, wanted.shape)

        return self.reduction.with_materialized(method, inputs, apply)

    def through_others(self, plan: GroupPlan, arrays: Any, tangents: Any) -> list[Array]:
        (vector, inputs, _), (_, moved, _) = arrays, tangents
        if not self.reduction.is_curved or not jax.tree.leaves(moved):
            return []

        def apply(inputs: Inputs) -> Array:
            def backward(g: Array) -> Array:
                dx = self.reduction.smooth_backward(
                    choice.plain_method(plan), g, _zero_unused(plan, inputs)
                )
                dx = Op.SUM.masked(dx, taking_part(plan, inputs.mask))
                return jnp.broadcast_to(dx, plan.shape).astype(self.input_dtype)

            if self.is_transposed:
                return backward(vector)
            example = lax.full_like(vector, 0, self.result_dtype, plan.pooled_shape)
            return jax.vjp(backward, example)[1](vector)[0]

        return [with_tangent(apply, [inputs], [moved])[1]]


@dataclass(frozen=True)
class ParameterDerivative(Routine[GroupPlan, Reducer[Any]]):
    reduction: Nonlinear[Any]

    def body(self, method: Reducer[Any], *arrays: Any) -> Array:
        inputs, residuals = arrays
        by_parameter = functools.partial(self.reduction.by_parameter, method, residuals=residuals)
        return self.reduction.with_materialized(method, inputs, by_parameter)

    def jvp(self, plan: GroupPlan, arrays: Any, tangents: Any) -> tuple[Array, Array]:
        def smooth(inputs: Inputs) -> Array:
            plain, inputs = choice.plain_method(plan), _zero_unused(plan, inputs)
            _, residuals = self.reduction.forward(plain, inputs)
            return self.reduction.by_parameter(plain, inputs, residuals)

        return self(plan, *arrays), with_tangent(smooth, arrays[:1], tangents[:1])[1]
