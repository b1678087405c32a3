"""DL4J's `ZeroPaddingLayer` and ND4J's `Pooling2DConfig`, as of 1.0.0-beta4.

Each is a frozen, hashable callable, so it can be a layer of `nnx.Sequential` or
`linen.Sequential`. Every refusal is a `ValueError`.
"""

from jaxops.compat.dl4j._padding import InputType, ZeroPaddingLayer
from jaxops.compat.dl4j._pooling import Divisor, Pooling2DConfig, Pooling2DType, pooling2d

__all__ = [
    "Divisor",
    "InputType",
    "Pooling2DConfig",
    "Pooling2DType",
    "ZeroPaddingLayer",
    "pooling2d",
]
