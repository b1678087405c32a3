"""Holding a trial's values, indices, dtype and derivatives to the NumPy reference."""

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

JUNK = np.array([np.nan, np.inf, -np.inf, 6e4])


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
        function = catalogue.as_function if trial.as_function else catalogue.function
        return function(trial.name)(options.pop("x"), **options)

    op = contexts.mapped(trial, contexts.in_its_settings(trial, call))
    try:
        with contexts.around_the_program(trial):
            found = contexts.run(trial, _with_derivative(trial, op), given)
    except (TypeError, ValueError) as error:
        if trial.program == "onnx" and "does not convert to ONNX" in str(error):
            return False
        raise
    _compare(trial, examples, *jax.tree.map(np.asarray, found))
    return True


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
    key = trial.derivative if trial.derivative in ("weights", "tap_weights") else "x"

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

    assert_close(y, np.clip(stacked("values"), *_limits(y.dtype)), stacked("terms"))
    if indices is not None:
        np.testing.assert_array_equal(indices, np.int32(stacked("indices")), strict=True)
    if trial.derivative is None:
        return
    if trial.derivative in ("weights", "tap_weights"):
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
    if trial.options.get("ddof") or trial.scale != 1:  # a result jumps where weights sum to `ddof`
        return
    assert np.isfinite(gradient).all()
    direction = generate.generator(trial.seed).uniform(-1, 1, weights[0].shape)
    slope = size = 0
    for arrays, w, g, expected in zip(examples, weights, cotangents, each, strict=True):
        moved = [_expect(trial, arrays, **{key: w * (1 + h * direction)}) for h in (1e-5, -1e-5)]
        slope += (g * (moved[0].values - moved[1].values)).sum() / 2e-5
        size += (abs(g) * np.fmax(abs(expected.values), expected.terms)).sum()
    moves = (np.stack(weights) if key in trial.mapped else weights[0]) * direction
    assert abs((gradient * moves).sum() - slope) <= 1e-4 * size


def _result_dtype(trial):
    (kind, formula), x = OPS[trial.name][:2], jax.ShapeDtypeStruct((1,), jnp.dtype(trial.dtype))
    with jax.enable_x64(trial.x64 in ("everywhere", "around the op")):
        if formula is formulas.total and {"weights", "tap_weights"} & {*trial.options}:
            return jax.eval_shape(lambda x: x.sum() * np.float32(1), x).dtype
        if formula in (formulas.total, formulas.product) or kind is kinds.Overlaps:
            return jax.eval_shape(jnp.sum, x).dtype
        is_nearest = "nearest" in trial.options.get("method", "")
        copies = formula is None and (is_nearest or trial.name not in FINITE_ONLY)
        return (
            x.dtype if copies or formula in formulas.PICKING else jax.eval_shape(jnp.mean, x).dtype
        )


def _limits(dtype):
    if jnp.issubdtype(dtype, jnp.floating):
        return -np.inf, np.inf
    return (0, 1) if dtype.kind == "b" else (float(np.iinfo(dtype).min), float(np.iinfo(dtype).max))
