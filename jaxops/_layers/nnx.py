"""The base of the NNX layers."""

import dataclasses
import functools
import inspect
from typing import Any

import jax.numpy as jnp
from flax import nnx
from jax import Array

from jaxops._layers import delegation
from jaxops._layers.base import LayerConfig


class _ConstructorSignature:
    """`inspect.signature` would show that of NNX's metaclass. An instance keeps its call's."""

    def __get__(self, instance: Any, owner: Any) -> inspect.Signature | None:
        constructor = functools.partial(owner.__init__, None)
        return inspect.signature(constructor) if instance is None else None


class Layer(nnx.Module):
    __signature__ = _ConstructorSignature()
    p: Any

    def __init_subclass__(cls, config: type[LayerConfig] | None = None, **options: Any) -> None:
        super().__init_subclass__(**options)
        if config is not None:
            delegation.adopt(cls, config)
            dataclasses.dataclass(eq=False, repr=False)(cls)  # those two are left to NNX
            delegation.explain_misfits(cls)

    def __post_init__(self) -> None:
        # `dataclasses.replace` hands a learned exponent back as the parameter that it has become.
        given = vars(self).get("p")
        if isinstance(given, nnx.Variable):
            self.p = nnx.data(given[...])
        delegation.check_options(self)
        if getattr(self, "learn_p", False):
            self.p = nnx.data(nnx.Param(jnp.asarray(self.p, jnp.float32)))

    def _learned_exponent(self) -> Array:
        return self.p[...]
