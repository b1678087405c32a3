"""Every op under every transformation that needs one device. No test here imports Flax."""

import contextlib

import catalogue
import formulas
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from catalogue import CHECKED, COVER, Case, sample
from compare import assert_close, check_derivatives, training_step

import jaxops

pytestmark = pytest.mark.usefixtures("unoptimised")

SMALL = (1, 12, 6, 2)


@pytest.mark.parametrize("name", CHECKED)
def test_derivatives_match_finite_differences(name):
    check_derivatives(lambda x: jnp.sin(catalogue.op(name)(x)), sample(0, SMALL, "float64"))


@pytest.mark.parametrize(
    "name", [n for n in CHECKED if catalogue.takes_weights(n, {}) and "std" not in n]
)
def test_derivatives_of_the_weights(name):
    x, weights = sample(0, SMALL, "float64"), sample(1, (1, 12, 6, 1), "float64")
    check_derivatives(lambda x, weights: catalogue.op(name, weights=weights)(x), x, weights)


@pytest.mark.parametrize(
    ("name", "mode"),
    [(name, "usual") for name in catalogue.taking("mask", CHECKED)]
    + [(name, "portable") for name in catalogue.taking("mask")],
)
def test_what_takes_no_part_reaches_no_derivative(name, mode):
    """Neither in forward mode nor at second order. It is masked, or in no group."""
    x, direction, mask = sample(0, SMALL), sample(1, SMALL), sample(2, (1, 12, 6, 1)) > 0.8
    more = {"mask": mask} | ({"strides": 4} if "strides" in catalogue.parameters(name) else {})
    formula = catalogue.OPS[name].formula
    options = catalogue.options(name, SMALL) | more
    grouping = {key: value for key, value in options.items() if key in catalogue.GROUPING}
    is_read = catalogue.OPS[name].kind.expect(formulas.total, x, **grouping).gradient > 0
    op = catalogue.op(name, **more, **({"empty": 0} if formula else {}))

    @jax.jit
    def derivatives(x):
        def slope(x):
            return jnp.sin(jax.jvp(op, [x], [direction])[1]).sum()

        gradient = jax.grad(lambda x: jnp.sin(op(x)).sum())
        return jax.value_and_grad(slope)(x), jax.jvp(gradient, [x], [direction])

    junk = np.resize(np.float32([np.nan, np.inf, -np.inf]), SMALL)
    with jaxops.portable() if mode == "portable" else contextlib.nullcontext():
        clean, spoilt = derivatives(x), derivatives(np.where(is_read, x, junk))
    for a, b in zip(*map(jax.tree.leaves, (clean, spoilt)), strict=True):
        assert np.isfinite(a).all()
        np.testing.assert_array_equal(b, a)


@pytest.mark.parametrize("name", catalogue.taking("p"))
def test_derivatives_of_the_exponent(name):
    x = sample(shape=(1, 4, 3, 2), dtype="float64")
    check_derivatives(lambda x, p: catalogue.op(name, p=p)(x), x, np.float64(2.5))


@pytest.mark.parametrize("name", COVER)
def test_vmap_checkpoint_and_scan(name):
    cases = [Case(name, sample(seed, SMALL)) for seed in (0, 1)]
    xs, cotangents = map(np.stack, zip(*(case.arguments for case in cases), strict=True))

    def scanned(xs):
        return jax.lax.scan(lambda _, x: (None, jax.checkpoint(cases[0].op)(x)), None, xs)[1]

    mapped = jax.jit(jax.vmap(cases[0].step, (-1, 0)))(np.moveaxis(xs, 0, -1), cotangents)
    for ys, gradients in (mapped, jax.jit(training_step(scanned))(xs, cotangents)):
        for case, *results in zip(cases, ys, gradients, strict=True):
            case.check(results)


MAPPED = {
    "mask": np.random.default_rng(0).random((2, 1, 12, 6, 1)) < 0.5,
    "weights": np.random.default_rng(0).random((2, 1, 12, 6, 1), np.float32),
    "indices": np.random.default_rng(0).integers(-1, 84, (2, *SMALL)),
    "p": np.float32([1.5, 4]),
    "segment_ids": np.random.default_rng(0).integers(-1, 7, (2, 1, 12)),
    "boxes": np.random.default_rng(0).uniform(0, 7, (2, 1, 3, 4)).astype(np.float32),
}


@pytest.mark.parametrize(
    ("key", "name"), [(k, name) for k in MAPPED for name in catalogue.taking(k)]
)
def test_vmap_over_the_other_arrays(key, name):
    needs_method = key == "weights" and not catalogue.takes_weights(name, {})
    more = {"method": "inverted_cdf"} if needs_method else {}
    # Some ids are too large, which only an array on the device may hold.
    values = jnp.asarray(MAPPED[key]) if key == "segment_ids" else MAPPED[key]
    cases = [Case(name, sample(shape=SMALL), **{key: value}, **more) for value in values]

    def step(value):
        return training_step(catalogue.op(name, **{key: value}, **more))(*cases[0].arguments)

    def shared(x):  # the gradient is outside the vmap, and so adds up over it
        return jax.vmap(lambda value: catalogue.op(name, **{key: value}, **more)(x))(MAPPED[key])

    def both():
        x, cotangent = cases[0].arguments
        return jax.vmap(step)(MAPPED[key]), training_step(shared)(x, np.stack([cotangent] * 2))[1]

    each, total = jax.jit(both)()
    for case, *results in zip(cases, *each, strict=True):
        case.check(results)
    expected = [case.expected for case in cases]
    assert_close(total, sum(e.gradient for e in expected), sum(e.gradient_terms for e in expected))


@pytest.mark.parametrize("name", COVER)
def test_a_vmap_of_no_examples(name):
    case = Case(name, sample(shape=SMALL))
    y, gradient = jax.eval_shape(jax.vmap(case.step), *(a[None][:0] for a in case.arguments))
    assert (y.shape, gradient.shape) == ((0, *case.cotangent.shape), (0, *SMALL))
    jax.jit(jax.vmap(case.step)).lower(gradient, y)


@pytest.mark.parametrize("name", COVER)
def test_a_second_call_compiles_nothing(name, caplog):
    # Two names may be one program, so each has a batch size of its own.
    op, x = catalogue.op(name), jnp.asarray(sample(shape=(1 + COVER.index(name), 12, 6, 1)))
    with jax.log_compiles():
        op(x)
        assert "Compiling" in caplog.text
        caplog.clear()
        op(x)
    assert not caplog.text
