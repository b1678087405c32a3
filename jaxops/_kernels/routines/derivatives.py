"""The two shapes that a hand-written derivative takes.

Reverse mode runs a backward pass of our own, by the platform's method. Unlike with `custom_vjp`,
forward mode and higher derivatives work too.
"""

import dataclasses
import functools
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxops._kernels.core.monoids import Op, Parts
from jaxops._kernels.methods import choice
from jaxops._kernels.methods.segments import members
from jaxops._kernels.routines.primitive import Routine, Spec, with_tangent
from jaxops._plan.segments import SegmentPlan
from jaxops._plan.sizes import resized
from jaxops._plan.windows import WindowPlan


@dataclass(frozen=True, kw_only=True)
class Linear(Routine):
    """A map that is linear in its first array. Its transpose takes the same other arrays."""

    is_transposed: bool = False

    def forward(self, method: Any, x: Array, /, *others: Any) -> Array:
        raise NotImplementedError

    def backward(self, method: Any, g: Array, /, *others: Any) -> Array:
        raise NotImplementedError

    def through_others(self, plan: Any, arrays: Any, tangents: Any) -> list[Array]:
        """The terms of the tangent that come from the other arrays, unless those are constants."""
        return []

    @property
    def transposed(self) -> Self:
        return dataclasses.replace(self, is_transposed=not self.is_transposed)

    def body(self, method: Any, *arrays: Any) -> Array:
        return (self.backward if self.is_transposed else self.forward)(method, *arrays)

    def results(self, plan: Any, *arrays: Any) -> Spec:
        return Spec(plan.shape if self.is_transposed else plan.pooled_shape, arrays[0].dtype)

    def jvp(self, plan: Any, arrays: Any, tangents: Any) -> tuple[Array, Array | None]:
        y = self(plan, *arrays)
        terms = [] if tangents[0] is None else [self(plan, tangents[0], *arrays[1:])]
        terms += self.through_others(plan, arrays, tangents)
        return y, functools.reduce(lax.add, terms) if terms else None

    def transpose(self, plan: Any, cotangent: Array, *others: Any) -> Array:
        return self.transposed(plan, cotangent, *others)


class Inputs(NamedTuple):
    x: Any
    mask: Array | None = None
    parameter: Any = None  # such as an exponent


@dataclass(frozen=True)
class Nonlinear(Routine):
    """A reduction of `Inputs` whose forward pass leaves some *state* for its backward pass."""

    # Whether every read of `x` must give the very same numbers.
    exact_reads: ClassVar[bool] = True
    # Whether it has second derivatives, which a reduction that picks elements does not.
    is_curved: ClassVar[bool] = True

    def forward(self, method: Any, inputs: Inputs) -> tuple[Array, Parts]:
        """The result and the state."""
        raise NotImplementedError

    def state(self, plan: Any, x: Array) -> tuple[Spec, ...]:
        """The shapes and dtypes of the state, which are the same for every method."""
        raise NotImplementedError

    def backward(self, method: Any, g: Array, inputs: Inputs, state: Parts) -> Array:
        raise NotImplementedError

    def values(self, method: Any, inputs: Inputs) -> Array:
        """The result alone."""
        return self.forward(method, inputs)[0]

    def tangent(self, method: Any, dx: Array, inputs: Inputs, state: Parts) -> Array:
        """The transpose of `backward`. Where groups overlap, this one mixes their NaN."""
        plain = choice.plain_method(method.plan)
        backward = functools.partial(self.backward, plain, inputs=inputs, state=state)
        example = lax.full_like(dx, 0, shape=method.plan.pooled_shape)  # it varies as `dx` does
        return jax.vjp(backward, example)[1](dx)[0]

    def by_parameter(self, method: Any, inputs: Inputs, state: Parts) -> Array:
        """The derivative of each result by the parameter."""
        raise NotImplementedError

    def smooth_backward(self, plan: Any, g: Array, inputs: Inputs) -> Array:
        """`backward` as JAX should differentiate it, with the state made anew from the inputs."""
        plain = choice.plain_method(plan)
        return self.backward(plain, g, inputs, self.forward(plain, inputs)[1])

    def read_backward(self, plan: Any, inputs: Inputs) -> Inputs:
        """Those inputs that the derivatives read, and that JAX so has to keep."""
        return inputs

    def reading(self, method: Any, inputs: Inputs, function: Callable[[Inputs], Any]) -> Any:
        if not self.exact_reads:
            return function(inputs)
        return method.barrier.reading(lambda x: function(inputs._replace(x=x)), inputs.x)

    def body(self, method: Any, *arrays: Any) -> Array:
        return self.reading(method, arrays[0], functools.partial(self.values, method))

    def plainly(self, plan: Any, *arrays: Any) -> Array:
        return super().plainly(plan, _cleared(plan, *arrays) if self.is_curved else arrays[0])

    def jvp(self, plan: Any, arrays: Any, tangents: Any) -> tuple[Array, Array]:
        (y, _), (dy, _) = WithState(self).jvp(plan, arrays, tangents)
        return y, dy


