"""Runs the porting page: both sides of each row of code, its examples, and the differences."""

import pathlib
import re

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import onnxruntime
import pandas as pd
import pytest
import torch
import xarray as xr
from catalogue import sample
from compare import assert_close
from flax import nnx
from scipy import ndimage, signal
from torch.nn import functional

import jaxops
import jaxops.nnx
from benchmarks.peers import onnx_session

pytestmark = pytest.mark.filterwarnings("ignore")  # the frameworks' own deprecations

DOCS = pathlib.Path(__file__).parents[2] / "docs"
PAGE = (DOCS / "porting.md").read_text() + (DOCS / "export.md").read_text()
TABLES = re.findall(r"\| ([^|\n]+) \| jaxops \|\n\|---\|---\|\n((?:\| `.*\n)+)", PAGE)
ROWS = [(name, *row) for name, rows in TABLES for row in re.findall(r"`(.*)` \| `(.*)`", rows)]
FIRST, LAST = sample(shape=(2, 3, 8, 8)), sample(shape=(2, 8, 8, 3))


def node(op, x=FIRST, **attributes):
    return onnx_session(op, {"x": x}, **attributes).run(None, {"x": x})[0]


def pytorch():
    values, indices = functional.max_pool2d(torch.tensor(FIRST), 2, return_indices=True)
    arrays = {"x": FIRST, "values": values.numpy(), "indices": indices.numpy()}
    arrays["columns"] = sample(shape=(2, 27, 36))
    arrays["binomial"] = np.tile(np.float32(np.outer([1, 2, 1], [1, 2, 1]) / 16), (3, 1, 1, 1))
    return arrays, {"F": functional, "torch": torch} | jax.tree.map(torch.tensor, arrays)


def keras():
    import tensorflow as tf

    arrays = {"x": LAST, "steps": LAST[:, 0], "mask": np.arange(8) < [[3], [8]]}
    return arrays, {"tf": tf, **vars(tf.keras.layers)} | arrays


def statistics():
    gappy = np.where(np.isin(np.arange(20), [2, 7, 8, 9, 10, 11]), np.nan, sample(shape=(20,)))
    arrays = {"gappy": gappy, "other": np.sqrt(gappy), "image": FIRST[0, 0]}
    arrays["ramp"] = np.arange(20, dtype="float32")
    theirs = {"Series": pd.Series, "DataArray": xr.DataArray, "ndimage": ndimage, "signal": signal}
    return arrays, theirs | arrays


GRAPHS = {"nodes": sample(shape=(7, 3)) - 1, "ids": np.array([0, 3, 0, 1, 3, 3, 0])}


def geometric():
    from torch_geometric import nn, utils

    return GRAPHS, vars(nn) | vars(utils) | jax.tree.map(torch.tensor, GRAPHS)


def graph_nets():
    import jraph

    return GRAPHS, {"jraph": jraph} | jax.tree.map(jnp.asarray, GRAPHS)


FRAMEWORKS = {
    "PyTorch Geometric": geometric,
    "jraph": graph_nets,
    "PyTorch": pytorch,
    "Keras and TensorFlow": keras,
    "ONNX": lambda: ({"x": FIRST}, {"node": node}),
    "Equinox": lambda: ({"x": FIRST}, {"eqx": eqx, "x": FIRST}),
    "pandas, xarray and SciPy": statistics,
}


def test_every_row_of_code_is_found():
    assert len(ROWS) == len(re.findall(r"^\| `.*` \| `.*` \|$", PAGE, re.MULTILINE)) > 30


@pytest.mark.parametrize(("framework", "theirs", "ours"), ROWS, ids=[row[1] for row in ROWS])
def test_a_row(framework, theirs, ours):
    (arrays, their_names), shared = FRAMEWORKS[framework](), {"hw": (-2, -1), "nan": np.nan}
    actual = eval(ours, vars(jaxops) | {"jnp": jnp} | arrays | shared)
    jax.tree.map(assert_close, actual, eval(theirs, their_names | shared))


@pytest.mark.parametrize("code", re.findall(r"```python\n(.*?)```", PAGE, re.DOTALL), ids=len)
def test_an_example(code):
    import jax2onnx

    names = {"jax2onnx": jax2onnx, "onnxruntime": onnxruntime, "nnx": nnx, "eqx": eqx, "x": LAST}
    exec(code, names | {"jax": jax, "jnp": jnp, "np": np, "jaxops": jaxops, "layers": jaxops.nnx})


