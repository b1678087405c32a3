"""The base of the linen layers."""

from typing import Any

import flax.linen as nn
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxops._layers import delegation
from jaxops._layers.base import LayerConfig


def _may_be_parent(argument: Any) -> bool:
    """Linen takes `parent` and `name` by position too."""
    return not isinstance(argument, (int, float, str, tuple, list, np.generic, np.ndarray))


class Layer(nn.Module):
    def __init_subclass__(cls, config: type[LayerConfig] | None = None, **options: Any) -> None:
        if config is not None:
            delegation.adopt(cls, config)
            for name in set(delegation.METHODS[1:]) & set(vars(cls)):
                nn.nowrap(vars(cls)[name])  # these work on an unbound layer
        elif "__call__" not in vars(cls):
            # Linen only manages the methods that a class defines itself.
            cls.__call__ = cls.__call__  # type: ignore[method-assign]
        super().__init_subclass__(**options)
        if config is not None:
            delegation.explain_misfits(cls, _may_be_parent)

    def __post_init__(self) -> None:
        delegation.check_options(self)
        super().__post_init__()

    def setup(self) -> None:
        if getattr(type(self), "learn_p", None) is not None and self.learn_p:
            self._learned = self.param("p", lambda _: jnp.asarray(self.p, jnp.float32))

    @nn.nowrap
    def _learned_exponent(self) -> Array:
        return self._learned
