"""An op rewritten, step by step, into what jax2onnx converts rightly and ONNX Runtime runs.

ONNX Runtime has most operators for a few dtypes only, so values are held in those. What cannot be
rewritten is refused here, while the model is traced, and so never gives other numbers.
"""

import contextlib
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.extend.core import Literal
from jax.typing import DTypeLike

from jaxops._kernels.core.indexing import as_index, positions
from jaxops._kernels.core.settings import (
    Settings,
    enable_x64,
    is_for_onnx,
    is_portable,
    portable_target,
)
from jaxops._plan.errors import BadValue
from jaxops._plan.sizes import known, resized

# While it traces, the converter replaces the functions of `jax.numpy` with its own, which promote
# dtypes differently. These are the originals.
JAX_NUMPY = {name: value for name, value in vars(jnp).items() if callable(value)}
TAKE_BOOLS = ("and", "or", "not", "reduce_and", "reduce_or", "reshape", "squeeze", "transpose")
# The converter has no rule for these, or none for a length that is symbolic.
UNKNOWN = ("bitcast_convert_type", "reduce")
NEED_LENGTHS = {"sort": "dimension", "cummax": "axis"}


def is_wanted() -> bool:
    """Whether the program is for ONNX: the user said so, or the converter is tracing it."""
    return is_for_onnx() or (is_portable() and jnp.where is not JAX_NUMPY["where"])


@contextlib.contextmanager
def _with_jax_numpy() -> Iterator[None]:
    theirs = {name: getattr(jnp, name) for name in JAX_NUMPY}
    vars(jnp).update(JAX_NUMPY)
    try:
        yield
    finally:
        vars(jnp).update(theirs)


def refusal(cause: str, fix: str) -> BadValue:
    return BadValue(f"this call does not convert to ONNX, because {cause}; {fix}")


def not_taught(what: str) -> BadValue:
    return refusal(f"the converter has not been taught {what}", "leave that out of the model")


def rewritten(function: Callable[[], Any]) -> Any:
    try:
        with _with_jax_numpy(), portable_target("onnx"):
            program, specs = jax.make_jaxpr(function, return_shape=True)()
    except jax.errors.InconclusiveDimensionOperation as error:
        raise refusal("it has to compare a symbolic length", "fix that length") from error
    rewriter = _Rewriter(np.dtype(np.float64 if Settings.current().x64 else np.float32))
    with enable_x64(True):
        results = rewriter.run(program, [])
        pairs = zip(results, jax.tree.leaves(specs), strict=True)
        return jax.tree.unflatten(jax.tree.structure(specs), [_cast(y, s.dtype) for y, s in pairs])


def _cast(x: Any, dtype: DTypeLike) -> Any:
    if isinstance(x, jax.core.Tracer):
        return x if x.dtype == dtype else lax.convert_element_type(x, dtype)
    return np.asarray(x).astype(dtype)


