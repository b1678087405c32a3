"""Every op under every transformation that needs one device. No test here imports Flax."""

import catalogue
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from catalogue import NAMES, Case, sample
from compare import training_step
from jax.test_util import check_grads

SMALL = (1, 12, 6, 2)


@pytest.mark.parametrize("name", NAMES)
def test_derivatives_match_finite_differences(name):
    op = jax.jit(lambda x: jnp.sin(catalogue.op(name)(x)))
    with jax.enable_x64():
        x = sample(shape=SMALL, dtype="float64")
        check_grads(op, [x], order=2, eps=1e-6, atol=1e-6, rtol=1e-6)


@pytest.mark.parametrize("name", catalogue.taking("p"))
def test_derivatives_of_the_exponent(name):
    op = jax.jit(lambda x, p: catalogue.op(name, p=p)(x))
    with jax.enable_x64():
        x = sample(shape=(1, 4, 3, 2), dtype="float64")
        check_grads(op, (x, np.float64(2.5)), order=2, eps=1e-6, atol=1e-6, rtol=1e-6)


@pytest.mark.parametrize("name", NAMES)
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
    "p": np.float32([1.5, 4]),
    "segment_ids": np.random.default_rng(0).integers(-1, 7, (2, 1, 12)),
    "boxes": np.random.default_rng(0).uniform(0, 7, (2, 1, 3, 4)).astype(np.float32),
}


@pytest.mark.parametrize(
    ("key", "name"), [(k, name) for k in MAPPED for name in catalogue.taking(k)]
)
def test_vmap_over_the_other_arrays(key, name):
    cases = [Case(name, sample(shape=SMALL), **{key: value}) for value in MAPPED[key]]

    def step(value):
        return training_step(catalogue.op(name, **{key: value}))(*cases[0].arguments)

    for case, *results in zip(cases, *jax.jit(jax.vmap(step))(MAPPED[key]), strict=True):
        case.check(results)


@pytest.mark.parametrize("name", NAMES)
def test_a_second_call_compiles_nothing(name, caplog):
    op, x = catalogue.op(name), jnp.asarray(sample(shape=(1, 12, 6, 1)))
    with jax.log_compiles():
        op(x)
        assert "Compiling" in caplog.text
        caplog.clear()
        op(x)
    assert not caplog.text
