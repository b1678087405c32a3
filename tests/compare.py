"""Holding results to the reference."""

import contextlib
from unittest import mock

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend.mlir import ir
from jax.extend.mlir.dialects import stablehlo

from jaxops._kernels.core import thresholds
from jaxops._kernels.core.settings import forced_method
from jaxops._kernels.methods.choice import METHODS

TOLERANCES = {"float16": 2e-3, "bfloat16": 2e-2, "float32": 2e-5, "float64": 1e-11}


def assert_close(actual, expected, terms=0.0):
    """Bound each element's error by its own size, or by that of the `terms` summed into it."""
    actual, expected = np.asarray(actual), np.asarray(expected).astype(float)
    assert actual.shape == expected.shape
    tolerance = TOLERANCES.get(str(actual.dtype), 0)
    # Below its normal numbers a float has no relative accuracy, and above them it is inf.
    least, most = (0, np.inf)
    if tolerance:
        least, most = float(jnp.finfo(actual.dtype).tiny), float(jnp.finfo(actual.dtype).max)
    with np.errstate(invalid="ignore"):
        expected = np.where(abs(expected) > most, expected * np.inf, expected)
        bound = tolerance * np.fmax(abs(expected), terms) + least
        actual = actual.astype(float)
        within = np.isfinite(expected) & (abs(actual - expected) <= bound)
    np.testing.assert_array_equal(np.where(within, expected, actual), expected)


def assert_values(actual, expected):
    assert_close(actual, expected.values, expected.terms)


def assert_step(actual, expected):
    """For the `(values, gradient)` of a `training_step`."""
    assert_values(actual[0], expected)
    assert_close(actual[1], expected.gradient, expected.gradient_terms)


def training_step(function):
    def step(x, cotangent):
        y, backward = jax.vjp(function, x)
        return y, backward(cotangent)[0]

    return step


@contextlib.contextmanager
def strictly():
    with jax.numpy_rank_promotion("raise"), jax.numpy_dtype_promotion("strict"):
        yield


def kernels_at_any_size():
    """Otherwise small inputs would never reach a compiled kernel, or a GPU's second block."""
    any_length = dict.fromkeys(thresholds.NATIVE_PREFIXES, 1)
    return mock.patch.multiple(
        thresholds, NATIVE_ELEMENTS=1, NATIVE_PREFIXES=any_length, GPU_PREFIX_BLOCK=3
    )


def under_each_method(function, *args, methods=METHODS):
    """`function(*args)` once for each kernel method."""

    def each(*args):
        results = []
        for method in methods:
            with forced_method(method):
                results.append(function(*args))
        return results

    with strictly(), kernels_at_any_size():
        return jax.jit(each)(*args)


def check_values_and_gradient(function, x, expect, rng, methods=METHODS):
    """Hold every method to `expect(cotangent)`, a reference result."""
    cotangent = rng.integers(-4, 5, jax.eval_shape(function, x).shape).astype(x.dtype)
    expected = expect(cotangent)

    def everything(x, cotangent):
        return function(x), training_step(function)(x, cotangent)

    for alone, step in under_each_method(everything, x, cotangent, methods=methods):
        assert alone.dtype == step[0].dtype == step[1].dtype == x.dtype
        assert_values(alone, expected)
        assert_step(step, expected)


def check_derivatives(function, *args, step=1e-6):
    """Hold both modes, and all four of their compositions, to central differences in float64."""
    rng = np.random.default_rng(0)
    u, v = (tuple(np.array(rng.standard_normal(np.shape(a))) for a in args) for _ in "uv")

    def forward(f, direction):
        return lambda x: jax.jvp(f, [x], [direction])[1]

    def reverse(f, direction):
        return lambda x: sum(map(jnp.vdot, jax.grad(f)(x), direction))

    def scalar(x):
        y = function(*x)
        return jnp.vdot(y, np.random.default_rng(1).standard_normal(y.shape))

    @jax.jit
    def orders(x):
        firsts = [mode(scalar, u) for mode in (forward, reverse)]
        seconds = [mode(first, v) for first in firsts for mode in (forward, reverse)]
        return [jnp.stack([f(x) for f in order]) for order in ([scalar], firsts, seconds)]

    with jax.enable_x64():
        found = orders(args)
        for order, direction in enumerate((u, v)):
            after, before = (
                orders(tuple(a + h * d for a, d in zip(args, direction, strict=True)))[order][0]
                for h in (step, -step)
            )
            slope = (float(after) - float(before)) / (2 * step)
            np.testing.assert_allclose(found[order + 1], slope, rtol=1e-6, atol=1e-6)


def interpreted(function, *args, platform):
    """The one result of `function`, lowered for a platform and run by StableHLO's interpreter."""
    lowered = jax.jit(function).trace(*args).lower(lowering_platforms=(platform,))
    module = lowered.compiler_ir()
    with module.context:
        (result,) = stablehlo.eval_module(module, [ir.DenseElementsAttr.get(a) for a in args])
        return np.array(result)
