import inspect
import math
import re

import catalogue
import generate
import jax
import jax.numpy as jnp
import numpy as np
import pytest
import reference

import jaxops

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
        ("pad", IMAGE, {"padding": -3}, ValueError, "crops away all of axis 1"),
        ("pad", IMAGE, {"padding": [(-7, 9)]}, ValueError, "crops away all of axis 2"),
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
    infer = catalogue.OPS[name].shape_function
    kind, text = refusal(getattr(jaxops, name), *catalogue.arrays(name, np.ones(shape)), **options)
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


NONSENSE = [
    *(
        None,
        True,
        "",
        "2",
        b"22",
        "SAME",
        "Edge",
        {},
        {2},
        object(),
        2j,
        2.0,
        0.5,
        math.nan,
        math.inf,
    ),
    *(
        0,
        1,
        2,
        -1,
        -7,
        10**9,
        2**31 - 1,
        2**31,
        10**18,
        -(10**18),
        10**400,
        np.int8(2),
        np.float32(2),
    ),
    *((), [2], (2, 1), (1, 1), (None, 2), (2, 0), (2, 10**18), ("a", 1), (1,) * 9, range(10**12)),
    *([(1, 2), (0, 1)], [(1, 2, 3)], [[(1,)]], [(0, 10**18), (0, 0)], [[1], [1, 2]]),
    *(np.array([1, 2]), np.ones((2, 2)), np.ones((2, 5, 4), int), np.array(["a"]), jnp.array(2)),
]


def expected_values(name, x, a):
    """The reference's answer for the arguments `a`, which the op has accepted."""

    def each(value):
        value = np.asarray(value).tolist() if hasattr(value, "shape") else value
        return list(value) if isinstance(value, (list, tuple)) else [value] * len(axes)

    second = next((a[key] for key in ("window", "padding", "output_size") if key in a), None)
    count = len(second) if np.iterable(second) else 2
    axes = a["axis"] if "axis" in a else a["axes"]
    if axes is None:
        axes = range(4) if "axis" in a or count == 4 else range(3 - count, 3)
    bare_pair = np.ndim(axes) == 0 and np.shape(np.array(a.get("padding"), object)) == (2,)
    axes = [int(axis) % 4 for axis in np.atleast_1d(axes)]
    padding = a.get("padding")
    if padding is not None and not isinstance(padding, str):
        padding = [
            np.broadcast_to(p, 2).tolist() for p in ([padding] if bare_pair else each(padding))
        ]

    if name == "pad":
        return reference.pad(x, padding, axes, a["mode"].lower(), a["value"])
    if name == "max_unpool":
        sizes = [size for _, size in sorted(zip(axes, each(second), strict=True))]
        return reference.unpool(x, np.asarray(a["indices"]), sizes, sorted(axes))[0]
    if "window" in a:
        strides = second if a["strides"] is None else a["strides"]
        padding = padding.lower() if isinstance(padding, str) else padding
        geometry = each(second), each(strides), padding, each(a["dilation"]), a["ceil_mode"]
        taps = reference.windows(x.shape, *geometry, axes)
    else:
        is_adaptive = "output_size" in a
        taps = (
            reference.bins(x.shape, each(second), axes)
            if is_adaptive
            else reference.whole(x.shape, axes)
        )
    extra = {key: float(a[key]) for key in ("p", "eps", "count_include_pad") if key in a}
    mask = None if a.get("mask") is None else a["mask"][..., None]
    op = re.search("max|min|avg|sum|prod|lp|gem", name.replace("mean", "avg"))[0]
    if extra.get("p", 0) > 1e6:  # the limit for a large exponent
        op = "max"
    result = reference.pool(op, x, taps, mask=mask, **extra)
    values = (
        result.values
        if a.get("empty") is None
        else np.where(result.indices < 0, a["empty"], result.values)
    )
    return values if a.get("keepdims", True) else values.squeeze(tuple(axes))


@pytest.mark.parametrize("name", catalogue.NAMES)
def test_nonsense_is_answered_rightly_or_refused_clearly(name):
    function, x = getattr(jaxops, name), catalogue.sample(shape=(2, 5, 4, 3))
    valid = inspect.signature(function).bind(
        *catalogue.arrays(name, x), **catalogue.OPS[name].options
    )
    valid.apply_defaults()
    first, *keys = valid.arguments
    for junk in (None, "x", [[1], [1, 2]], object(), jax.random.key(0)):
        assert refusal(function, **valid.arguments | {first: junk})[1].startswith(
            f"{name}: {first}"
        )

    accepted = []
    for key in keys:
        for junk in NONSENSE:
            arguments = valid.arguments | {key: junk}
            try:
                jax.eval_shape(lambda arguments=arguments: function(**arguments))
            except (ValueError, TypeError) as error:
                assert re.fullmatch(rf"{name}: .*; .*", str(error), re.DOTALL), (key, junk)
            else:
                accepted.append(arguments)
    # Every refusal is checked. Compiling is slow, so a seeded sample of the answers is.
    for index in generate.generator(name).permutation(len(accepted))[: len(generate.seeds(3))]:
        result = jax.tree.leaves(function(**accepted[index]))[0]
        generate.assert_close(result, expected_values(name, x, accepted[index]))


@pytest.mark.parametrize("name", catalogue.NAMES)
def test_shape_functions_refuse_nonsense_clearly(name):
    options, infer, _ = catalogue.OPS[name]
    valid = inspect.signature(infer).bind(catalogue.SHAPE, **options)
    valid.apply_defaults()
    for key in valid.arguments:
        for junk in NONSENSE:
            try:
                shape = infer(**valid.arguments | {key: junk})
            except (ValueError, TypeError) as error:
                assert re.fullmatch(rf"{infer.__name__}: .*; .*", str(error), re.DOTALL), (
                    key,
                    junk,
                )
            else:
                assert all(size is None or (type(size) is int and size >= 0) for size in shape)
