"""The jaxops functions as Flax NNX layers, and the model summary.

A constructor takes the function's options and refuses bad ones at once. Arrays go to the call,
`mask` by keyword. `output_shape(input_shape)` sizes the result.
"""

from jaxops._layers import delegation
from jaxops._layers.nnx import Layer
from jaxops._summary.nnx import summary

_LAYERS = delegation.layers(Layer, __name__)
globals().update(_LAYERS)

__all__ = [*_LAYERS, "summary"]
