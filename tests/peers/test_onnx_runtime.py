"""Against ONNX Runtime, and ONNX's own node tests."""

import functools
import warnings

import catalogue
import generate
import numpy as np
import onnx
import pytest
from compare import assert_close
from onnx.backend.test.case.node import collect_testcases

import jaxops
from benchmarks.peers import onnx_session


def run(op, feed, **attributes):
    return onnx_session(op, feed, **attributes).run(None, feed)[0]


@pytest.mark.parametrize("seed", generate.seeds(9))
@pytest.mark.parametrize("op", ["MaxPool", "AveragePool", "LpPool"])
def test_pools(op, seed):
    rng, rank = generate.generator(op, seed), seed % 3 + 1
    x = rng.uniform(1, 2, (2, 3, *rng.integers(7, 12, rank))).astype(np.float32)
    x *= generate.pick(rng, [-1, 1])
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
    attributes = {key: value.ravel().tolist() for key, value in attributes.items()}
    geometry = {
        "strides": strides,
        "dilation": dilation,
        "padding": pads.T,
        "axes": range(2, x.ndim),
    }
    assert_close(
        function(x, window, **geometry, **options), run(op, {"x": x}, **attributes, **options)
    )


@pytest.mark.parametrize(
    ("auto_pad", "padding"), [("SAME_UPPER", "same"), ("SAME_LOWER", "same_lower")]
)
def test_named_padding(auto_pad, padding):
    x = catalogue.sample(shape=(1, 2, 8, 7))
    theirs = run("AveragePool", {"x": x}, kernel_shape=[3, 4], strides=[2, 2], auto_pad=auto_pad)
    assert_close(jaxops.avg_pool(x, (3, 4), strides=2, padding=padding, axes=(2, 3)), theirs)


@pytest.mark.parametrize("aligned", [False, True])
@pytest.mark.parametrize("ratio", [0, 1, 2, 3])
def test_roi_align(ratio, aligned):
    """Many boxes cross the border, or are reversed or empty."""
    rng = generate.generator("roi", ratio, aligned)
    x, images = generate.normal(2, 3, 19, 23), rng.integers(0, 2, 60)
    corners = rng.uniform(-15, 60, (60, 4)).astype(np.float32)
    if aligned and ratio == 0:  # on which ONNX Runtime fails
        corners = np.sort(corners.reshape(60, 2, 2), 1).reshape(60, 4)
    corners[:5, 2:] = corners[:5, :2]
    mode = "half_pixel" if aligned else "output_half_pixel"
    options = {"spatial_scale": 0.5, "sampling_ratio": ratio}
    theirs = run(
        "RoiAlign",
        {"x": x, "boxes": corners, "images": images},
        output_height=3,
        output_width=4,
        coordinate_transformation_mode=mode,
        **options,
    )
    rows = np.column_stack([images, corners])
    ours = jaxops.roi_align(x, rows, (3, 4), aligned=aligned, axes=(-2, -1), **options)
    assert_close(ours, theirs, terms=1)


def pad(x, pads, value=0, axes=None, mode=b"constant"):
    axes = range(x.ndim) if axes is None else axes
    return jaxops.pad(x, pads.reshape(2, -1).T, mode=mode.decode(), value=value, axes=axes)


def col2im(columns, image_shape, block_shape, dilations=1, pads=None, strides=1):
    shape = (len(columns), columns.shape[1] // block_shape.prod(), *image_shape)
    geometry = {"strides": strides, "dilation": dilations, "axes": range(2, len(shape))}
    geometry["padding"] = np.reshape(pads, (2, -1)).T if pads else 0
    windows = np.moveaxis(columns.reshape(*shape[:2], -1, columns.shape[2]), 2, 3)
    windows = windows.reshape(jaxops.sliding_windows_shape(shape, block_shape, **geometry))
    return jaxops.overlap_add(windows, shape, **geometry)


def roi_align(
    x, boxes, images, output_height, output_width, coordinate_transformation_mode, **rest
):
    rows, size = np.column_stack([images, boxes]), (output_height, output_width)
    aligned = coordinate_transformation_mode == b"half_pixel"
    return jaxops.roi_align(x, rows, size, aligned=aligned, axes=(2, 3), **rest)


@functools.cache
def node_tests():
    with warnings.catch_warnings(action="ignore"):
        return [case for case in collect_testcases(None) if len(case.model.graph.node) == 1]


@pytest.mark.parametrize(
    ("op", "ours", "least"), [("Pad", pad, 6), ("Col2Im", col2im, 5), ("RoiAlign", roi_align, 2)]
)
def test_onnx_node_tests(op, ours, least):
    passed = 0
    for case in node_tests():
        (node,), ((inputs, expected), *_) = case.model.graph.node, case.data_sets
        attributes = {a.name: onnx.helper.get_attribute_value(a) for a in node.attribute}
        if node.op_type == op and attributes.get("mode") != b"max":
            given = iter(inputs)
            actual = ours(*(next(given) if name else 0 for name in node.input), **attributes)
            np.testing.assert_allclose(actual, expected[0], case.rtol, case.atol, err_msg=case.name)
            passed += 1
    assert passed >= least
