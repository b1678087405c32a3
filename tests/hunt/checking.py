"""Holding a trial's values, indices, dtype and derivatives to the NumPy reference."""

import math
from unittest import mock

import catalogue
import formulas
import generate
import jax
import jax.numpy as jnp
import kinds
import numpy as np
from calls import FINITE_ONLY
from catalogue import OPS
from compare import TOLERANCES, assert_close

from hunt import contexts
from hunt.drawing import worked_on
from hunt.trial import Random

JUNK = np.array([np.nan, np.inf, -np.inf, 6e4])
FACTORS = "weights", "tap_weights", "decay"
# The manual promises this for a segment of any length.
LONG_SEGMENTS = 1e-4


def check(trial):
    """Raise if the trial fails. The result is whether it ran, and was not refused for ONNX."""
    examples = [trial.arrays(number) for number in range(contexts.EXAMPLES if trial.mapped else 1)]
    given = {
        key: np.stack([arrays[key] for arrays in examples]) if key in trial.mapped else array
        for key, array in examples[0].items()
    }
    if trial.spoilt:
        is_read = _joined(trial, "x", [_is_read(trial, arrays) for arrays in examples]) > 0
        given["x"] = np.where(is_read, given["x"], np.resize(JUNK, is_read.shape))
        given["x"] = given["x"].astype(jnp.dtype(trial.dtype))
    constants = trial.options | {key: given.pop(key) for key in {*given} - {"x", *trial.traced}}
    given |= {key: _number(trial, key) for key in trial.traced if key not in given}

    def call(arrays):
        options = constants | arrays
        if "tap_weights" in constants.keys() - arrays:  # a list would be doubles in 64-bit mode
            options["tap_weights"] = np.float32(options["tap_weights"])
        if "segment_ids" in options:  # a host array may not hold the ids that are too large
            options["segment_ids"] = jnp.asarray(options["segment_ids"])
        function = catalogue.as_function if trial.as_function else catalogue.function
        return function(trial.name)(options.pop("x"), **options)

    op = contexts.mapped(trial, contexts.in_its_settings(trial, call))
    try:
        with contexts.around_the_program(trial):
            found = contexts.run(trial, _with_derivative(trial, op), given)
    except (TypeError, ValueError) as error:
        if any(f"does not convert to ONNX, because {c}" in str(error) for c in _refusals(trial)):
            return False
        raise
    assert NOT_TAUGHT not in _refusals(trial), "the manual says that this is refused"
    is_long = trial.has_real_size and "segment_ids" in trial.options
    with mock.patch.dict(TOLERANCES, {"float32": LONG_SEGMENTS} if is_long else {}):
        _compare(trial, examples, *jax.tree.map(np.asarray, found))
    return True


NOT_TAUGHT = "the converter has not been taught"


def _refusals(trial):
    """The causes for which the manual says that this call may be refused for ONNX."""
    if trial.program != "onnx":
        return []
    (kind, formula), modes = OPS[trial.name][:2], trial.options.get("padding_mode")
    if isinstance(modes, list) or kind in kinds.SERIES or formula in formulas.PAIRED:
        return [NOT_TAUGHT]
    causes = ["jax2onnx has no rule for its scatter"] * (trial.name == "max_unpool")
    subtracts_wide = trial.dtype == "int64" and formula in formulas.MOMENTS
    if subtracts_wide or _result_dtype(trial) == np.uint64:
        causes += ["ONNX Runtime does not compute in uint64"]
    if {*trial.symbolic} & {*worked_on(trial)} and trial.name not in (
        "segment_sum",
        "segment_mean",
    ):
        causes += ["it has to compare a symbolic", "jax2onnx cannot pad by an amount"]
        causes += ["jax2onnx cannot sort an axis", "jax2onnx cannot cummax an axis"] * (
            formula in formulas.SORTING
        )
        merges = trial.options.get("return_indices") or formula in (formulas.norm, formulas.product)
        merges = merges or (formula in formulas.MOMENTS and "weights" in trial.options)
        causes += ["jax2onnx has no rule for its reduce"] * bool(merges)
    return causes


def _number(trial, key):
    if key == "empty":
        return np.array(trial.options[key], _result_dtype(trial))
    return np.array(trial.options[key], "float64" if key == "p" and "64" in trial.dtype else "f4")


