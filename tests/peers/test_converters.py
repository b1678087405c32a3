"""Under `portable`, a network converts to ONNX, and ops have Taylor series."""

import catalogue
import jax
import jax2onnx
import numpy as np
import onnxruntime
import pytest
from compare import assert_close
from jax.experimental.jet import jet

import jaxops
from jaxops.compat import flax as drop_in

pytestmark = pytest.mark.filterwarnings("ignore")  # jax2onnx imports much that is deprecated

NAMES = sorted({*catalogue.RELEASED, *catalogue.COVER})
# The manual lists these.
JET_REFUSES = [name for name in NAMES if any(n in name for n in ("median", "quantile", "mode"))]


def through_onnx(function, x):
    with jaxops.portable():
        model = jax2onnx.to_onnx(function, [x.shape])
    session = onnxruntime.InferenceSession(model.SerializeToString())
    return session.run(None, {session.get_inputs()[0].name: x})[0]


def test_the_flax_drop_in_runs_in_onnx_runtime():
    def pools(x):
        return drop_in.avg_pool(drop_in.max_pool(x, (3, 3), (2, 2), "SAME"), (2, 2))

    assert_close(through_onnx(pools, catalogue.sample()), pools(catalogue.sample()))


@pytest.mark.parametrize("name", [n for n in NAMES if n not in JET_REFUSES])
def test_jet(name):
    case, direction = catalogue.Case(name), catalogue.sample(2)
    with jaxops.portable():
        y, (slope,) = jax.jit(lambda x: jet(case.op, [x], [[direction]]))(case.x)
    assert_close(y, case.expected.values, case.expected.terms)
    terms = np.vdot(case.expected.gradient_terms, direction)
    assert_close(np.vdot(slope, case.cotangent), np.vdot(case.expected.gradient, direction), terms)


@pytest.mark.parametrize("name", [n for n in catalogue.taking("p") if "cumulative" not in n])
def test_any_exponent_runs_in_onnx_runtime(name):
    case = catalogue.Case(name, p=2.5)
    assert_close(through_onnx(case.op, case.x), case.expected.values)


@pytest.mark.parametrize("name", ["lp_pool", "var_pool"])
def test_windows_that_leave_elements_out_run_in_onnx_runtime(name):
    case = catalogue.Case(name, window=2, strides=3, padding="valid")
    assert_close(through_onnx(case.op, case.x), case.expected.values)
