"""The contexts that change how an op is traced. All are part of `jit`'s cache key."""

import contextlib
from collections.abc import Iterator
from typing import Any, NamedTuple

import jax

# `None`, or what `portable` was entered for: "standard" or "onnx".
portable_target = jax.make_user_context(None)
# Tests force each method in turn, to run them all on CPU.
forced_method = jax.make_user_context(None)
# Among how many devices the axes that the op works on may be split, and whether they surely are,
# as an array's type says under explicit sharding.
shards, crosses_shards = jax.make_user_context(1), jax.make_user_context(False)
# Stands for a number of devices that is not known, and so is taken to be large.
ANY_SHARDS = 2**16

if hasattr(jax, "enable_x64"):
    enable_x64 = jax.enable_x64
else:  # before JAX 0.8
    from jax.experimental import enable_x64  # type: ignore[attr-defined,no-redef]


def is_portable() -> bool:
    return portable_target.value is not None


def is_for_onnx() -> bool:
    return portable_target.value == "onnx"


class Settings(NamedTuple):
    """The settings that held when an op was called.

    JAX differentiates and lowers the call later, when other settings may hold, so they are
    restored.
    """

    method: str | None
    shards: int
    crosses_shards: bool
    has_mesh: bool
    x64: bool
    rank_promotion: str
    dtype_promotion: str

    @classmethod
    def current(cls) -> "Settings":
        config: Any = jax.config
        promotion = config.jax_numpy_rank_promotion, config.jax_numpy_dtype_promotion
        has_mesh = shards.value > 1 or not jax.sharding.get_abstract_mesh().empty
        ours = forced_method.value, shards.value, crosses_shards.value, has_mesh
        return cls(*ours, config.jax_enable_x64, *promotion)

    @contextlib.contextmanager
    def restored(self) -> Iterator[None]:
        with (
            forced_method(self.method),
            shards(self.shards),
            crosses_shards(self.crosses_shards),
            enable_x64(self.x64),
            jax.numpy_rank_promotion(self.rank_promotion),
            jax.numpy_dtype_promotion(self.dtype_promotion),
            # A portable call is traced in place, so one that is restored here was not portable.
            portable_target(None),
            jax.disable_jit(False),  # which would unroll every loop
        ):
            yield
