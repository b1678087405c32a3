"""Every op compiles for TPU and GPU, and moves no more memory than it should. No device is used."""

from benchmarks.compilers import TARGETS, compile_for  # isort: skip

import flax.linen as nn
import jax
import pytest
from catalogue import COVER, Case

from benchmarks.accelerators import stem_cost, workload_cost
from benchmarks.workloads import WORKLOADS
from jaxops.compat import flax as drop_in

TOO_SLOW_TO_COMPILE = [("tpu", "spp"), ("tpu", "peaks")]


@pytest.mark.parametrize("name", COVER)
@pytest.mark.parametrize("target", TARGETS)
def test_an_op_and_its_gradient_compile(target, name):
    case = Case(name)
    arguments = [jax.ShapeDtypeStruct(a.shape, "bfloat16") for a in case.arguments]
    assert (
        jax.tree.leaves(compile_for(target, case.step, *arguments).out_info)[1].shape
        == case.x.shape
    )


def limit(target, workload, training):
    if workload.op in ("l2", "product"):  # they guard against overflow
        return 2.25
    has_one_stage = workload.op == "max" and workload.size <= 7
    return 0.35 if target == "gpu" and training and has_one_stage else 1.25


@pytest.mark.parametrize("training", [False, True])
@pytest.mark.parametrize(
    ("target", "workload"),
    [
        pytest.param(target, w, id=f"{target}-{w.name}")
        for target in TARGETS
        for w in WORKLOADS
        if (target, w.name) not in TOO_SLOW_TO_COMPILE
    ],
)
def test_traffic_beside_stock(target, workload, training):
    ours, stock = (workload_cost(target, workload, c, training=training) for c in ("ours", "stock"))
    assert ours.traffic <= limit(target, workload, training) * stock.traffic


def test_a_resnet_stem_on_tpu():
    assert stem_cost(drop_in.max_pool).traffic <= 1.1 * stem_cost(nn.max_pool).traffic
