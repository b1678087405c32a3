"""Asymmetric padding and Lp against ONNX Runtime. Run with `make test-peers`."""

import generate
import numpy as np
import pytest

import jaxops
from benchmarks.peers import onnx_session


@pytest.mark.parametrize("seed", generate.seeds(15))
@pytest.mark.parametrize("op", ["MaxPool", "AveragePool", "LpPool"])
def test_pools(op, seed):
    rng, rank = generate.generator(op, seed), seed % 3 + 1
    x = rng.standard_normal((2, 3, *rng.integers(7, 12, rank)), np.float32)
    window, strides, dilation = rng.integers(1, [[5], [4], [3]], (3, rank))
    pads, p, include = (
        rng.integers(0, window, (2, rank)),
        int(rng.integers(1, 5)),
        int(rng.integers(2)),
    )
    function, options = {
        "MaxPool": (jaxops.max_pool, {}),
        "AveragePool": (jaxops.avg_pool, {"count_include_pad": include}),
        "LpPool": (jaxops.lp_pool, {"p": p}),
    }[op]
    attributes = {"kernel_shape": window, "strides": strides, "dilations": dilation, "pads": pads}
    session = onnx_session(op, **{k: v.ravel().tolist() for k, v in attributes.items()}, **options)
    geometry = {
        "strides": strides,
        "dilation": dilation,
        "padding": pads.T,
        "axes": range(2, x.ndim),
    }
    generate.assert_close(
        function(x, window, **geometry, **options), session.run(None, {"x": x})[0]
    )


@pytest.mark.parametrize(
    ("auto_pad", "padding"), [("SAME_UPPER", "same"), ("SAME_LOWER", "same_lower")]
)
def test_named_padding(auto_pad, padding):
    x = np.random.default_rng(0).standard_normal((1, 2, 8, 7), np.float32)
    session = onnx_session("AveragePool", kernel_shape=[3, 4], strides=[2, 2], auto_pad=auto_pad)
    ours = jaxops.avg_pool(x, (3, 4), strides=2, padding=padding, axes=(2, 3))
    generate.assert_close(ours, session.run(None, {"x": x})[0])