class _Rewriter:
    def __init__(self, floats: np.dtype) -> None:
        self.floats = floats  # the converter gives every float constant one dtype

    def held_in(self, dtype: np.dtype) -> np.dtype:
        if jnp.issubdtype(dtype, jnp.floating):
            return self.floats
        if dtype.kind == "c":
            raise refusal(f"ONNX Runtime does not compute in {dtype}", "pass real numbers")
        return np.dtype({"b": bool}.get(dtype.kind, np.int32 if np.can_cast(dtype, "i4") else "i8"))

    def run(self, program: Any, arguments: Sequence[Any]) -> list[Any]:
        jaxpr = program.jaxpr
        found = dict(
            zip(jaxpr.constvars + jaxpr.invars, [*program.consts, *arguments], strict=True)
        )

        def read(atom: Any) -> Any:
            value = atom.val if isinstance(atom, Literal) else found[atom]
            return _cast(value, self.held_in(atom.aval.dtype))

        for step in jaxpr.eqns:
            results = self.apply(step, list(map(read, step.invars)))
            found.update(zip(step.outvars, jax.tree.leaves(results), strict=True))
        return list(map(read, jaxpr.outvars))

    def apply(self, step: Any, operands: list[Any]) -> Any:
        name, options = step.primitive.name, dict(step.params)
        if name == "jit":
            return self.run(options["jaxpr"], operands)
        _check(name, step)
        if name == "convert_element_type":  # which rounds or wraps, whatever then holds the result
            wanted, (x,) = options["new_dtype"], operands
            if wanted == np.uint64 and step.invars[0].aval.dtype == np.int64:
                raise refusal("ONNX Runtime does not compute in uint64", "pass int32 or floats")
            return _cast(x, self.floats if wanted in (np.float32, np.float64) else wanted)
        if options.get("dtype") is not None:
            options["dtype"] = self.held_in(np.dtype(options["dtype"]))
        if name not in TAKE_BOOLS:
            first = name == "select_n"  # whose condition stays
            operands[first:] = [
                _cast(x, np.int32) if x.dtype == bool else x for x in operands[first:]
            ]
        if name in RULES:
            return RULES[name](*operands, **options)
        return step.primitive.bind(*operands, **options)


def _check(name: str, step: Any) -> None:
    shapes = [atom.aval.shape for atom in step.invars]
    is_batched = (
        name.startswith("scatter") and step.params["dimension_numbers"].operand_batching_dims
    )
    if name in UNKNOWN or is_batched:
        raise refusal(f"jax2onnx has no rule for its {name}", "leave this op out of the model")
    if name in NEED_LENGTHS and not known(shapes[0][step.params[NEED_LENGTHS[name]]]):
        raise refusal(f"jax2onnx cannot {name} an axis of symbolic length", "fix that length")


def _reshape(x: Any, new_sizes: Sequence[Any], **_: Any) -> Array:
    """The converter drops two reshapes in a row if it cannot tell their symbolic lengths apart."""
    if 0 in new_sizes:  # which ONNX reads as the length that the axis had
        return _broadcast(np.zeros((), x.dtype), shape=new_sizes, broadcast_dimensions=())
    if x.shape == tuple(new_sizes) or (x.ndim and known(*new_sizes)):
        return lax.reshape(x, new_sizes)
    return lax.squeeze(lax.reshape(x, (*new_sizes, 1)), [len(new_sizes)])


def _broadcast(x: Any, *, shape: Any, broadcast_dimensions: Any, **_: Any) -> Array:
    """The converter may look a symbolic length up in the wrong array, or in none."""
    if known(*shape):
        return lax.broadcast_in_dim(x, shape, broadcast_dimensions)
    own = dict(zip(broadcast_dimensions, x.shape, strict=True))
    x = _reshape(x, [own.get(axis, 1) for axis in range(len(shape))])
    for axis, n in enumerate(shape):
        x = x if x.shape[axis] == n else jnp.take(x, lax.mul(positions(n), np.int32(0)), axis=axis)
    return x


