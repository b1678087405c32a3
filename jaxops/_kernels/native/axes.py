"""Reductions on GPU and TPU: one `reduce`, with every part of the monoid as an operand."""

from jaxops._kernels.portable.axes import Axes


class NativeAxes(Axes):
    fold = Axes.xla_reduce
    extremes = Axes._folded_extremes
