"""How each step of a program changes a receptive field.

Our own ops say it in their plans. Any other function has a known field if it is built from
primitives with a rule here, so there is no list of layer classes.
"""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeAlias

from jaxops._plan.plans import WHOLE_AXIS
from jaxops._summary.marks import Reading

ELEMENTWISE = """
    abs acos acosh acospi add add_any and asin asinh asinpi atan atan2 atan2pi atanh atanpi
    bessel_i0e bessel_i1e cbrt ceil clamp clz complex conj convert_element_type copy cos cosh cospi
    digamma div eq erf erf_inv erfc exp exp2 exp2m1 expm1 floor fma fmuladd ge gt igamma igammac
    imag integer_pow is_finite le lgamma log log1p log2 log2p1 logistic lt max min mul name ne neg
    nextafter not one_minus_square or polygamma polynomial population_count pow real
    reduce_precision rem reshard round rsqrt select_n sharding_constraint shift_left
    shift_right_arithmetic shift_right_logical sign sin sinh sinpi sqrt square stage stop_gradient
    sub tan tanh tanpi xor zeta jaxops_unmapped
""".split()  # noqa: SIM905
REDUCTIONS = ["argmax", "argmin", "reduce"]
REDUCTIONS += [f"reduce_{op}" for op in ("and", "max", "min", "or", "prod", "sum")]


class Reach(NamedTuple):
    """Along one input axis, element `i` of `axis` sees `size` inputs from `start + i * step`."""

    axis: int | None  # None once all elements see the same inputs
    start: int = 0
    size: int = 1
    step: int = 1
    merged_length: int | None = None  # its own length, if `axis` has other axes flattened into it
    reduced: bool = False  # a reduction has run over it

    def collapsed(self, shape: Sequence[int]) -> "Reach":
        if self.axis is None:
            return self
        length = self.merged_length or shape[self.axis]
        return Reach(None, self.start, self.size + (length - 1) * self.step)

    def windowed(self, extent: int, stride: int, lo: int) -> "Reach | None":
        if self.merged_length and (extent, stride, lo) != (1, 1, 0):
            return None
        start, size = self.start - lo * self.step, self.size + (extent - 1) * self.step
        return self._replace(start=start, size=size, step=self.step * stride)


# One entry per input axis, None where unknown. An array that ignores the input has none.
Reaches: TypeAlias = tuple[Reach | None, ...]


def identity(rank: int) -> Reaches:
    return tuple(map(Reach, range(rank)))


def unknown(operands: Sequence[Reaches]) -> Reaches:
    return (None,) * max(map(len, operands), default=0)


def viewed(reading: Reading, shape: Sequence[int], reaches: Reaches) -> Reaches:
    """Behind one of our own ops, by its plan."""

    def behind(reach: Reach | None) -> Reach | None:
        if reach is None or reach.axis is None:
            return reach
        view = reading.views[reach.axis]
        if view == WHOLE_AXIS:
            return reach.collapsed(shape)._replace(reduced=True)
        return view and reach._replace(axis=reading.targets[reach.axis]).windowed(*view)

    return tuple(map(behind, reaches))


def through(equation: Any, operands: Sequence[Reaches]) -> Reaches:
    """Behind a standard primitive."""

    def behind(position: int, reach: Reach | None) -> Reach | None:
        rule = _rule(equation, position)
        if reach is None or rule is None:
            return None
        return reach if reach.axis is None else rule(reach, reach.axis)

    moved = [
        [behind(i, reach) for reach in reaches] for i, reaches in enumerate(operands) if reaches
    ]
    # A statistic of the whole batch, as BatchNorm takes in training, is no part of a field.
    moved = [reaches for reaches in moved if not (reaches[0] and reaches[0].reduced)] or moved
    if len(set(map(len, moved))) != 1 or not equation.outvars:
        return unknown(operands)
    return joined(equation.outvars[0].aval.shape, moved)


def joined(shape: Sequence[int], operands: Sequence[Sequence[Reach | None]]) -> Reaches:
    """Behind an elementwise function of arrays of one shape."""
    each = zip(*filter(None, operands), strict=True)
    return tuple(functools.reduce(functools.partial(_union, shape), reaches) for reaches in each)


def padded(body: Any, reaches: Reaches) -> Reaches | None:
    """Behind the body of a `jnp.pad` that copies, which joins pieces to both ends of each axis."""
    whole, before = body.invars[0], [0] * len(body.invars[0].aval.shape)
    for equation in body.eqns:
        if equation.primitive.name == "concatenate" and whole in equation.invars:
            axis, pieces = equation.params["dimension"], equation.invars
            before[axis] += sum(piece.aval.shape[axis] for piece in pieces[: pieces.index(whole)])
            whole = equation.outvars[0]
    if whole is not body.outvars[0]:
        return None
    return tuple(
        r.windowed(1, 1, before[r.axis]) if r and r.axis is not None else r for r in reaches
    )


def uncontracted(equation: Any, operands: Sequence[Reaches]) -> list[Reaches]:
    """A fixed matrix, such as that of a resize, may be mostly zeros. What it reads is unknown."""
    pairs = zip(operands, equation.params["dimension_numbers"][0], strict=True)
    return [tuple(None if r and r.axis in axes else r for r in own) for own, axes in pairs]


