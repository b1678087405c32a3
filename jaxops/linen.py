"""The jaxops functions as Flax linen layers, and the model summary.

A constructor takes the function's options and refuses bad ones at once. Arrays go to the call,
`mask` by keyword. `output_shape(input_shape)` sizes the result, on an unbound layer too.
"""

from jaxops._layers import configs
from jaxops._layers.linen import Layer
from jaxops._summary.linen import summary

__all__ = [
    "AdaptiveAvgPool",
    "AdaptiveMaxPool",
    "AvgPool",
    "GeMPool",
    "GlobalAvgPool",
    "GlobalMaxPool",
    "LpPool",
    "MaxPool",
    "MaxUnpool",
    "MedianPool",
    "MinPool",
    "Pad",
    "PadToMultiple",
    "PadToSize",
    "ProdPool",
    "ReduceMax",
    "ReduceMean",
    "ReduceMin",
    "ReduceProd",
    "ReduceStd",
    "ReduceSum",
    "ReduceVar",
    "RoIAlign",
    "SegmentPool",
    "StdPool",
    "SumPool",
    "VarPool",
    "summary",
]


class MaxPool(Layer, config=configs.MaxPool):
    """`jaxops.max_pool` as a layer.

    Examples:
        >>> jaxops.linen.MaxPool(3, strides=2, padding=1).output_shape((8, 32, 32, 3))
        (8, 16, 16, 3)
    """


class MinPool(Layer, config=configs.MinPool):
    """`jaxops.min_pool` as a layer.

    Examples:
        >>> jaxops.linen.MinPool(2).output_shape((8, 32, 32, 3))
        (8, 16, 16, 3)
    """


class AvgPool(Layer, config=configs.AvgPool):
    """`jaxops.avg_pool` as a layer.

    Examples:
        >>> jaxops.linen.AvgPool(3, strides=1, padding="same").output_shape((None, 100, 4))
        (None, 100, 4)
    """


class SumPool(Layer, config=configs.SumPool):
    """`jaxops.sum_pool` as a layer.

    Examples:
        >>> jaxops.linen.SumPool(2, axes=(2, 3)).output_shape((8, 3, 32, 32))
        (8, 3, 16, 16)
    """


class ProdPool(Layer, config=configs.ProdPool):
    """`jaxops.prod_pool` as a layer.

    Examples:
        >>> jaxops.linen.ProdPool(4).output_shape((8, 100, 4))
        (8, 25, 4)
    """


class LpPool(Layer, config=configs.LpPool):
    """`jaxops.lp_pool` as a layer.

    With `learn_p`, the exponent is the float32 scalar parameter `p`, used as `max(p, 1)`.

    Examples:
        >>> jaxops.linen.LpPool(2, p=3.0, learn_p=True).output_shape((8, 32, 32, 3))
        (8, 16, 16, 3)
    """


class VarPool(Layer, config=configs.VarPool):
    """`jaxops.var_pool` as a layer.

    Examples:
        >>> jaxops.linen.VarPool(4, ddof=1).output_shape((8, 100, 4))
        (8, 25, 4)
    """


class StdPool(Layer, config=configs.StdPool):
    """`jaxops.std_pool` as a layer.

    Examples:
        >>> jaxops.linen.StdPool(7, strides=1, padding="causal").output_shape((8, 100, 4))
        (8, 100, 4)
    """


class MedianPool(Layer, config=configs.MedianPool):
    """`jaxops.median_pool` as a layer.

    Examples:
        >>> jaxops.linen.MedianPool(3, strides=1).output_shape((8, 32, 32, 3))
        (8, 30, 30, 3)
    """


class AdaptiveAvgPool(Layer, config=configs.AdaptiveAvgPool):
    """`jaxops.adaptive_avg_pool` as a layer.

    Examples:
        >>> jaxops.linen.AdaptiveAvgPool(6).output_shape((8, None, None, 3))
        (8, 6, 6, 3)
    """


class AdaptiveMaxPool(Layer, config=configs.AdaptiveMaxPool):
    """`jaxops.adaptive_max_pool` as a layer.

    Examples:
        >>> jaxops.linen.AdaptiveMaxPool((2, None)).output_shape((8, 9, 9, 3))
        (8, 2, 9, 3)
    """


class GlobalAvgPool(Layer, config=configs.GlobalAvgPool):
    """`jaxops.global_avg_pool` as a layer.

    Examples:
        >>> jaxops.linen.GlobalAvgPool().output_shape((8, 7, 7, 512))
        (8, 512)
    """


