"""Every op under every transformation that needs one device."""

import catalogue
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from catalogue import NAMES, sample
from generate import assert_close

import jaxops

STEP = 1e-6


def with_gradient(function):
    def both(x):
        y, backward = jax.vjp(function, x)
        return y, backward(jnp.cos(y))[0]

    return both


def assert_all_close(actual, expected):
    jax.tree.map(assert_close, actual, expected)


@pytest.mark.parametrize("name", NAMES)
def test_derivatives_match_finite_differences(name):
    shape = (1, 12, 6, 8)
    u, v = np.random.default_rng(1).uniform(-1, 1, (2, *shape))
    x = sample(shape=shape, dtype="float64")

    def loss(x):
        return jnp.sin(catalogue.op(name)(x)).sum()

    def forward(f, direction):
        return lambda x: jax.jvp(f, (x,), (direction,))[1]

    def reverse(f, direction):
        return lambda x: jnp.vdot(jax.grad(f)(x), direction)

    @jax.jit
    def first(x):
        return loss(x), forward(loss, u)(x), reverse(loss, u)(x)

    @jax.jit
    def second(x):
        modes = (forward, reverse)
        return [outer(inner(loss, u), v)(x) for outer in modes for inner in modes]

    with jax.enable_x64():
        slope = (first(x + STEP * u)[0] - first(x - STEP * u)[0]) / (2 * STEP)
        curvature = (first(x + STEP * v)[1] - first(x - STEP * v)[1]) / (2 * STEP)
        np.testing.assert_allclose(first(x)[1:], slope, rtol=1e-5)
        np.testing.assert_allclose(second(x), curvature, rtol=1e-5)


@pytest.mark.parametrize("name", ["lp_pool", "gem_pool"])
def test_derivatives_of_the_exponent(name):
    x = sample(shape=(1, 4, 3, 2), dtype="float64")

    def loss(p_and_scale):
        return jnp.sin(catalogue.op(name)(x ** p_and_scale[1], p=p_and_scale[0])).sum()

    with jax.enable_x64():
        at, gradient = np.array([2.5, 1.0]), jax.jit(jax.grad(loss))
        differences = [(gradient(at + e) - gradient(at - e)) / (2 * STEP) for e in STEP * np.eye(2)]
        np.testing.assert_allclose(jax.jit(jax.hessian(loss))(at), differences, rtol=1e-5)


@pytest.mark.parametrize("name", NAMES)
def test_vmap_checkpoint_and_scan(name):
    op, xs = catalogue.op(name), np.stack([sample(0), sample(1)])
    one = jax.jit(with_gradient(op))
    expected = jax.tree.map(lambda *parts: np.stack(parts), *map(one, xs))

    def scanned(xs):
        return jax.lax.scan(lambda _, x: (None, jax.checkpoint(op)(x)), None, xs)[1]

    assert_all_close(jax.jit(with_gradient(scanned))(xs), expected)
    assert_all_close(jax.jit(jax.vmap(with_gradient(op), -1))(np.moveaxis(xs, 0, -1)), expected)


@pytest.mark.parametrize(
    ("name", "argument"),
    [(name, a) for name in NAMES for a in ("mask", "p") if a in catalogue.parameters(name)],
)
def test_vmap_over_masks_and_exponents(name, argument):
    x = sample(shape=(1, 12, 6, 8))
    masks = np.random.default_rng(0).random((2, 1, 12, 6)) < 0.5
    values = masks if argument == "mask" else np.array([1.5, 4], np.float32)

    def with_value(value):
        return with_gradient(catalogue.op(name, **{argument: value}))(x)

    expected = jax.tree.map(lambda *parts: np.stack(parts), *map(jax.jit(with_value), values))
    assert_all_close(jax.jit(jax.vmap(with_value))(values), expected)


@pytest.mark.parametrize("name", [n for n in NAMES if n not in ("prod_pool", "max_unpool")])
def test_gradients_do_not_scatter(name):
    """On a GPU, a scatter adds in an order that changes from run to run."""
    traced = jax.jit(with_gradient(catalogue.op(name))).trace(sample())
    assert "stablehlo.scatter" not in traced.lower(lowering_platforms=("cuda",)).as_text()


def exported(function, shape):
    spec = jax.ShapeDtypeStruct(jax.export.symbolic_shape(shape), "float32")
    return jax.export.export(jax.jit(function), platforms=("cpu", "cuda", "tpu"))(spec)


@pytest.mark.parametrize("name", NAMES)
def test_export_with_a_symbolic_batch(name):
    both, x = with_gradient(catalogue.op(name)), sample()
    assert_all_close(exported(both, "b, 12, 6, 8").call(x), jax.jit(both)(x))


@pytest.mark.parametrize("name", [n for n in NAMES if n.startswith("reduce")])
def test_export_reducing_the_symbolic_batch(name):
    both, x = with_gradient(getattr(jaxops, name)), sample(shape=(3, 8))
    assert_all_close(exported(both, "b, 8").call(x), jax.jit(both)(x))


@pytest.mark.parametrize("name", [n for n in NAMES if "return_indices" in catalogue.parameters(n)])
def test_export_indices(name):
    indexed, x = catalogue.op(name, return_indices=True), sample()
    assert_all_close(exported(indexed, "b, 12, 6, 8").call(x), indexed(x))


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("max_pool", {"window": 3, "strides": 2, "ceil_mode": True}),
        ("min_pool", {"window": 9, "strides": 2, "padding": "same"}),
        ("avg_pool", {"window": 2, "strides": 3, "padding": 1, "ceil_mode": True}),
        ("sum_pool", {"window": 2, "strides": 4, "padding": "same_lower"}),
        ("prod_pool", {"window": 3, "strides": 1, "dilation": 2}),
        ("lp_pool", {"window": 3, "strides": 2, "padding": "causal"}),
        ("pad", {"padding": [(-2, 3)]}),
        ("pad", {"padding": [(3, -1)], "mode": "reflect"}),
    ],
)
def test_export_with_a_symbolic_length(name, options):
    both = with_gradient(lambda x: getattr(jaxops, name)(x, **options))
    call = exported(both, "b, n, 2").call
    shape_options = {key: value for key, value in options.items() if key != "mode"}
    for length in range(1, 14):
        x = sample(shape=(2, length, 2))
        try:
            shape = catalogue.OPS[name].shape_function(x.shape, **shape_options)
            expected = jax.eval_shape(both, x)
        except ValueError:
            continue
        assert jax.eval_shape(call, x) == expected
        assert expected[0].shape == shape
        if (shape[1] == 1 and length < 3) or length in (6, 7):
            assert_all_close(call(x), jax.jit(both)(x))


@pytest.mark.parametrize("name", NAMES)
def test_a_second_call_compiles_nothing(name, caplog):
    op, x = catalogue.op(name), jnp.asarray(sample(shape=(1, 12, 6, 1)))
    with jax.log_compiles():
        op(x)
        assert "Compiling" in caplog.text
        caplog.clear()
        op(x)
    assert not caplog.text
