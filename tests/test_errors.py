import catalogue
import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxops

pytestmark = pytest.mark.usefixtures("compiled_plainly")

IMAGE = (2, 6, 6, 3)


def refusal(function, *args, **kwargs):
    with pytest.raises((ValueError, TypeError)) as caught:
        function(*args, **kwargs)
    return caught.type, str(caught.value)


@pytest.mark.parametrize(
    ("name", "shape", "options", "error", "message"),
    [
        ("max_pool", IMAGE, {"window": 0}, ValueError, "window=0 is too small"),
        ("max_pool", IMAGE, {"window": (2, 2.5)}, TypeError, "window=(2, 2.5) has a float"),
        ("max_pool", IMAGE, {"window": True}, TypeError, "window=True has a bool"),
        (
            "max_pool",
            IMAGE,
            {"window": 7},
            ValueError,
            "no output along axis 1 of input shape (2, 6",
        ),
        ("max_pool", IMAGE, {"window": (2,) * 5}, ValueError, "more entries than input shape"),
        ("max_pool", (6, 3), {"window": 2}, ValueError, "axes=None is ambiguous"),
        (
            "avg_pool",
            IMAGE,
            {"window": 2, "strides": [1]},
            ValueError,
            "strides=(1,) has 1 entries",
        ),
        ("avg_pool", IMAGE, {"window": 2, "padding": -1}, ValueError, "padding=-1 is too small"),
        ("avg_pool", IMAGE, {"window": 2, "padding": "full"}, ValueError, "use one of valid, same"),
        ("avg_pool", IMAGE, {"window": 2, "padding": 10**18}, ValueError, "past the size limit"),
        ("avg_pool", IMAGE, {"window": 2, "padding": 10**5}, ValueError, "past the size limit"),
        ("sum_pool", IMAGE, {"window": 2, "axes": (1, -3)}, ValueError, "repeats an axis"),
        ("sum_pool", IMAGE, {"window": 2, "axes": 4}, ValueError, "axes=4 is out of range"),
        ("sum_pool", IMAGE, {"window": 2, "ceil_mode": "no"}, TypeError, "use True or False"),
        ("pad", IMAGE, {"padding": (1, 2)}, ValueError, "means different things"),
        ("pad", IMAGE, {"padding": -4}, ValueError, "crops more than all of axis 1"),
        ("pad", IMAGE, {"padding": [(-9, 2)]}, ValueError, "crops more than all of axis 2"),
        ("pad_to_multiple", IMAGE, {"multiple": 0}, ValueError, "multiple=0 is too small"),
        ("sliding_windows", IMAGE, {"window": 7}, ValueError, "no output along axis 1"),
        ("pad", IMAGE, {"padding": [(1, 2, 3)]}, ValueError, "give (lo, hi) pairs"),
        ("reduce_sum", IMAGE, {"axis": -5}, ValueError, "axis=-5 is out of range"),
        ("global_avg_pool", (6, 3), {}, ValueError, "axes=None is ambiguous"),
        ("adaptive_avg_pool", IMAGE, {"output_size": 0}, ValueError, "output_size=0 is too small"),
        ("adaptive_avg_pool", (2, 0, 3), {"output_size": 2}, ValueError, "cannot split axis 1"),
        ("max_unpool", IMAGE, {"output_size": IMAGE}, ValueError, "has the full rank"),
        ("max_unpool", IMAGE, {"output_size": (9,) * 4, "axes": 1}, ValueError, "is not pooled"),
    ],
)
def test_ops_and_shape_functions_refuse_alike(name, shape, options, error, message):
    infer, arrays = catalogue.OPS[name].kind.infer, [np.ones(shape, int)] * (1 + ("unpool" in name))
    kind, text = refusal(getattr(jaxops, name), *arrays, **options)
    assert kind is error
    assert text.startswith(f"{name}: ")
    assert message in text
    assert refusal(infer, shape, **options) == (error, text.replace(name, infer.__name__, 1))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda x: jax.jit(jaxops.max_pool)(x, 2), "window is a traced array"),
        (
            lambda x: jax.jit(lambda s: jaxops.avg_pool(x, 2, strides=(s, 1)))(2),
            "strides is a traced",
        ),
        (lambda x: jaxops.max_pool(x * 1j, 2), "complex64, which has no order"),
        (lambda x: jaxops.reduce_min(x * 1j), "complex64, which has no order"),
        (lambda x: jaxops.max_pool(x, 2, mask=x), "mask has dtype float32"),
        (lambda x: jaxops.max_pool(x, 2, mask=x[0] > 0), "mask of shape (6, 6, 3) does not fit"),
        (
            lambda x: jaxops.reduce_sum(x, -1, mask=x[..., 0] > 0),
            "mask of shape (2, 6, 6) does not",
        ),
        (lambda x: jaxops.max_pool(x.astype("uint8"), 2, empty=-1), "empty=-1 does not fit"),
        (lambda x: jaxops.pad(x.astype("int32"), 1, value=0.5), "value=0.5 does not fit"),
        (lambda x: jaxops.pad(x.astype("float16"), 1, value=1e9), "does not fit"),
        (lambda x: jaxops.pad(x, 1, mode="edge", value=1), "has no effect with mode='edge'"),
        (lambda x: jaxops.pad(x, [(-6, 1)], mode="wrap"), "nothing to copy"),
        (lambda x: jaxops.lp_pool(x, 2, p=0), "p=0.0 is not a valid exponent"),
        (lambda x: jaxops.gem_pool(x, p=jnp.array(-1.0)), "p=-1.0 is not a valid exponent"),
        (lambda x: jaxops.reduce_mean(x, mask=x), "mask == 0 for an additive mask"),
        (lambda x: jaxops.gem_pool(x, p=np.ones((2, 2, 3))), "p has shape (2, 2, 3)"),
        (lambda x: jaxops.pad(x, 1, value=np.ones((6, 3))), "value has shape (6, 3)"),
        (lambda x: jaxops.reduce_var(x, ddof=-1), "ddof=-1 is too small"),
        (lambda x: jaxops.segment_sum(x, np.zeros(2), 2), "segment_ids has dtype float32"),
        (lambda x: jaxops.segment_max(x, [0, 0, 1], 2), "segment_ids of shape (3,) does not"),
        (lambda x: jaxops.segment_mean(x, [0, 1], -1), "num_segments=-1 is too small"),
        (lambda x: jax.jit(jaxops.segment_sum)(x, [0, 1], 2), "num_segments is a traced"),
        (lambda x: jaxops.roi_align(x, np.ones((3, 4)), 2), "boxes of shape (3, 4) does not"),
        (lambda x: jaxops.overlap_add(x, (5, 5)), "windows of shape (2, 6, 6, 3) does not"),
        (lambda x: jaxops.pad(x, 1, mode="replicate"), "use mode='edge'"),
        (lambda x: jaxops.pad(x, 1, mode="circular"), "use mode='wrap'"),
        (lambda x: jaxops.max_pool(x, 2, stride=2), "max_pool: there is no argument stride=; use"),
        (lambda x: jaxops.avg_pool(x, kernel_size=2), "kernel_size=; use window="),
        (lambda x: jaxops.reduce_sum(x, 0, where=x > 0), "lines up with the leading axes"),
        (lambda x: jaxops.max_pool(x[0, 0], 3), "axes=(0, 1) for an image"),
        (lambda x: jaxops.max_pool(x, 3, 2, 1), "write max_pool(x, 3, strides=2, padding=1)"),
        (lambda x: jaxops.global_max_pool(x, empty="a"), "global_max_pool: empty='a'"),
        (lambda x: jaxops.max_unpool(x, x, (9, 9)), "indices has dtype float32"),
        (lambda x: jaxops.max_unpool(x, x[0].astype(int), (9, 9)), "indices has shape (6, 6, 3)"),
    ],
)
def test_bad_arrays_and_values(call, message):
    assert message in refusal(call, jnp.ones(IMAGE))[1]


@pytest.mark.parametrize(
    "function",
    [
        lambda x: jaxops.max_pool(x, (2, 2), return_indices=True),
        lambda x: jaxops.reduce_max(x, return_indices=True),
        jax.grad(jaxops.reduce_max),
    ],
)
def test_indices_beyond_int32(function):
    huge = jax.ShapeDtypeStruct((2**16, 2**16), "float32")
    assert "beyond int32" in refusal(jax.eval_shape, function, huge)[1]


@pytest.mark.parametrize(
    ("shape", "boxes", "size", "message"),
    [
        ((33, 8192, 8192, 1), (1, 5), 2, "beyond int32"),
        ((1, 64, 64, 4), (1000, 5), 1000, "past the size limit"),
        ((2, 64, 64, 4), (2, 500, 4), 1000, "past the size limit"),
    ],
)
def test_boxes_past_the_limits(shape, boxes, size, message):
    specs = (jax.ShapeDtypeStruct(s, "float32") for s in (shape, boxes))
    assert message in refusal(jax.eval_shape, lambda *a: jaxops.roi_align(*a, size), *specs)[1]