def _pattern(like):
    """Small whole numbers of either sign, for a cotangent or a direction of any shape."""
    xp = np if isinstance(like, np.ndarray) else jnp
    total = xp.zeros_like(like, "int32")
    for axis, n in enumerate(like.shape):
        at = xp.arange(n, dtype="int32").reshape([-1 if a == axis else 1 for a in range(like.ndim)])
        total = total + (at * at + at // 3) * (2 * axis + 1)
    return (total % 7 - 2).astype(like.dtype)


def _with_derivative(trial, op):
    """A function that gives the values, the indices or `None`, and the derivative or `None`."""
    key = trial.derivative if trial.derivative in FACTORS else "x"

    def step(arrays):
        def values(moved):
            results = op(arrays | {key: moved})
            return results if trial.options.get("return_indices") else (results, None)

        if trial.derivative is None:
            return *values(arrays[key]), None
        if trial.derivative == "forward":
            y, dy, indices = jax.jvp(values, [arrays[key]], [_pattern(arrays[key])], has_aux=True)
            return y, indices, dy
        y, backward, indices = jax.vjp(values, arrays[key], has_aux=True)
        return y, indices, backward(_pattern(y))[0]

    return step


def _expect(trial, arrays, **more):
    options = {k: v for k, v in (trial.options | arrays | more).items() if k != "return_indices"}
    return catalogue.expect(trial.name, options.pop("x"), **options)


def _is_read(trial, arrays):
    options = {k: v for k, v in (trial.options | arrays).items() if k in catalogue.GROUPING}
    return OPS[trial.name].kind.expect(formulas.total, np.ones(trial.shape), **options).gradient


def _joined(trial, key, each):
    """A derivative by an array, given that of each example."""
    return np.stack(each) if key in trial.mapped else sum(each)


def _compare(trial, examples, y, indices, derivative):
    assert y.dtype == _result_dtype(trial)
    cotangents = _pattern(np.float64(y)) if y.ndim else np.float64(-2)
    cotangents = cotangents if trial.mapped else [cotangents]
    each = [_expect(trial, a, cotangent=g) for a, g in zip(examples, cotangents, strict=True)]

    def stacked(field):
        found = [getattr(expected, field) for expected in each]
        return np.stack(found) if trial.mapped else found[0]

    assert_close(y, _fitted(stacked("values"), y.dtype), stacked("terms"))
    if indices is not None:
        np.testing.assert_array_equal(indices, np.int32(stacked("indices")), strict=True)
    if trial.derivative is None:
        return
    if trial.derivative in FACTORS:
        return _compare_by_weights(trial, examples, cotangents, each, derivative)
    gradient = _joined(trial, "x", [expected.gradient for expected in each])
    terms = _joined(trial, "x", [expected.gradient_terms for expected in each])
    if trial.derivative != "forward":
        assert derivative.dtype == trial.dtype
        return assert_close(derivative, gradient, terms)
    # Against any cotangent, a tangent must give what the gradient gives against its direction.
    direction = _pattern(np.asarray(gradient))
    products = np.float64(derivative) * np.reshape(cotangents, derivative.shape)
    size = (terms * abs(direction)).sum() + abs(products).sum()
    error = abs(products.sum() - (gradient * direction).sum())
    assert error <= TOLERANCES[trial.dtype] * size + y.size * 4 * float(jnp.finfo(y.dtype).tiny)


def _compare_by_weights(trial, examples, cotangents, each, gradient):
    """By central differences of the reference, in a direction that leaves zeros as they are."""
    key = trial.derivative
    weights = [np.float64((trial.options | arrays)[key]) for arrays in examples]
    assert np.isfinite(gradient).all()
    direction = generate.generator(trial.seed).uniform(-1, 1, weights[0].shape)
    slope = size = 0
    for arrays, w, g, expected in zip(examples, weights, cotangents, each, strict=True):
        moved = [_expect(trial, arrays, **{key: w * (1 + h * direction)}) for h in (1e-5, -1e-5)]
        # An empty group has no gradient, though its result jumps if its weights total `ddof`.
        live = ~np.isnan(_expect(trial, arrays, empty=np.nan).values)
        slope += (g * (moved[0].values - moved[1].values)).sum(where=live) / 2e-5
        size += (abs(g) * np.fmax(abs(expected.values), expected.terms)).sum(where=live)
    moves = (np.stack(weights) if key in trial.mapped else weights[0]) * direction
    assert abs((gradient * moves).sum() - slope) <= 1e-4 * size


def _result_dtype(trial):
    (kind, formula), x = OPS[trial.name][:2], jax.ShapeDtypeStruct((1,), jnp.dtype(trial.dtype))
    options = trial.options
    gives_nan = kind in (kinds.Rolling, kinds.Exponential) and "empty" not in options
    with (
        jax.enable_x64(trial.x64 in ("everywhere", "around the op")),
        jax.numpy_dtype_promotion("standard"),
    ):
        if formula is formulas.total:
            factors = [0.5] * (kind is kinds.Exponential)
            factors += [_like(key, options[key]) for key in FACTORS if key in options]
            found = jax.eval_shape(lambda x: math.prod(factors, start=x).sum(), x).dtype
        elif formula is formulas.product or kind is kinds.Overlaps:
            found = jax.eval_shape(jnp.sum, x).dtype
        else:
            method = options.get("method", "linear")
            copies = formula is None and ("nearest" in method or trial.name not in FINITE_ONLY)
            picks = formula in formulas.SORTING and method not in ("linear", "midpoint")
            is_kept = copies or picks or formula in formulas.PICKING
            found = x.dtype if is_kept else jax.eval_shape(jnp.mean, x).dtype
        is_whole = not jnp.issubdtype(found, jnp.floating)
        return jax.eval_shape(jnp.mean, x).dtype if gives_nan and is_whole else found


def _like(key, factor):
    """Something that promotes as this option does."""
    if isinstance(factor, Random):
        return factor._replace(shape=(1,)).filled(generate.generator())
    return factor if key == "decay" else np.float32(1)


def _fitted(values, dtype):
    """Integers wrap, and their extremes stand for infinity."""
    if jnp.issubdtype(dtype, jnp.floating):
        return values
    least, most = (0, 1) if dtype.kind == "b" else (np.iinfo(dtype).min, np.iinfo(dtype).max)
    with np.errstate(invalid="ignore"):
        wrapped = np.int64(values).astype(dtype)
    return np.where(np.isinf(values), np.clip(values, float(least), float(most)), wrapped)
