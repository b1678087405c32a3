"""Checks on the arguments that are arrays, or may be."""

import contextlib
import functools
import math
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from jaxops._kernels.core.settings import is_portable
from jaxops._kernels.core.thresholds import MAX_FOLDED
from jaxops._kernels.routines import onnx
from jaxops._kernels.routines.floors import at_least_one
from jaxops._plan import arguments, filters
from jaxops._plan.axes import check_mask
from jaxops._plan.errors import BadType, BadValue, show
from jaxops._plan.plans import Plan
from jaxops._plan.segments import SegmentPlan, check_segment_mask
from jaxops._plan.sizes import MAX_SIZE, Shape, resized
from jaxops._plan.windows import ParsedWindows, WindowPlan

Numbers: TypeAlias = ArrayLike | Sequence[Any]
"""A number, or an array of them, which may be nested lists."""
ArrayOrPair: TypeAlias = ArrayLike | tuple[ArrayLike, ArrayLike]
"""An array, or two for a covariance or a correlation."""
Indexed: TypeAlias = tuple[Array, Array]
"""Extremes, and their indices."""


def is_traced(value: Any) -> bool:
    return any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves(value))


def _on_host(name: str, value: Any) -> Any:
    """A list, a Series or a tensor as a NumPy array that JAX takes. All else stays as it is."""
    if not isinstance(value, Array) and any(map(_has_masked_entries, jax.tree.leaves(value))):
        fix = "x.data with mask=~np.ma.getmaskarray(x), or " * (name == "x")
        raise BadType(
            f"{name} is a NumPy masked array, whose mask would be lost; pass {fix}{name}.filled(0)"
        )
    is_foreign = hasattr(value, "__array__") and not isinstance(value, (Array, np.generic))
    if not (is_foreign or isinstance(value, (list, tuple))) or is_traced(value):
        return value
    if any(isinstance(leaf, range) for leaf in jax.tree.leaves(value)):  # of any length
        return value
    with contextlib.suppress(TypeError, ValueError, RuntimeError):
        found = np.asarray(value)
        return found if found.dtype.isnative else found.astype(found.dtype.newbyteorder("="))
    return value


def _has_masked_entries(value: Any) -> bool:
    return isinstance(value, np.ma.MaskedArray) and bool(np.ma.is_masked(value))


def unmasked(x: Any, mask: Any) -> Any:
    """The data of a NumPy masked array, if `mask` leaves out all that its own mask does."""
    if _has_masked_entries(x) and mask is not None and not is_traced(mask):
        keep = np.asarray(flags(mask)) != 0
        with contextlib.suppress(ValueError):  # a mask that does not fit is refused later
            if not (x.mask & keep.reshape(keep.shape + (1,) * (x.ndim - keep.ndim))).any():
                return x.data
    return x


def _has_wide_integers(value: Any) -> bool:
    return isinstance(value, np.ndarray) and value.dtype.kind in "iu" and value.dtype.itemsize > 4


def array(name: str, value: Any) -> Array:
    if isinstance(value, Array):
        if jnp.issubdtype(value.dtype, jax.dtypes.extended):
            raise BadType(f"{name} has dtype {value.dtype}; pass an array of numbers")
        return value
    value = _on_host(name, value)
    if _has_wide_integers(value):
        room = np.iinfo(jax.dtypes.canonicalize_dtype(value.dtype))
        if not room.min <= value.min(initial=0) <= value.max(initial=0) <= room.max:
            raise BadValue(
                f"{name} holds integers beyond {room.dtype}, which JAX would wrap; "
                "turn on jax_enable_x64, or subtract a base from them first"
            )
    # JAX would read a string as a dtype, and would expand a range of any length.
    if not any(isinstance(leaf, (str, bytes, range)) for leaf in jax.tree.leaves(value)):
        with contextlib.suppress(TypeError, ValueError, OverflowError):
            return jnp.asarray(value)
    raise BadType(f"{show(name, value)} is not an array; pass an array of numbers")


def arrays(value: Any) -> Any:
    """A pytree of arrays of one shape, in which nested lists of numbers are one array."""

    def holds_scalars(entry: Any) -> bool:
        if type(entry) in (list, tuple):
            return all(map(holds_scalars, entry))
        return np.isscalar(entry) or getattr(entry, "shape", None) == ()

    found = jax.tree.map(lambda leaf: array("x", leaf), value, is_leaf=holds_scalars)
    shapes = list(dict.fromkeys(leaf.shape for leaf in jax.tree.leaves(found)))
    if len(shapes) != 1:
        raise BadValue(f"x holds arrays of shapes {shapes}; pass arrays of one shape")
    return found


def ordered(value: Any, name: str = "x") -> Array:
    """The input of an op that compares its elements."""
    x = array(name, value)
    if x.dtype.kind == "c":
        raise BadType(f"{name} has dtype {x.dtype}, which has no order; pass its abs or real part")
    return x


