"""What every layer does with its configuration."""

import dataclasses
import math
from collections.abc import Callable
from typing import Any, TypeVar, dataclass_transform

import jax.numpy as jnp
from jax import Array, lax

from jaxops._plan import arguments
from jaxops._plan.arguments import ShapeLike
from jaxops._plan.errors import BadValue, public_method

Class = TypeVar("Class", bound=type)


@dataclass_transform(eq_default=False)
def config(cls: Class) -> Class:
    """A dataclass that leaves equality and repr to the module system."""
    dataclasses.dataclass(eq=False, repr=False)(cls)
    return cls


class Layer:
    """A function's options, checked when the layer is made."""

    def _options(self) -> Any:
        """The parsed options that size the output."""
        raise NotImplementedError

    def _normalise(self, **parsers: Callable[[str, Any], Any]) -> None:
        for name, parse in parsers.items():
            setattr(self, name, parse(name, getattr(self, name)))

    def _check_values(self) -> None:
        """Check the options that do not affect the output's shape."""

    @public_method
    def __post_init__(self) -> None:
        # Flax compares and hashes attributes, so lists and arrays become tuples.
        names = {field.name for field in dataclasses.fields(self)} - {"parent", "name"}  # type: ignore[arg-type]
        self._normalise(**dict.fromkeys(names, arguments.plain))
        self._options()
        self._check_values()

    @public_method
    def output_shape(self, input_shape: ShapeLike) -> tuple[int | None, ...]:
        """The shape that a call gives for `input_shape`, in which `None` is an unknown size."""
        return self._options().plan(arguments.shape(input_shape, "input_shape")).output_shape


class Extreme(Layer):
    empty: Any

    def _check_values(self) -> None:
        if self.empty is not None:
            self._normalise(empty=arguments.number)
        if hasattr(self, "return_indices"):
            self._normalise(return_indices=arguments.flag)


class WithExponent(Layer):
    p: Any
    learn_p: bool

    def _parameter(self) -> Array:
        """The learned exponent, as the module system stores it."""
        raise NotImplementedError

    def _check_values(self) -> None:
        self._normalise(learn_p=arguments.flag, p=lambda _, p: arguments.exponent(p))
        if self.learn_p and not 1 <= self.p < math.inf:
            raise BadValue(
                f"p={self.p} cannot be learned; start from a finite p of 1 or more, "
                "or pass learn_p=False"
            )

    def _exponent(self) -> Any:
        if not self.learn_p:
            return self.p
        # max(p, 1), with the gradient of p itself, so that p can always climb back above 1.
        p = self._parameter()
        fixed = lax.stop_gradient(p)
        return jnp.maximum(fixed, 1) + (p - fixed)
