import functools
import json
import pathlib

import catalogue
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from compare import assert_close, training_step, under_each_method
from jax.test_util import check_grads

import jaxops

RECORDED = json.loads(
    (pathlib.Path(__file__).parent / "data/torchvision_roi_align.json").read_text()
)
each_ratio = pytest.mark.parametrize("ratio", [-1, 2])


@each_ratio
@pytest.mark.wide
def test_derivatives_of_the_coordinates(ratio):
    x = catalogue.sample(shape=(1, 7, 6, 2), dtype="float64")
    boxes = np.array([[[0.31, 1.23, 4.47, 5.93], [-1.77, 3.31, 3.39, 9.63]]])
    align = functools.partial(jaxops.roi_align, output_size=2, sampling_ratio=ratio, aligned=True)
    with jax.enable_x64():
        check_grads(jax.jit(align), (x, boxes), order=1, eps=1e-6)


@each_ratio
def test_wild_boxes(ratio):
    boxes = np.float32(
        [
            [0, 1, 1, 3, 3],
            [0, np.nan, 1, 3, 3],
            [0, 1, 1, np.inf, 3],
            [0, 1e9, 1e9, 2e9, 3e38],
            [0, -1e30, -1e30, 1e30, 1e30],
            [-1, np.nan, 0, 2, 2],
            [1, 0, 0, 2, 2],
        ]
    )

    def both(x):
        y, backward = jax.vjp(lambda x: jaxops.roi_align(x, boxes, 1, sampling_ratio=ratio), x)
        return y.ravel(), backward(jnp.ones_like(y))[0].sum()

    for y, sent in under_each_method(both, jnp.ones((1, 5, 5, 1))):
        assert_close(y, [1, np.nan, np.nan, 0, 0, 0, 0], terms=1e-6)
        assert_close(sent, 1)


@each_ratio
def test_nan_reaches_only_the_boxes_that_sample_it(ratio):
    x = np.ones((1, 6, 6, 1), np.float32)
    x[0, 0, 0] = x[0, 4, 4] = np.nan
    # The first ends on the pixel before a NaN, the second crosses the border, the third is on one.
    boxes = np.float32([[0, 1.5, 1.5, 3.5, 3.5], [0, 4, -6, 6, 2], [0, 3, 3, 5, 5]])
    align = functools.partial(jaxops.roi_align, boxes=boxes, output_size=1, sampling_ratio=ratio)
    for y in under_each_method(align, x):
        assert np.isnan(y).ravel().tolist() == [False, False, True]


def test_no_boxes():
    y, backward = jax.vjp(
        lambda x: jaxops.roi_align(x, np.zeros((0, 5)), 3), jnp.ones((1, 4, 4, 2))
    )
    assert y.shape == (0, 3, 3, 2)
    assert not backward(y)[0].any()


@pytest.mark.parametrize("case", RECORDED["cases"], ids=lambda case: str(case["options"]))
def test_results_recorded_from_torchvision(case):
    align = functools.partial(
        jaxops.roi_align, boxes=RECORDED["boxes"], axes=(-2, -1), **case["options"]
    )
    cotangent = np.ones(np.shape(case["values"]), np.float32)
    y, gradient = jax.jit(training_step(align))(np.float32(RECORDED["x"]), cotangent)
    assert_close(y, case["values"], terms=1)
    assert_close(gradient, case["gradient_of_sum"], terms=1)


@pytest.mark.parametrize("bins", [3, 7, 11, 14])
def test_a_whole_number_of_pixels_to_a_bin_gives_as_many_samples(bins):
    x = catalogue.sample(shape=(1, 2, 9 * bins, 1))
    boxes = np.float32([[0, 0.25, 0, 0.25 + count * bins, 1] for count in range(1, 9)])
    expected = catalogue.expect("roi_align", x, boxes=boxes, output_size=(1, bins))
    assert_close(jaxops.roi_align(x, boxes, (1, bins)), expected.values, expected.terms)


@pytest.mark.parametrize("spoilt", [np.nan, np.inf])
def test_a_portable_gradient_gives_a_spoilt_pixel_its_weight(spoilt):
    x, boxes = np.ones((1, 4, 4, 1), np.float32), np.float32([[0, 0.3, 0.4, 2.2, 2.9]])
    expected = catalogue.expect("roi_align", x, boxes=boxes, output_size=2).gradient
    x[0, 1, 1] = spoilt
    with jaxops.portable():
        gradient = jax.jit(jax.grad(lambda x: jaxops.roi_align(x, boxes, 2).sum()))(x)
    assert_close(gradient, expected, terms=1)


def test_a_vmap_of_no_boxes_or_no_images():
    x, boxes = jnp.ones((0, 1, 4, 4, 2)), jnp.ones((0, 3, 5))
    for axes, arguments in [(0, (x, boxes)), ((None, 0), (x.sum(0), boxes))]:
        y = jax.vmap(lambda x, boxes: jaxops.roi_align(x, boxes, 2), axes)(*arguments)
        assert y.shape == (0, 3, 2, 2, 2)
