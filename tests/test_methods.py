"""Each platform gets its own method, and the CPU's fence holds."""

import functools

import jax
import pytest
from compare import training_step

import jaxops
from jaxops._kernels import methods

X = jax.ShapeDtypeStruct((2, 16, 16, 8), "float32")
STEM = functools.partial(jaxops.max_pool, window=3, strides=2, padding=1)
MARKS = ("while", "optimization_barrier", "reduce_window", "select_and_scatter")


def marks(program):
    return {mark for mark in MARKS if f"stablehlo.{mark}" in program}


@pytest.mark.parametrize(
    ("platform", "has", "lacks"),
    [
        ("cpu", {"while"}, {"reduce_window", "select_and_scatter"}),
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
        x = jax.ShapeDtypeStruct((1, 10000, 16), "float32", sharding=cpu)
        return round(pool.lower(x).compile().memory_analysis().temp_size_in_bytes / (4 * x.size))

    cpu = jax.sharding.SingleDeviceSharding(jax.devices("cpu")[0])
    fenced = stored_stages()
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(methods, "Fence", methods.Storage)
        unfenced = stored_stages()
    jax.clear_caches()
    assert unfenced < fenced == 2  # of three stages, the last is the result
