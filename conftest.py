"""Settings for every test, the examples in docstrings and docs included."""

import jax
import jax.numpy as jnp
import pytest

import jaxops
import jaxops.linen
import jaxops.nnx

jax.config.update("jax_num_cpu_devices", 4)


@pytest.fixture(autouse=True)
def _doctest_names(doctest_namespace):
    doctest_namespace.update(jax=jax, jnp=jnp, jaxops=jaxops)


@pytest.fixture(autouse=True, scope="module")
def _free_compiled_programs():
    # Each holds memory maps, of which a process may have only so many.
    yield
    jax.clear_caches()
