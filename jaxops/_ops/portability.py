"""What runs an op: JAX's standard primitives alone, or compiled kernels too."""

from contextlib import AbstractContextManager
from typing import Literal

from jaxops._kernels.core.settings import portable_target
from jaxops._kernels.methods.native import library
from jaxops._plan import arguments
from jaxops._plan.errors import public


@public
def portable(target: Literal["onnx"] | None = None) -> AbstractContextManager[object]:
    """A context in which every op traces to the plainest standard primitives.

    It is for converters and transformations that know only those, such as jax2onnx and
    `jax.experimental.jet`. Enter it outside every transformation. It is part of `jit`'s cache key.

    Results are the same, and ties still go to the first. NaN in a max or min, and the order of a
    product, are up to whatever runs the program. The promises of speed and memory lapse.

    Args:
        target: With `"onnx"`, ops trace to what jax2onnx turns into ONNX's own nodes, and the batch
            may be symbolic. That is for values alone: which element of a tie gets a gradient is
            not promised. It imports Flax.

    Examples:
        >>> from jax.experimental.jet import jet
        >>> with jaxops.portable():
        ...     _, (slope,) = jet(jaxops.reduce_prod, [jnp.array([2.0, 3.0])], [[jnp.ones(2)]])
        >>> slope.item()
        5.0
    """
    return portable_target(
        "standard" if target is None else arguments.choice("target", target, ["onnx"])
    )


def has_native_kernels() -> bool:
    """Whether the compiled CPU kernels are loaded. Without them, some ops are slower.

    They are built when jaxops is installed, if there is a C++ compiler. `JAXOPS_NATIVE=0` in the
    environment leaves them out, of a build and of a run. On a version of JAX that is not known to
    accept them, this starts JAX's backends, as `jax.devices()` does.

    Examples:
        >>> jaxops.has_native_kernels() in (True, False)
        True
    """
    return library.is_loaded()
