"""Debugging tools raise no false alarm, and `portable` leaves only standard primitives."""

import jax
import numpy as np
import pytest
from catalogue import COVER, Case, parameters, sample
from jax.experimental import checkify

import jaxops

pytestmark = pytest.mark.usefixtures("unoptimised")

CHECKS = checkify.index_checks | checkify.nan_checks | checkify.div_checks
NOT_PORTABLE = {"jaxops", "cond", "while", "scan", "optimization_barrier", "platform_index"}
NOT_PORTABLE |= {"checkpoint", "remat2", "custom_jvp_call", "custom_vjp_call"}
NOT_PORTABLE |= {"reduce", "reduce_window"}  # which take a custom reducer


def awkward(name):
    """Clean input, with zeros, ties and groups that are empty."""
    x = np.round(sample(shape=(1, 12, 6, 2)) - 0.3)
    mask = np.arange(12).reshape(1, 12, 1, 1) > 6
    more = {"mask": mask} if "mask" in parameters(name) else {}
    return Case(name, x, **more, **({"empty": 0} if "empty" in parameters(name) else {}))


@pytest.mark.parametrize("name", COVER)
def test_checkify(name):
    case = awkward(name)
    error, results = jax.jit(checkify.checkify(case.step, CHECKS))(*case.arguments)
    assert error.get() is None
    case.check(results)


@pytest.mark.parametrize("eagerly", [False, True])
@pytest.mark.parametrize("name", COVER)
def test_debug_nans(name, eagerly):
    case = awkward(name)
    with jax.debug_nans(True), jax.disable_jit(eagerly):
        results = case.step(*case.arguments)
    case.check(results)


def primitives(jaxpr):
    for equation in jaxpr.eqns:
        yield equation.primitive.name
        if "jaxpr" in equation.params:
            yield from primitives(equation.params["jaxpr"])


@pytest.mark.parametrize("name", COVER)
def test_portable(name):
    for case in (Case(name), awkward(name)):
        with jaxops.portable():
            assert not NOT_PORTABLE & set(primitives(jax.make_jaxpr(case.op)(case.x)))
            case.check(jax.jit(case.step)(*case.arguments))


def test_portable_is_part_of_the_cache_key():
    pool = jax.jit(lambda x: jaxops.max_pool(x, 2))
    assert "jaxops" in primitives(pool.trace(sample()).jaxpr)
    with jaxops.portable():
        assert "jaxops" not in primitives(pool.trace(sample()).jaxpr)