def _gather(x: Any, at: Any, *, dimension_numbers: Any, slice_sizes: Any, **_: Any) -> Array:
    """As ONNX's own Gather. The converter's general one does not clamp, or take every shape."""
    offsets, collapsed, indexed, batched, batched_at = dimension_numbers
    rank = len(offsets) + at.ndim - 1
    others = [axis for axis in range(rank) if axis not in offsets]

    def laid(a: Array, axes: Sequence[int]) -> Array:
        return _reshape(a, resized((1,) * rank, dict(zip(axes, a.shape, strict=True))))

    coordinates = {}
    for number, axis in enumerate(indexed):
        own = (
            at
            if len(indexed) == 1
            else jnp.take(at, np.array([number], np.int32), axis=at.ndim - 1)
        )
        own = lax.max(_cast(_reshape(own, at.shape[:-1]), np.int32), np.int32(0))
        coordinates[axis] = lax.min(own, as_index(x.shape[axis] - slice_sizes[axis]))
    takes_rows = collapsed == indexed and slice_sizes == resized(x.shape, dict.fromkeys(indexed, 1))
    is_simple = takes_rows and len(indexed) == 1 and not batched
    if is_simple and others == list(range(axis, axis + len(others))):
        return jnp.take(x, coordinates[axis], axis=axis)
    coordinates = {axis: laid(own, others) for axis, own in coordinates.items()}
    kept = [axis for axis in range(x.ndim) if axis not in (*collapsed, *batched)]
    targets = [*offsets, *(others[axis] for axis in batched_at)]
    for axis, target in zip((*kept, *batched), targets, strict=True):
        steps = laid(positions((x.shape if axis in batched else slice_sizes)[axis]), [target])
        coordinates[axis] = lax.add(coordinates[axis], steps) if axis in indexed else steps
    flat = coordinates[0]
    for axis in range(1, x.ndim):
        flat = lax.add(lax.mul(flat, as_index(x.shape[axis])), coordinates[axis])
    return jnp.take(_reshape(x, [x.size]), flat, axis=0)


def _pad(x: Any, fill: Any, *, padding_config: Any) -> Array:
    if not known(*jax.tree.leaves(padding_config)):
        raise refusal("jax2onnx cannot pad by an amount that is symbolic", "fix that length")
    wider = [(max(lo, 0), max(hi, 0)) for lo, hi, _ in padding_config]
    x = jnp.pad(x, wider, constant_values=fill)
    for axis, (lo, hi, _) in enumerate(padding_config):
        if min(lo, hi) < 0:  # which crops
            kept = positions(x.shape[axis] + min(lo, 0) + min(hi, 0))
            x = jnp.take(x, lax.sub(kept, np.int32(min(lo, 0))), axis=axis)
    return x


def _sort(*operands: Any, dimension: int, num_keys: int, **_: Any) -> Any:
    """The converter takes NaN to be equal to inf."""
    *keys, last = operands[:num_keys]
    is_nan = _cast(last != last, np.int32)
    found = lax.sort([*keys, is_nan, *operands[len(keys) :]], dimension, num_keys=num_keys + 1)
    return found[: len(keys)] + found[num_keys:]


def _cummax(x: Any, *, axis: int, **_: Any) -> Array:
    """Of numbers from 0 up, by doubling. The converter's own takes no integers."""
    for shift in (1 << bit for bit in range((x.shape[axis] - 1).bit_length())):
        earlier = jnp.pad(x, resized(((0, 0),) * x.ndim, {axis: (shift, 0)}))
        x = lax.max(x, lax.slice_in_dim(earlier, 0, -shift, axis=axis))
    return x


def _div(a: Any, b: Any) -> Array:
    """The converter makes half of a sum into a Mean, which takes no integers."""
    return lax.div(a if a.dtype.kind == "f" else lax.sub(a, a.dtype.type(0)), b)


def _log1p(x: Any, **_: Any) -> Array:
    """The converter computes `log(1 + x)`, which loses a small `x`.

    This multiplies by the ratio of `x` to what the rounding left of it, which puts the loss back.
    """
    rounded = 1 + x
    y = lax.log(rounded) * (x / (rounded - 1))
    return jnp.where(rounded == 1, x, jnp.where(rounded == np.inf, x, y))


def _expm1(x: Any, **_: Any) -> Array:
    grown = lax.exp(x)
    near = (grown - 1) * (x / lax.log(grown))
    return jnp.where(grown == 1, x, jnp.where(abs(x) < 1, near, grown - 1))


RULES: dict[str, Callable[..., Any]] = {
    "broadcast_in_dim": _broadcast,
    "cummax": _cummax,
    "div": _div,
    "expm1": _expm1,
    "gather": _gather,
    "log1p": _log1p,
    "pad": _pad,
    "rem": lambda a, b: a - _div(a, b) * b,
    "reshape": _reshape,
    "sort": _sort,
}