def _union(shape: Sequence[int], a: Reach | None, b: Reach | None) -> Reach | None:
    if a is None or b is None:
        return None
    if a.axis is None or b.axis is None:
        a, b = a.collapsed(shape), b.collapsed(shape)
    if (a.axis, a.step, a.merged_length) != (b.axis, b.step, b.merged_length):
        return None
    start = min(a.start, b.start)
    return a._replace(start=start, size=max(a.start + a.size, b.start + b.size) - start)


def _rule(equation: Any, position: int) -> Callable[[Reach, int], Reach | None] | None:
    """What the primitive does to a reach on a given axis of its operand at `position`."""
    name, p = equation.primitive.name, equation.params
    if not equation.outvars:
        return None
    shape, result = equation.invars[position].aval.shape, equation.outvars[0].aval.shape

    def moving(targets: Sequence[int | None]) -> Callable[[Reach, int], Reach]:
        def move(reach: Reach, axis: int) -> Reach:
            target = targets[axis]
            if target is None or shape[axis] != result[target]:
                return reach.collapsed(shape)
            return reach._replace(axis=target)

        return move

    def without(dropped: Sequence[int]) -> Callable[[Reach, int], Reach]:
        kept = [axis for axis in range(len(shape)) if axis not in dropped]
        return moving([kept.index(axis) if axis in kept else None for axis in range(len(shape))])

    def slide(
        reach: Reach, i: int, window: Sequence[int], dilation: str, spacing: str
    ) -> Reach | None:
        extent = p[dilation][i] * (window[i] - 1) + 1
        return (
            reach.windowed(extent, p["window_strides"][i], p["padding"][i][0])
            if p[spacing][i] == 1
            else None
        )

    def convolve(reach: Reach, axis: int) -> Reach | None:
        inputs, kernel, outputs = p["dimension_numbers"]
        role = inputs.index(axis)  # batch, features, then the spatial axes
        if role < 2:
            return moving({axis: outputs[0] if role == 0 else None})(reach, axis)  # type: ignore[arg-type]
        window = [equation.invars[1].aval.shape[k] for k in kernel[2:]]
        reach = reach._replace(axis=outputs[role])
        return slide(reach, role - 2, window, "rhs_dilation", "lhs_dilation")

    if name in ELEMENTWISE:
        return moving(range(len(shape)))
    if name in ("concatenate", "split"):
        return lambda reach, axis: None if axis == p.get("dimension", p.get("axis")) else reach
    if name == "stack":
        return moving([axis + (axis >= p["axis"]) for axis in range(len(shape))])
    if name == "dot_general":
        return moving(_dot_axes(equation, position))
    if name == "gather" and position == 1:  # a look-up, such as an embedding, by the input
        kept = [a for a in range(len(result)) if a not in p["dimension_numbers"].offset_dims]
        return moving([*kept, None])
    if position > 0:
        return None
    if name == "squeeze":
        return without(p["dimensions"])
    if name in REDUCTIONS:
        axes = p.get("axes", p.get("dimensions"))
        return lambda reach, axis: without(axes)(reach, axis)._replace(reduced=axis in axes)
    if name.startswith("reduce_window"):
        window = p["window_dimensions"]
        return lambda reach, axis: slide(reach, axis, window, "window_dilation", "base_dilation")
    match name:
        case "conv_general_dilated":
            return convolve
        case "broadcast_in_dim":
            return moving(p["broadcast_dimensions"])
        case "transpose":
            return moving([p["permutation"].index(axis) for axis in range(len(shape))])
        case "reshape" if p["dimensions"] is None:
            return functools.partial(_reshaped, shape, result)
        case "slice":
            strides = p["strides"] or (1,) * len(shape)
            return lambda reach, axis: reach.windowed(1, strides[axis], -p["start_indices"][axis])
        case "pad" if not any(interior for _, _, interior in p["padding_config"]):
            return lambda reach, axis: reach.windowed(1, 1, p["padding_config"][axis][0])
    return None


def _dot_axes(equation: Any, position: int) -> list[int | None]:
    contracted, batch = equation.params["dimension_numbers"]
    ranks = [operand.aval.ndim for operand in equation.invars]
    order = [(position, axis) for axis in batch[position]]
    for side in (0, 1):
        order += [
            (side, a) for a in range(ranks[side]) if a not in (*contracted[side], *batch[side])
        ]
    return [
        order.index((position, axis)) if (position, axis) in order else None
        for axis in range(ranks[position])
    ]


def _reshaped(old: Sequence[int], new: Sequence[int], reach: Reach, axis: int) -> Reach | None:
    if 0 in old:
        return None
    if old[axis] == 1:
        return reach if axis == 0 and new[:1] == (1,) else reach.collapsed(old)
    before, through = math.prod(old[:axis]), math.prod(old[: axis + 1])
    for target, length in enumerate(new):
        leading = math.prod(new[:target])
        if length and before % leading == 0 and (leading * length) % through == 0:
            merged = reach.merged_length or (None if length == old[axis] else old[axis])
            return reach._replace(axis=target, merged_length=merged)
    return None
