"""The jaxops functions as Flax linen layers, and the model summary.

A constructor takes the function's options and refuses bad ones at once. Arrays go to the call,
`mask` by keyword. `output_shape(input_shape)` sizes the result, on an unbound layer too.
"""

from jaxops._layers import delegation
from jaxops._layers.linen import Layer
from jaxops._summary.linen import summary

_LAYERS = delegation.layers(Layer, __name__)
globals().update(_LAYERS)

__all__ = [*_LAYERS, "summary"]