class GlobalMaxPool(Layer, config=configs.GlobalMaxPool):
    """`jaxops.global_max_pool` as a layer.

    Examples:
        >>> jaxops.linen.GlobalMaxPool(keepdims=True).output_shape((8, 100, 4))
        (8, 1, 4)
    """


class GeMPool(Layer, config=configs.GeMPool):
    """`jaxops.gem_pool` as a layer.

    With `learn_p`, the exponent is the float32 parameter `p`, used as `max(p, 1)`. It has the
    shape that it was given, such as one entry per channel.

    Examples:
        >>> jaxops.linen.GeMPool().output_shape((8, 7, 7, 512))
        (8, 512)
    """


class ReduceMax(Layer, config=configs.ReduceMax):
    """`jaxops.reduce_max` as a layer.

    Examples:
        >>> jaxops.linen.ReduceMax(1).output_shape((8, 100, 4))
        (8, 4)
    """


class ReduceMin(Layer, config=configs.ReduceMin):
    """`jaxops.reduce_min` as a layer.

    Examples:
        >>> jaxops.linen.ReduceMin(-1).output_shape((8, 100, 4))
        (8, 100)
    """


class ReduceProd(Layer, config=configs.ReduceProd):
    """`jaxops.reduce_prod` as a layer.

    Examples:
        >>> jaxops.linen.ReduceProd(1, keepdims=True).output_shape((8, 100, 4))
        (8, 1, 4)
    """


class ReduceSum(Layer, config=configs.ReduceSum):
    """`jaxops.reduce_sum` as a layer.

    Examples:
        >>> jaxops.linen.ReduceSum((1, 2)).output_shape((8, 100, 4))
        (8,)
    """


class ReduceMean(Layer, config=configs.ReduceMean):
    """`jaxops.reduce_mean` as a layer.

    Examples:
        >>> jaxops.linen.ReduceMean().output_shape((8, 100, 4))
        ()
    """


class ReduceVar(Layer, config=configs.ReduceVar):
    """`jaxops.reduce_var` as a layer.

    Examples:
        >>> jaxops.linen.ReduceVar(1).output_shape((8, 100, 4))
        (8, 4)
    """


class ReduceStd(Layer, config=configs.ReduceStd):
    """`jaxops.reduce_std` as a layer.

    Examples:
        >>> jaxops.linen.ReduceStd(-1, keepdims=True).output_shape((8, 100, 4))
        (8, 100, 1)
    """


class Pad(Layer, config=configs.Pad):
    """`jaxops.pad` as a layer.

    Examples:
        >>> jaxops.linen.Pad(2, mode="reflect").output_shape((8, 28, 28, 1))
        (8, 32, 32, 1)
    """


class PadToMultiple(Layer, config=configs.PadToMultiple):
    """`jaxops.pad_to_multiple` as a layer.

    Examples:
        >>> jaxops.linen.PadToMultiple(32).output_shape((8, 375, 500, 3))
        (8, 384, 512, 3)
    """


class PadToSize(Layer, config=configs.PadToSize):
    """`jaxops.pad_to_size` as a layer.

    Examples:
        >>> jaxops.linen.PadToSize(224, side="both").output_shape((8, None, None, 3))
        (8, 224, 224, 3)
    """


class MaxUnpool(Layer, config=configs.MaxUnpool):
    """`jaxops.max_unpool` as a layer.

    Call it with `(values, indices)`. `output_size` may also come at the call.

    Examples:
        >>> jaxops.linen.MaxUnpool((32, 32)).output_shape((8, 16, 16, 3))
        (8, 32, 32, 3)
    """


class RoIAlign(Layer, config=configs.RoIAlign):
    """`jaxops.roi_align` as a layer.

    Call it with `(x, boxes)`.

    Examples:
        >>> jaxops.linen.RoIAlign(7).output_shape((2, 50, 68, 256), (100, 5))
        (100, 7, 7, 256)
    """


class SegmentPool(Layer, config=configs.SegmentPool):
    """`jaxops.segment_sum`, or the segment function that `reduction` names, as a layer.

    Call it with `(x, segment_ids, num_segments)`. An option that the function lacks is refused.

    Examples:
        >>> jaxops.linen.SegmentPool("mean").output_shape((None, 64), (None,), 32)
        (32, 64)
    """