def pair(value: Any) -> tuple[Array, Array]:
    """Two real arrays, broadcast together."""
    if not isinstance(value, (tuple, list)) or len(value) != 2:
        size = f" of shape {value.shape}" if hasattr(value, "shape") else ""
        raise BadType(f"x is one {type(value).__name__}{size}; pass a pair of arrays, as in (a, b)")
    a, b = (ordered(entry) for entry in value)
    try:
        shape = jnp.broadcast_shapes(a.shape, b.shape)
    except ValueError:
        raise BadValue(
            f"x holds arrays of shapes {a.shape} and {b.shape}; pass two that broadcast together"
        ) from None
    return jnp.broadcast_to(a, shape), jnp.broadcast_to(b, shape)


def _unless_folded(given: Any, found: Array) -> Array:
    """`found`, with its values hidden from XLA if `given` is a large constant of a traced function.

    XLA works out what depends only on constants while it compiles, in a slow interpreter. For a
    million segment ids, that would take minutes.
    """
    if is_traced(given) or found.size <= MAX_FOLDED or is_portable():
        return found
    return jax.lax.optimization_barrier(found) if is_traced(jnp.zeros(())) else found


def flags(value: Any, name: str = "mask") -> Array:
    """A mask, or resets, whatever its shape."""
    if _has_wide_integers(value := _on_host(name, value)):
        value = value != 0  # before JAX narrows it to 32 bits
    keep = array(name, value)
    if keep.dtype.kind not in "biu":
        others = ", mask == 0 for an additive mask, or weights= to weight a mean" * (name == "mask")
        raise BadType(
            f"{name} has dtype {keep.dtype}, so it could mean several things; pass {name} > 0 for "
            f"{'a mask' if name == 'mask' else 'an array'} of 0 and 1{others}"
        )
    return _unless_folded(value, keep)


def resets(value: Any, plan: Plan) -> Array | None:
    if value is None:
        return None
    found = _per_element("resets", flags(value, "resets"), plan).astype(bool)
    return found.reshape(found.shape + (1,) * (len(plan.shape) - found.ndim))


def mask(value: Any, plan: Plan) -> Array | None:
    return None if value is None else _per_element("mask", flags(value), plan)


def weights(value: Any, plan: Plan) -> Array | None:
    if value is None:
        return None
    return _per_element(
        "weights", _unless_folded(_on_host("weights", value), ordered(value, "weights")), plan
    )


def _per_element(name: str, found: Array, plan: Plan) -> Array:
    if isinstance(plan, SegmentPlan):
        check_segment_mask(found.shape, plan.shape, plan.ids.shape, name)
    else:
        check_mask(found.shape, plan.shape, plan.axes, name)
    return found


def integers(name: str, value: Any, advice: str) -> Array:
    """Indices or ids. Those that JAX would wrap into 32 bits become -1."""
    if _has_wide_integers(value := _on_host(name, value)):
        value = np.where((value < 0) | (value > MAX_SIZE), -1, value.astype(np.int64))
    at = array(name, value)
    if at.dtype.kind not in "iu":
        raise BadType(f"{name} has dtype {at.dtype}; {advice}")
    return _unless_folded(value, at)


def indices(value: Any, values: Array) -> Array:
    at = integers("indices", value, "pass the integers that the pool returned")
    if at.shape != values.shape:
        raise BadValue(
            f"indices has shape {at.shape} but values has shape {values.shape}; "
            "pass one index per value"
        )
    return at


def reals(name: str, value: Any, parse: Callable[[Any], float], fits: Shape = ()) -> Any:
    """Real numbers that broadcast to `fits`, each checked by `parse` unless they are traced."""
    if type(value) in (int, float):
        return parse(value)
    if is_traced(value):
        return _traced(name, value, np.dtype(np.float32), fits)
    numbers = _each_number(name, value, parse, fits)
    return numbers.astype(float) if numbers.ndim else numbers.item()


def learned_exponent(p: Array) -> Array:
    """What a layer makes of its parameter, so that training cannot push it into NaN."""
    return at_least_one(p)


def fill(name: str, value: Any, dtype: np.dtype, fits: Shape = ()) -> Any:
    """Numbers that stand in for elements of `dtype`, which must be able to hold them."""
    if is_traced(value):
        return _traced(name, value, dtype, fits).astype(dtype)

    def stored(number: Any) -> Any:
        number = arguments.number(name, number)
        with contextlib.suppress(TypeError, ValueError, OverflowError), np.errstate(all="ignore"):
            held = np.array(number, dtype)
            if held.item() == number or (
                dtype.kind not in "biu" and _finite(held.item()) == _finite(number)
            ):
                return held
        raise BadValue(
            f"{show(name, number)} does not fit the result's dtype, {dtype}; "
            "use a number that it can hold, or cast the input"
        )

    if type(value) in (int, float):
        return stored(value)
    return _each_number(name, value, lambda number: stored(number).item(), fits).astype(dtype)