def test_where_pytorch_differs():
    x = np.float32([[[1, 2, 3, 4, 5]]])
    assert_close(functional.lp_pool1d(torch.tensor(x), 2, 2, ceil_mode=True)[0, 0, -1], 50**0.5)
    assert jaxops.lp_pool(x, 2, ceil_mode=True, axes=-1)[0, 0, -1] == 5
    assert functional.pad(torch.tensor(x), (-3, 3), "reflect").tolist() == [[[4, 5, 4, 3, 2]]]
    assert jaxops.pad(x, (-3, 3), mode="reflect", axes=-1).tolist() == [[[4, 5, 4, 5, 4]]]


def test_ties_and_nan_in_pytorch():
    x = torch.tensor([[[1, np.nan, np.nan]]])
    assert functional.max_pool1d(x, 3, return_indices=True)[1] == 2
    assert x.max(2).indices == jaxops.reduce_max(x, 2, return_indices=True)[1].item() == 1
    assert torch.func.grad(torch.amax)(torch.ones(2)).tolist() == [0.5, 0.5]
    assert torch.tensor([1.0, 2.0]).median() == 1


def test_pandas_skips_inf():
    x = np.float32([1, np.inf, 3])
    ours = jaxops.avg_pool(x, 3, strides=1, padding="causal", mask=np.isfinite(x))
    assert pd.Series(x).rolling(3, min_periods=1).mean().tolist() == ours.tolist() == [1, 1, 2]


def test_onnx_aligns_its_boxes_by_default():
    box, grid = np.float32([[1, 2, 6, 7]]), {"output_height": 2, "output_width": 2}
    feed = {"x": FIRST, "boxes": box, "images": np.int64([0])}
    (theirs,) = onnx_session("RoiAlign", feed, **grid).run(None, feed)
    assert_close(jaxops.roi_align(FIRST[:1], box[None], 2, aligned=True, axes=(-2, -1))[0], theirs)


def test_a_window_of_padding_alone():
    """Its two taps fall on either side of the one element."""
    x, geometry = np.ones((1, 1, 1), np.float32), {"padding": 1, "dilation": 2}
    assert functional.max_pool1d(torch.tensor(x), 2, **geometry, return_indices=True)[0] == -np.inf
    assert jaxops.max_pool(x, 2, **geometry) == -np.inf
    attributes = {"kernel_shape": [2], "pads": [1, 1], "dilations": [2]}
    assert node("MaxPool", x, **attributes) == np.finfo(np.float32).min
    assert node("AveragePool", x, **attributes) == jaxops.avg_pool(x, 2, **geometry) == 0


def test_onnx_indices_are_flat_over_all_axes():
    from onnx import helper
    from onnx.reference import ReferenceEvaluator

    pool = helper.make_node("MaxPool", ["x"], ["y", "i"], kernel_shape=[2, 2], strides=[2, 2])
    _, theirs = ReferenceEvaluator(pool).run(None, {"x": FIRST})
    _, ours = jaxops.max_pool(FIRST, 2, axes=(-2, -1), return_indices=True)
    np.testing.assert_array_equal(ours + 64 * np.arange(6).reshape(2, 3, 1, 1), theirs)


def test_what_is_nan_elsewhere_is_empty_here():
    import tensorflow as tf

    one, nothing = np.float32([[[2]]]), np.zeros((1, 1), bool)
    assert torch.tensor(one).std().isnan()
    assert jaxops.reduce_std(one, ddof=1) == 0
    assert np.isnan(tf.keras.layers.GlobalAveragePooling1D()(one, mask=nothing))
    assert jaxops.global_avg_pool(one, mask=nothing) == 0
    lowest = np.full(2, -np.inf, np.float32)
    assert torch.func.grad(lambda x: x.logsumexp(0))(torch.tensor(lowest)).isnan().all()
    assert not jax.grad(jaxops.reduce)(lowest, "logsumexp").any()


def test_xarray_keeps_inf_scipy_keeps_integers_and_geometric_clamps():
    from torch_geometric.nn import StdAggregation

    assert xr.DataArray([1, np.inf], dims="t").coarsen(t=2).mean() == np.inf
    assert ndimage.uniform_filter(np.int32([1, 2]), 2, mode="wrap").tolist() == [1, 1]
    close = np.float32([[0], [0.002]])
    assert StdAggregation()(torch.tensor(close), torch.tensor([0, 0])) == 0
    assert_close(jaxops.segment_std(close, [0, 0], 1), [[0.001]])
