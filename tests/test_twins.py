"""Every op has a twin in plain JAX, and the model of a GPU counts what it should."""

import catalogue
import pytest

from benchmarks.gpu_model import LAUNCH_SECONDS, Program
from benchmarks.pairs import EVERYDAY, PAIRS
from jaxops._kernels.reductions.table import REDUCTIONS


def test_every_op_has_a_twin():
    """A named cell is its general function, so that function's twins stand for it."""
    ops = {e.kind.general if e.formula else name for name, e in catalogue.OPS.items()}
    assert ops == {pair.function for pair in PAIRS.values()}
    for groups in ("last", "middle", "tiles2", "window3s2", "segments"):
        assert {f"{reduction}_{groups}" for reduction in REDUCTIONS} <= set(PAIRS)
    assert set(EVERYDAY) <= set(PAIRS)


def test_the_model_counts_bytes_taps_and_turns():
    text = """
%window (p: f32[1000]) -> f32[971] {
  %p = f32[1000]{0} parameter(0)
  ROOT %w = f32[971]{0} reduce-window(%p, %p), window={size=30}, to_apply=%add
}
%body (q: f32[1000]) -> f32[971] {
  %q = f32[1000]{0} parameter(0)
  %c = bf16[8]{0} collective-permute(%q), source_target_pairs={{0,1}}
  ROOT %f = f32[971]{0} fusion(%q), kind=kLoop, calls=%window
}
ENTRY %main (x: f32[1000]) -> f32[971] {
  %x = f32[1000]{0} parameter(0)
  ROOT %l = f32[971]{0} while(%x), body=%body, backend_config={"known_trip_count":{"n":"5"}}
}
"""
    program = Program(text)
    assert (program.traffic(), program.received()) == (5 * (4016 + 7884), 5 * 16)
    assert program.seconds() == pytest.approx(5 * (2 * LAUNCH_SECONDS + 4016 / 3e12 + 29130 / 6e12))