def taking_part(plan: Any, mask: Array | None) -> Array | None:
    """`mask`, less the elements that are in no group."""
    if isinstance(plan, SegmentPlan):
        inside = members(plan)
    elif isinstance(plan, WindowPlan) and not plan.reads_everything:
        shape = resized((1,) * len(plan.shape), {w.axis: w.length for w in plan.windows})
        one_image = choice.plain_method(plan._replace(shape=shape))
        ones = jnp.ones(one_image.plan.pooled_shape, np.float32)
        inside = one_image.spread(Op.SUM, (ones,))[0] > 0
    else:
        return mask
    return inside if mask is None else inside & mask


def _cleared(plan: Any, inputs: Inputs) -> Inputs:
    """JAX's own derivatives multiply what takes no part by 0, so that must not be NaN."""
    return inputs._replace(x=Op.SUM.masked(inputs.x, taking_part(plan, inputs.mask)))


@dataclass(frozen=True)
class WithState(Routine):
    """The forward pass of a reduction in training."""

    reduction: Nonlinear

    def body(self, method: Any, *arrays: Any) -> tuple[Array, Parts]:
        forward = functools.partial(self.reduction.forward, method)
        return self.reduction.reading(method, arrays[0], forward)

    def results(self, plan: Any, *arrays: Any) -> Any:
        return self.reduction.results(plan, *arrays), self.reduction.state(plan, arrays[0].x)

    def jvp(self, plan: Any, arrays: Any, tangents: Any) -> tuple[Any, Any]:
        (inputs,), (moved,), terms = arrays, tangents, []
        y, state = self(plan, inputs)
        if moved.x is not None:
            read = self.reduction.read_backward(plan, inputs)
            terms.append(Slope(self.reduction, y.dtype, inputs.x.dtype)(plan, moved.x, read, state))
        if moved.parameter is not None:
            slope = ParameterSlope(self.reduction)(plan, inputs, state)
            terms.append(slope * moved.parameter.astype(y.dtype))
        return (y, state), (functools.reduce(lax.add, terms), (None,) * len(state))


@dataclass(frozen=True)
class Slope(Linear):
    """The derivative of a reduction by `x`, as a map of `(vector, inputs, state)`."""

    reduction: Nonlinear
    result_dtype: np.dtype
    input_dtype: np.dtype

    def results(self, plan: Any, *arrays: Any) -> Spec:
        dtype = self.input_dtype if self.is_transposed else self.result_dtype
        return Spec(super().results(plan, *arrays).shape, dtype)

    def body(self, method: Any, *arrays: Any) -> Array:
        vector, inputs, state = arrays
        step = self.reduction.backward if self.is_transposed else self.reduction.tangent

        def apply(inputs: Inputs) -> Array:
            wanted = self.results(method.plan, vector)
            result = step(method, vector, inputs, state).astype(wanted.dtype)
            return jnp.broadcast_to(result, wanted.shape)

        return self.reduction.reading(method, inputs, apply)

    def through_others(self, plan: Any, arrays: Any, tangents: Any) -> list[Array]:
        (vector, inputs, _), (_, moved, _) = arrays, tangents
        if not self.reduction.is_curved or not jax.tree.leaves(moved):
            return []

        def apply(inputs: Inputs) -> Array:
            def backward(g: Array) -> Array:
                dx = self.reduction.smooth_backward(plan, g, _cleared(plan, inputs))
                dx = Op.SUM.masked(dx, taking_part(plan, inputs.mask))
                return jnp.broadcast_to(dx, plan.shape).astype(self.input_dtype)

            if self.is_transposed:
                return backward(vector)
            example = lax.full_like(vector, 0, self.result_dtype, plan.pooled_shape)
            return jax.vjp(backward, example)[1](vector)[0]

        return [with_tangent(apply, [inputs], [moved])[1]]


@dataclass(frozen=True)
class ParameterSlope(Routine):
    reduction: Nonlinear

    def body(self, method: Any, *arrays: Any) -> Array:
        inputs, state = arrays
        by_parameter = functools.partial(self.reduction.by_parameter, method, state=state)
        return self.reduction.reading(method, inputs, by_parameter)

    def jvp(self, plan: Any, arrays: Any, tangents: Any) -> tuple[Array, Array]:
        def smooth(inputs: Inputs) -> Array:
            plain, inputs = choice.plain_method(plan), _cleared(plan, inputs)
            _, state = self.reduction.forward(plain, inputs)
            return self.reduction.by_parameter(plain, inputs, state)

        return self(plan, *arrays), with_tangent(smooth, arrays[:1], tangents[:1])[1]
