"""Settings for every test, the examples in docstrings and docs included."""

import importlib
import itertools

import jax
import jax.export
import jax.numpy as jnp
import pytest

import jaxops
from jaxops._kernels.core.settings import enable_x64

jax.config.update("jax_num_cpu_devices", 4)
jax.enable_x64 = enable_x64  # which JAX has from 0.8 on
tests_run = itertools.count(1)


@pytest.fixture(autouse=True)
def _doctest_names(request, doctest_namespace):
    if isinstance(request.node, pytest.DoctestItem):
        # Only here, so that the functions can be tested on a JAX that is too new for Flax.
        importlib.import_module("jaxops.linen")
        importlib.import_module("jaxops.nnx")
        doctest_namespace.update(jax=jax, jnp=jnp, jaxops=jaxops)


@pytest.fixture(autouse=True)
def _free_compiled_programs():
    # Each holds memory maps, of which a process may have only so many.
    yield
    if next(tests_run) % 40 == 0:
        jax.clear_caches()
