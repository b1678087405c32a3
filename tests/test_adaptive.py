import functools
import tracemalloc

import catalogue
import generate
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from compare import check_values_and_gradient

import jaxops


@pytest.mark.parametrize(("length", "count"), [(101, 2), (3, 100)])
@pytest.mark.parametrize("op", ["avg", "max"])
def test_wide_bins(op, length, count):
    rng = generate.generator("wide", op)
    x, name = generate.data(rng, (2, length, 3)), f"adaptive_{op}_pool"
    function = functools.partial(getattr(jaxops, name), output_size=count)
    check_values_and_gradient(
        function, x, lambda g: catalogue.expect(name, x, output_size=count, cotangent=g), rng
    )


def temporary_bytes(function, shape):
    gradient = jax.jit(jax.grad(lambda x: function(x).sum()))
    compiled = gradient.lower(jax.ShapeDtypeStruct(shape, "float32")).compile()
    return compiled.memory_analysis().temp_size_in_bytes


@pytest.mark.parametrize("op", ["avg", "max"])
def test_one_bin_needs_the_memory_of_a_global_pool(op):
    adaptive = functools.partial(getattr(jaxops, f"adaptive_{op}_pool"), output_size=1)
    used = [
        temporary_bytes(pool, (8, 223, 223, 64))
        for pool in (adaptive, getattr(jaxops, f"global_{op}_pool"))
    ]
    assert used[0] <= used[1] + 1e4


@pytest.mark.parametrize(("shape", "size"), [((20000, 7), (3, 3000)), ((7, 20000), (3000, 3))])
@pytest.mark.parametrize("op", ["avg", "max"])
def test_axes_shrink_before_they_grow(op, shape, size):
    pool = functools.partial(getattr(jaxops, f"adaptive_{op}_pool"), output_size=size)
    assert temporary_bytes(pool, shape) < 5e6


@pytest.mark.parametrize("pool", [jaxops.adaptive_avg_pool, jaxops.adaptive_max_pool])
def test_planning_allocates_nothing_that_grows(pool):
    tracemalloc.start()
    jax.eval_shape(lambda x: pool(x, 50_000_001), jax.ShapeDtypeStruct((3,), "float32"))
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < 1e7


def test_unpool_takes_the_whole_input_shape_beside_axes():
    x = jnp.arange(1.0, 41.0).reshape(1, 2, 4, 5)
    values, indices = jaxops.max_pool(x, 2, axes=(2, 3), return_indices=True)
    restored = jaxops.max_unpool(values, indices, x.shape, axes=(2, 3))
    np.testing.assert_array_equal(restored, np.where(np.isin(x, values), x, 0))


def test_unpool_skips_indices_that_would_wrap_into_range():
    restored = jaxops.max_unpool(np.ones(2), np.array([2**32 + 1, 2]), 3)
    np.testing.assert_array_equal(restored, [0, 0, 1])
