"""Settings for every test, the examples in docstrings and docs included."""

import importlib
import itertools
import os
import zlib

import environment  # noqa: F401
import jax
import jax.export
import jax.numpy as jnp
import pytest

import jaxops

tests_run = itertools.count(1)


def pytest_collection_modifyitems(items):
    """`JAXOPS_TEST_THIRD`, which is 0, 1 or 2, keeps that third of the tests."""
    if third := os.getenv("JAXOPS_TEST_THIRD"):
        items[:] = [item for item in items if zlib.crc32(item.nodeid.encode()) % 3 == int(third)]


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
