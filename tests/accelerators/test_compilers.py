"""Every op compiles for TPU and GPU, and moves no more memory than it should. No device is used."""

from benchmarks.compilers import TARGETS, compile_for, devices  # isort: skip

import borders
import flax.linen as nn
import jax
import pytest
from catalogue import COVER, Case
from jax.sharding import AxisType

import jaxops
from benchmarks.accelerators import stem_cost, workload_cost
from benchmarks.beside_twins import modelled
from benchmarks.pairs import PAIRS
from benchmarks.workloads import WORKLOADS
from jaxops.compat import flax as drop_in

# On GPU, a twin of uneven bins holds `pyramid` to its cost.
TOO_SLOW_TO_COMPILE = [("tpu", "spp"), ("tpu", "peaks"), ("gpu", "pyramid")]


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
    if target == "gpu" and workload.name in ("spp", "peaks") and not training:
        # Stock makes one pass, in which each thread reads hundreds of taps. Stages move more bytes.
        assert ours.modelled <= 0.5 * stock.modelled
    else:
        assert ours.traffic <= limit(target, workload, training) * stock.traffic


def test_a_resnet_stem_on_tpu():
    assert stem_cost(drop_in.max_pool).traffic <= 1.1 * stem_cost(nn.max_pool).traffic


# Forward and in training, for the ops that cost more than they should. The manual says why.
OVER_THEIR_LIMIT = {
    "median_window9s1": (1.25, 1.5),
    "overlap_add": (1.25, 1.4),
    "roi_align": (1.5, 1.25),
    "sum_segments": (1.5, 1.25),
    "unpool": (1.8, 1.25),
}


@pytest.mark.parametrize("training", [False, True])
@pytest.mark.parametrize("name", PAIRS)
def test_the_gpu_model_beside_the_twin(name, training):
    ours, twin = modelled(PAIRS[name], training=training)
    assert ours <= OVER_THEIR_LIMIT.get(name, [PAIRS[name].limit] * 2)[training] * twin


@pytest.mark.parametrize("length", [17, 256, 4000])
def test_a_gpu_merges_prefixes_in_order(length):
    """XLA's `reduce` takes its elements in any order, so it must not replace a window."""
    x = jax.ShapeDtypeStruct((length, 8), "float32")
    text = compile_for("gpu", lambda x: jaxops.ewm(x, "mean", 0, span=9), x).as_text()
    assert " reduce-window(" in text
    assert " reduce(" not in text


@pytest.mark.parametrize(
    ("name", "kind"),
    [(name, AxisType.Auto) for name in borders.CASES] + [("max over windows", AxisType.Explicit)],
)
def test_what_a_gpu_receives(name, kind):
    borders.check(name, devices("gpu", 4), kind)
