"""Each platform gets its own method, and the CPU's fence holds."""

import functools
import re

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from compare import assert_close, interpreted, training_step, under_each_method

import jaxops
from jaxops._kernels.core import targets
from jaxops._kernels.core.barriers import NoBarrier
from jaxops._kernels.core.workarounds import CPU_NEEDS_FENCE
from jaxops._kernels.routines import primitive

X = jax.ShapeDtypeStruct((2, 16, 16, 8), "float32")
STEM = functools.partial(jaxops.max_pool, window=3, strides=2, padding=1)
CPU_BARRIER = "while" if CPU_NEEDS_FENCE else "optimization_barrier"
MARKS = (CPU_BARRIER, "optimization_barrier", "reduce_window", "select_and_scatter")


def marks(program):
    return {mark for mark in ("while", *MARKS) if f"stablehlo.{mark}" in program}


@pytest.mark.parametrize(
    ("platform", "has", "lacks"),
    [
        ("cpu", {CPU_BARRIER}, {"reduce_window", "select_and_scatter"}),
        ("cuda", {"optimization_barrier"}, {"while", "select_and_scatter"}),
        ("tpu", {"reduce_window", "select_and_scatter"}, {"while"}),
    ],
)
def test_a_platform_gets_its_own_method(platform, has, lacks):
    traced = jax.jit(training_step(STEM)).trace(X, jax.eval_shape(STEM, X))
    found = marks(traced.lower(lowering_platforms=(platform,)).as_text())
    assert has <= found
    assert not lacks & found


def test_one_export_holds_every_method():
    export = jax.export.export(jax.jit(training_step(STEM)), platforms=("cpu", "cuda", "tpu"))
    assert marks(export(X, jax.eval_shape(STEM, X)).mlir_module()) == set(MARKS)


def test_the_fence_keeps_a_stage_from_being_computed_in_every_tap_of_the_next():
    def stored_stages():
        jax.clear_caches()
        pool = jax.jit(lambda x: jaxops.sum_pool(x, 343, strides=1))
        x = jax.ShapeDtypeStruct((1, 10000, 16), "float32", sharding=on_cpu)
        return round(pool.lower(x).compile().memory_analysis().temp_size_in_bytes / (4 * x.size))

    on_cpu = jax.device_put(0, jax.devices("cpu")[0]).sharding
    fenced = stored_stages()
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(targets, "Fence" if CPU_NEEDS_FENCE else "Barrier", NoBarrier)
        unfenced = stored_stages()
    jax.clear_caches()
    assert unfenced < fenced == 2  # of three stages, the last is the result


def test_what_reads_its_input_twice_has_it_computed_once():
    """Two copies of a producer may be rounded differently, though they need not be on every CPU."""

    def products(op):
        step = jax.jit(lambda u, w: op(u * w + 0.5)).lower(X, X).compile()
        return len(re.findall(r'multiply\(.*op_name="jit\(<lambda>\)/mul"', step.as_text()))

    ids = np.zeros((2, 16), int)
    assert products(lambda x: jaxops.segment_max(x, ids, 2, return_indices=True)) == 1
    assert products(lambda x: jaxops.var_pool(x, 3, strides=1)) == 1
    assert products(lambda x: jaxops.reduce_var(x, 1)) == 1


def test_every_platform_widens_the_cotangents_of_a_max():
    x = jnp.zeros((25, 25), "bfloat16").at[12, 12].set(1)

    def sent(x):
        y, backward = jax.vjp(lambda x: jaxops.max_pool(x, (13, 13), strides=1), x)
        return backward(jnp.full_like(y, 0.1))[0][12, 12].astype("float32")

    found = under_each_method(sent, x, methods=("plain", "cpu", "gpu", "tpu"))
    found.append(interpreted(lambda x: sent(x.astype("bfloat16")), np.float32(x), platform="tpu"))
    assert_close(np.float32(found).astype(jnp.bfloat16), [16.9] * 5)
    assert len({float(y) for y in found}) == 1


def test_the_guards_for_sharding_stay_on_if_jax_stops_saying_how_many_devices_there_are():
    assert primitive._devices(object()) > 1


@pytest.mark.parametrize("is_mapped", [False, True])
def test_a_mean_that_a_kernel_may_replace_is_still_linear(is_mapped):
    x, keep = np.zeros((2, 9), np.float32), np.arange(9) != 4

    def means(x):
        windows = jaxops.avg_pool(x, 8, strides=1, axes=0, mask=keep)
        return windows + jaxops.segment_mean(x, np.arange(9) // 6, 2)

    op = jax.vmap(means) if is_mapped else lambda x: jax.numpy.stack([means(x[0]), means(x[1])])
    (found,) = jax.linear_transpose(op, x)(np.float32([[42, 0], [0, 21]]))
    np.testing.assert_allclose(
        found, [[13, 13, 13, 13, 7, 13, 6, 6, 0], [0, 3, 3, 3, 0, 3, 10, 10, 10]], rtol=1e-6
    )