def padding_value(value: Any, x: Array, axes: tuple[int, ...]) -> Any:
    if type(value) is int and value == 0:  # spares the default a transfer to the device
        return None
    return fill("value", value, x.dtype, resized(x.shape, dict.fromkeys(axes, 1)))


def as_tuples(name: str, value: Any, parse: Callable[[str, Any], Any]) -> Any:
    """A number, or an array of them as nested tuples, which a layer can hash."""
    if is_traced(value):
        return arguments.static(name, value)  # which refuses it

    def nested(entry: Any) -> Any:
        return tuple(map(nested, entry)) if isinstance(entry, list) else entry

    return nested(_each_number(name, value, functools.partial(parse, name), None).tolist())


def _finite(number: complex) -> bool:
    return math.isfinite(number.real) and math.isfinite(number.imag)


def _each_number(
    name: str, value: Any, parse: Callable[[Any], Any], fits: Shape | None
) -> np.ndarray:
    if isinstance(value, (list, tuple)) or hasattr(value, "__array__"):
        with contextlib.suppress(ValueError):
            value = np.array(value.tolist() if hasattr(value, "tolist") else value, object)
    if not isinstance(value, np.ndarray):
        return np.array(parse(value), object)
    if fits is not None:
        _check_shape(name, value.shape, fits)
    return np.array([parse(number) for number in value.flat], object).reshape(value.shape)


def _traced(name: str, value: Any, dtype: np.dtype, fits: Shape) -> Array:
    value = array(name, value)
    _check_shape(name, value.shape, fits)
    loses_fraction = dtype.kind in "biu" and value.dtype.kind not in "biu"
    if loses_fraction or (value.dtype.kind == "c" and dtype.kind != "c"):
        raise BadType(f"{name} has dtype {value.dtype}, which does not fit {dtype}; cast it first")
    return value


def _check_shape(name: str, shape: Shape, fits: Shape) -> None:
    pairs = zip(reversed(shape), reversed(fits), strict=False)
    if len(shape) > len(fits) or any(size not in (1, room) for size, room in pairs):
        fix = (
            f"a scalar, or a shape that broadcasts to {fits}"
            if fits
            else "a scalar, and vmap for several"
        )
        raise BadValue(f"{name} has shape {shape}; use {fix}")


def numeric_dtype(value: Any) -> np.dtype:
    try:
        found = jnp.dtype(value.lower() if isinstance(value, str) else value)
    except (TypeError, ValueError):
        found = None
    if (
        value is None
        or found is None
        or not (found.kind == "b" or jnp.issubdtype(found, jnp.number))
    ):
        raise BadValue(f"{show('dtype', value)} is not a dtype of numbers; use one like 'float32'")
    return found


def footprint(value: Any) -> np.ndarray:
    if is_traced(value):
        arguments.static("footprint", value)  # which refuses it
    found = _on_host("footprint", value)
    if not isinstance(found, (np.ndarray, Array)) or found.dtype.kind not in "biu":
        raise BadType(
            f"{show('footprint', value)} is not an array of bools or integers; "
            "pass one, or tap_weights= to weigh the taps"
        )
    found = np.asarray(found)
    if not found.any():
        raise BadValue("footprint is all 0; keep at least one tap")
    return found != 0


def flat_footprint(value: Any, pool: WindowPlan, axes: Shape) -> tuple[bool, ...] | None:
    """As a plan holds it. The axes of `value` are in the order of `axes`."""
    if value is None:
        return None
    return tuple(_by_tap("footprint", footprint(value), pool, axes, "").ravel().tolist())


def filter_plan(
    pool: WindowPlan, windows: ParsedWindows, shape: Shape, footprint: Any, mode: Any
) -> filters.FilterPlan:
    """`pool`, which `windows` made for an input of `shape`, with its footprint and its modes."""
    axes, mode = windows.pooled_axes(shape), filters.padding_mode(mode, windows.padding)
    if isinstance(mode, tuple) and onnx.is_wanted():
        raise onnx.not_taught("a padding_mode for each axis")
    return filters.filter_plan(pool, axes, flat_footprint(footprint, pool, axes), mode)


def tap_weights(value: Any, pool: WindowPlan, axes: Shape) -> Array:
    found = ordered(value, "tap_weights")
    if len(axes) > 1 and found.ndim == 1 and {*found.shape} == {w.size for w in pool.windows} - {1}:
        return found
    fix = ", or one vector if the window has one size beside 1"
    return _by_tap("tap_weights", found, pool, axes, fix * (len(axes) > 1))


def _by_tap(name: str, found: Any, pool: WindowPlan, axes: Shape, fix: str) -> Any:
    """An array in the window's shape, with its axes put in the order of the input's."""
    sizes = tuple(pool.windows[pool.axes.index(axis)].size for axis in axes)
    if found.shape != sizes:
        raise BadValue(f"{name} has shape {found.shape}; give it the window's, {sizes}{fix}")
    return found.transpose(np.argsort(axes).tolist())
