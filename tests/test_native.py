"""The compiled kernels: where they are used, and that no input can lead one astray.

Their values are held to the reference wherever the other methods' are.
"""

import functools
import os
import pickle
import re
import shutil
import subprocess
import sys
from pathlib import Path

import catalogue
import formulas
import generate
import jax
import jax.numpy as jnp
import kinds
import numpy as np
import pytest
from compare import assert_close, check_values_and_gradient, training_step
from jax.experimental import serialize_executable
from jax.sharding import Mesh, NamedSharding, PartitionSpec

import jaxops
from jaxops._kernels.core.settings import forced_method
from jaxops._kernels.methods.native import library

pytestmark = pytest.mark.skipif(
    os.getenv("JAXOPS_NATIVE") == "0" or jax.default_backend() != "cpu",
    reason="the kernels are not in use",
)

RNG = np.random.default_rng(0)
ROLLING = {"strides": 1, "padding": "causal", "axes": 1}


def segments(length, count):
    return {"segment_ids": jnp.asarray(RNG.integers(-1, count + 1, length)), "num_segments": count}


def other(*shape):
    return {"other": generate.second_series(RNG, shape)}


def running(shape, axis):
    return {"axis": axis, "resets": RNG.random(shape) < 0.005}


# Each is long enough for several chunks and several threads, and ends with a part of a vector.
CALLS = {
    "sliding medians": ("median_pool", (3, 1500, 2), {"window": 40, **ROLLING}),
    "medians apart": ("median_pool", (3, 2500, 2), {"window": 240, "strides": 100, "axes": 1}),
    "medians of an axis": ("reduce:quantile", (5, 3000, 3), {"axis": 1, "q": 0.3}),
    "medians of segments": ("segment_reduce:median", (3000, 3), segments(3000, 7)),
    "wide medians of segments": ("segment_reduce:median", (700, 37), segments(700, 7)),
    "modes of an axis": ("reduce:mode", (5, 3000, 3), {"axis": 1}),
    "modes of segments": ("segment_reduce:mode", (3000, 19), segments(3000, 170)),
    "sliding variances": ("var_pool", (3, 1500, 1), {"window": 21, **ROLLING}),
    "sliding variances of channels": ("std_pool", (2, 700, 11), {"window": 16, **ROLLING}),
    "sliding variances that are too short": (
        "std_pool",
        (3, 1500, 1),
        {"window": 21, "ddof": 2, "min_count": 17, "empty": -3.0, **ROLLING},
    ),
    "products of rows": ("reduce_prod", (19, 2100), {"axis": 1}),
    "products of columns": ("reduce_prod", (2, 4100, 43), {"axis": 1}),
    "variances of rows": ("reduce_var", (19, 2100), {"axis": 1}),
    "variances of columns": ("reduce_var", (2, 4100, 11), {"axis": 1}),
    **{
        f"{width} {name}": (name, shape, segments(shape[0], count))
        for name in ("segment_max", "segment_min", "segment_prod")
        for width, shape, count in [
            ("narrow", (70_000, 2), 90),
            ("three", (9000, 3), 90),
            ("seven", (20_000, 7), 90),
            ("wide", (900, 43), 11),
        ]
    },
    "narrow sums": ("segment_sum", (70_000, 2), segments(70_000, 90)),
    "narrow means": (
        "segment_mean",
        (70_000, 2),
        segments(70_000, 90) | {"min_count": 750, "empty": 3},
    ),
    "variances that share their weights": (
        "reduce_var",
        (2, 700, 11),
        {"axis": 1, "weights": RNG.integers(0, 3, (2, 700))},
    ),
    "wide sums of short segments": ("segment_sum", (3000, 43), segments(3000, 90)),
    "wide means of long segments": (
        "segment_mean",
        (6000, 43),
        segments(6000, 2) | {"num_segments": 90},
    ),
    "narrow variances": ("segment_var", (70_000, 1), segments(70_000, 90)),
    "wide variances": ("segment_var", (900, 43), segments(900, 11)),
    "variances of small segments": (
        "segment_var",
        (900, 5),
        segments(900, 300) | {"ddof": 3, "empty": 7.0},
    ),
    "sliding maxima": ("max_pool", (3, 1500, 3), {"window": 21, **ROLLING}),
    **{
        f"rolling {reduction}": (
            name,
            shape,
            {"window": 21, "min_count": 17, "empty": 2, **ROLLING} | more,
        )
        for reduction, name, shape in [
            ("sums", "sum_pool", (3, 1500, 1)),
            ("means", "avg_pool", (1, 4500, 1)),
            ("minima", "min_pool", (2, 700, 3)),
        ]
        for more in [{"mask": RNG.random(shape) < 0.85}]
    },
    "medians of many positions": ("segment_reduce:median", (70_000, 1), segments(70_000, 90)),
    "sliding quantiles": ("pool:quantile", (2, 900, 1), {"window": 70, "q": 0.3, **ROLLING}),
    "sliding weighted variances": (
        "var_pool",
        (3, 1500, 1),
        {"window": 21, "weights": RNG.integers(0, 3, (1, 1500)), **ROLLING},
    ),
    "sliding correlations": (
        "pool:corr",
        (3, 1500, 1),
        {"window": 21, **other(3, 1500, 1), **ROLLING},
    ),
    "covariances of rows": ("reduce:cov", (19, 2100), {"axis": 1, **other(1, 2100)}),
    "correlations of segments": (
        "segment_reduce:corr",
        (900, 11),
        segments(900, 11) | other(900, 1),
    ),
    **{
        f"running {reduction} of {label}": (
            f"cumulative:{reduction}",
            shape,
            running(shape, axis) | own,
        )
        for label, shape, axis in [
            ("one series", (1100, 1), 0),
            ("rows", (19, 140), 1),
            ("columns", (102, 43), 0),
        ]
        for reduction, own in [
            ("max", {}),
            ("prod", {}),
            ("sum", {"decay": 0.99, "reverse": True}),
            ("mean", {"decay": RNG.uniform(0.8, 1, shape).astype("float32")}),
            ("std", {"decay": 0.97, "ddof": 1, "reverse": True}),
            ("corr", other(*shape)),
        ]
    },
    # With no resets, most of their blocks are calm, and a max sums its gradient in one kernel.
    **{
        f"unbroken {reduction} of {label}": (f"cumulative:{reduction}", shape, {"axis": 0} | own)
        for label, shape in [("one series", (1100, 1)), ("columns", (102, 43))]
        for reduction, own in [
            ("min", {"reverse": True}),
            ("prod", {"reverse": True}),
            ("mean", {"decay": 0.6, "min_count": 20, "empty": 5.0}),
            ("var", {"ddof": 2}),
            ("cov", {"decay": 0.9, "ddof": 2, "reverse": True, **other(*shape)}),
            ("corr", {"decay": 0.97, **other(*shape)}),
        ]
    },
}


def call_of(case, masked, dtype="float32"):
    name, shape, options = CALLS[case]
    rng = generate.generator(case)
    x = np.exp(rng.normal(0, 0.05, shape).round(2)).astype(dtype)
    options = options | (
        {"mask": rng.random(shape[: 1 if "segment" in name else None]) < 0.8} if masked else {}
    )
    return name, x, options


def is_compiled(function, *arguments):
    return library.TARGET in jax.jit(function).lower(*arguments).as_text()


def training(name, options):
    return jax.value_and_grad(lambda x: catalogue.function(name)(x, **options).sum())


def test_the_library_is_there():
    assert jaxops.has_native_kernels(), "build it with `make kernels`, or set JAXOPS_NATIVE=0"


@pytest.mark.parametrize(
    ("masked", "dtype"),
    [
        (False, "float32"),
        *(pytest.param(True, d, marks=pytest.mark.wide) for d in ("float32", "float64")),
    ],
)
@pytest.mark.parametrize("case", CALLS)
@pytest.mark.usefixtures("compiled_plainly")
def test_a_kernel(case, masked, dtype):
    name, x, options = call_of(case, masked, dtype)
    with jax.enable_x64(dtype == "float64"):
        # A scatter of whole rows is faster, and in doubles it is accurate at any length.
        # Windows that count as they add, and running products, have a kernel for floats alone.
        in_doubles = ("wide sums of short segments", "rolling sums", "rolling means")
        is_left_to_xla = dtype == "float64" and (case in in_doubles or name == "cumulative:prod")
        assert is_compiled(training(name, options), x) != is_left_to_xla
        check_values_and_gradient(
            functools.partial(catalogue.function(name), **options),
            x,
            lambda g: catalogue.expect(name, x, cotangent=g, **options),
            generate.generator(case),
            ["native"],
        )


@pytest.mark.parametrize("reduction", ["mean", "std"])
@pytest.mark.parametrize("halflife", [0.3, 0.6, 1.2, 20])
def test_a_panel_has_the_bits_of_its_transpose_after_gaps_of_any_length(reduction, halflife):
    """The first is walked row by row, and the second in blocks."""
    rng = generate.generator(reduction)
    x = rng.standard_normal((700, 1043), np.float32)
    x[rng.random(x.shape) < 0.1] = np.nan
    for column, length in enumerate(range(1, 600, 23)):
        x[50 : 50 + length, 37 * column] = np.nan
    ewm = functools.partial(jaxops.ewm, reduction=reduction, halflife=halflife)
    found = ewm(x, axis=0)
    np.testing.assert_array_equal(found, ewm(x.T, axis=1).T)
    with forced_method("plain"):
        np.testing.assert_allclose(found, ewm(x, axis=0), rtol=2e-5, atol=2e-6)


@pytest.mark.parametrize("shape", [(1, 2111), (11, 135)])
@pytest.mark.parametrize("reverse", [False, True])
@pytest.mark.parametrize(
    ("reduction", "has_resets", "decay"),
    [
        ("sum", False, None),
        ("sum", True, 0.9),
        ("max", False, None),
        ("min", True, None),
        ("prod", True, None),
    ],
)
@pytest.mark.usefixtures("compiled_plainly")
def test_a_mask_that_keeps_all_changes_no_bit(reduction, has_resets, decay, reverse, shape):
    """Without one, the kernel reads straight from memory, and with one in blocks."""
    x, g = generate.normal(2, *shape)
    resets = generate.generator(reduction).random(shape) < 0.01 if has_resets else None
    options = {"axis": 1, "resets": resets, "reverse": reverse, "decay": decay}

    @jax.jit
    def results(x, mask):
        op = functools.partial(jaxops.cumulative, reduction=reduction, mask=mask, **options)
        return op(x), *training_step(op)(x, g)

    for found, expected in zip(results(x, None), results(x, np.ones(shape, bool)), strict=True):
        np.testing.assert_array_equal(found, expected)


@pytest.mark.parametrize("dtype", ["int32", "float32", "bfloat16"])
def test_the_winners_of_a_panel(dtype):
    x = jnp.asarray(RNG.integers(-99, 99, (130, 37)), dtype)
    y, winners = jaxops.cumulative(x, "min", 0, return_indices=True)
    np.testing.assert_array_equal(y, np.minimum.accumulate(np.float32(x)))
    np.testing.assert_array_equal(winners, [np.float32(x)[: n + 1].argmin(0) for n in range(130)])


def kernels_of(function, *arguments):
    text = jax.jit(function).lower(*arguments).compile().as_text()
    return re.findall(r'kernel = \\?"(\w+)', text)


def test_a_variance_needs_no_pass_to_count():
    options = segments(999, 7) | {"min_count": 3, "empty": np.nan}
    spread = functools.partial(jaxops.segment_std, **options)
    assert kernels_of(spread, np.ones(999, "float32")) == ["moments"]


@pytest.mark.parametrize(
    ("call", "shape"),
    [
        (jaxops.reduce_var, (20,)),
        (lambda x: jaxops.segment_mean(x, np.arange(8) % 3, 3), (8,)),
        (lambda x: jaxops.segment_reduce(x, "median", np.arange(300), 10**5), (300,)),
        (lambda x: jaxops.cumulative(x, "mean", 1), (1000, 8)),
        (lambda x: jaxops.segment_sum(x, jnp.int32(x), 3), (1000, 8)),
    ],
)
def test_no_kernel_is_called_for_work_that_is_small_or_sparse(call, shape):
    assert not is_compiled(call, np.ones(shape, "float32"))


@pytest.mark.parametrize("reduction", ["std", "corr", "max"])
def test_the_backward_pass_of_a_long_window_is_one_kernel(reduction):
    def gradient(x, g):
        op = functools.partial(jaxops.pool, reduction=reduction, window=50, **ROLLING)
        return jax.vjp(lambda x: op((x, g) if reduction == "corr" else x), x)[1](g)

    x = np.ones((2, 500), "float32")
    assert kernels_of(gradient, x, x) == ["max" if reduction == "max" else "moments"]


@pytest.mark.parametrize("reduction", ["sum", "mean", "max", "min", "std"])
def test_a_rolling_statistic_with_gaps_is_one_pass_each_way(reduction):
    def rolling(x):
        return jaxops.rolling(x, reduction, 50, min_count=9)

    x, kernel = np.ones(5001, "float32"), "moments" if reduction == "std" else reduction
    for function, arguments, passes in [(rolling, [x], 1), (training_step(rolling), [x, x], 2)]:
        program = jax.jit(function).lower(*arguments).compile()
        assert re.findall(r'kernel = \\?"(\w+)', program.as_text()) == [kernel] * passes
        assert program.memory_analysis().temp_size_in_bytes < x.size  # which a mask would take


@pytest.mark.parametrize("shape", [(1, 4501, 1), (3, 700, 3)])
@pytest.mark.parametrize("reduction", ["sum", "mean", "max", "min", "std", "cov"])
@pytest.mark.usefixtures("compiled_plainly")
def test_a_rolling_kernel_finds_the_gaps_itself(reduction, shape):
    name, rng = f"rolling:{reduction}", generate.generator(reduction)
    x = rng.standard_normal(shape, np.float32).round(1)  # so that there are ties
    x[rng.random(shape) < 0.2], x[:, 300:340] = np.nan, np.nan
    options = {"window": 21, "axis": 1, "min_count": 16, "center": shape[0] > 1}
    options |= other(*shape) if reduction == "cov" else {}
    function = functools.partial(catalogue.function(name), **options)
    expect = functools.partial(kinds.Rolling.expect, formulas.BY_NAME[reduction], x, **options)
    check_values_and_gradient(function, x, lambda g: expect(cotangent=g), rng, ["native"])


@pytest.mark.parametrize("reduction", ["sum", "mean", "max"])
def test_the_cotangent_of_an_empty_window_reaches_no_element(reduction):
    x = generate.normal(999)
    x[100:140] = np.nan
    gradient = jax.grad(lambda x: jnp.nansum(jaxops.rolling(x, reduction, 20) ** 2))
    found = gradient(x)
    assert np.isfinite(found).all()
    with forced_method("plain"):
        np.testing.assert_allclose(found, gradient(x), rtol=1e-5, atol=1e-4)


def test_a_compiled_gradient_of_windows_under_further_transformations():
    """The op is a matrix of ones, so each of these is a product with that."""
    ones = np.tri(300) - np.tri(300, k=-20)
    x, v = generate.normal(2, 300)
    op = functools.partial(jaxops.sum_pool, window=20, strides=1, padding="causal", axes=0)
    gradient = jax.grad(lambda x: (op(x) ** 2).sum() / 2)
    assert kernels_of(gradient, x) == ["sum", "sum"]
    for found, expected in [
        (jax.linear_transpose(op, x)(v)[0], ones.T @ v),
        (jax.linear_transpose(jax.linearize(op, x)[1], x)(v)[0], ones.T @ v),
        (jax.jvp(gradient, [x], [v])[1], ones.T @ ones @ v),
        (jax.vjp(gradient, x)[1](v)[0], ones.T @ ones @ v),
        (jax.linear_transpose(gradient, x)(v)[0], ones.T @ ones @ v),
        (jax.grad(jax.checkpoint(lambda x: op(x) @ v))(x), ones.T @ v),
        (jax.jacrev(op)(x), ones),
    ]:
        np.testing.assert_allclose(found, expected, rtol=1e-5, atol=1e-4)


@pytest.mark.parametrize("masks_inside", [False, True])
def test_the_gradient_of_windows_under_a_vmap_of_series_and_one_of_masks(masks_inside):
    x, masks = generate.normal(2, 300), generate.generator("masks").random((3, 300)) < 0.8
    ones = np.tri(300) - np.tri(300, k=-20)

    def op(x, mask):
        return jaxops.sum_pool(x, 20, strides=1, padding="causal", axes=0, mask=mask)

    inner, outer = [(0, None), (None, 0)][:: -1 if masks_inside else 1]
    both = jax.vmap(jax.vmap(op, inner), outer)
    expected = sum((x * mask) @ ones.T @ ones * mask for mask in masks)
    found = jax.grad(lambda x: (both(x, masks) ** 2).sum() / 2)(x)
    np.testing.assert_allclose(found, expected, rtol=1e-5, atol=1e-4)
    gradient = jax.grad(lambda x, mask: (op(x, mask) ** 2).sum() / 2)
    found = jax.vmap(jax.vmap(gradient, inner), outer)(x, masks).sum(int(masks_inside))
    np.testing.assert_allclose(found, expected, rtol=1e-5, atol=1e-4)


@pytest.mark.parametrize(
    ("shape", "window", "expected"),
    [((1, 999), 20, ["mean"]), ((4, 999), 20, []), ((4, 999), 200, ["mean"])],
)
def test_a_mean_with_no_mask_is_compiled_for_one_series_or_a_long_window(shape, window, expected):
    mean = functools.partial(jaxops.avg_pool, window=window, **ROLLING)
    assert kernels_of(mean, np.ones(shape, "float32")) == expected


@pytest.mark.parametrize(
    "shape", [(1, 70_001, 1), (7, 300, 1), (131, 33, 1), (2, 777, 35), (3, 5, 1031)]
)
@pytest.mark.parametrize("reduction", ["max", "min"])
def test_the_extremes_of_axes_with_nan_of_either_sign(reduction, shape):
    rng = generate.generator(reduction)
    specials = np.uint32(
        [0x7F800001, 0xFF800001, 0x7FFFFFFF, 0xFFFFFFFF, 0x7F800000, 0xFF800000]
    ).view("float32")
    results = [((shape[0], 1, shape[2]), "float32")]
    for level in (-9, 0, 9):
        for special in (level, *specials):
            x = rng.standard_normal(shape, np.float32) + level
            x[-1, generate.pick(rng, [0, -1, shape[1] // 2]), -1] = special
            (y,) = raw(reduction, "axes", [x, ALL], results, length=shape[1])
            with np.errstate(invalid="ignore"):
                np.testing.assert_array_equal(y, getattr(x, reduction)(1, keepdims=True))


def test_the_median_of_subnormal_numbers():
    x = RNG.permutation(np.arange(1, 4098, dtype=np.int32)).view(np.float32)
    median = functools.partial(jaxops.reduce, reduction="median", method="lower")
    assert is_compiled(median, x)
    assert np.asarray(median(x)).view(np.int32) == 2049


@pytest.mark.parametrize("p", [2, 3])
@pytest.mark.parametrize("shape", [(70_000, 1), (900, 43)])
@pytest.mark.parametrize("name", ["segment_reduce:lp", "segment_reduce:gem"])
@pytest.mark.usefixtures("compiled_plainly")
def test_powers_of_segments_at_any_scale(name, shape, p):
    rng, options = generate.generator(name), segments(shape[0], 5) | {"p": p}
    options |= {"eps": 1e-37} if "gem" in name else {}
    scales = np.float32([1e-33, 1e33, 1, 0, 1e-3, np.nan, np.nan])[options["segment_ids"], None]
    x = rng.standard_normal(shape, np.float32) * scales
    function = functools.partial(catalogue.function(name), **options)
    assert "powers" in kernels_of(function, x)
    expected = catalogue.expect(name, x, **options)[0]
    np.testing.assert_allclose(function(x), expected, rtol=1e-5)
    check_values_and_gradient(
        function, x, lambda g: catalogue.expect(name, x, cotangent=g, **options), rng, ["native"]
    )


def test_special_factors_in_different_chunks_of_an_axis():
    x = np.ones((5, 5000), "float32")
    x[:, [0, 2500, -1]] = [
        [0, -3, 5],
        [0, 0, 5],
        [np.inf, -2, 3],
        [2.0**100, 2.0**100, 2.0**-99],
        [0, 1, np.inf],
    ]
    product = functools.partial(jaxops.reduce_prod, axis=1)
    assert kernels_of(product, x) == ["product"]
    y, backward = jax.vjp(product, x)
    np.testing.assert_array_equal(y, [0, 0, -np.inf, 2.0**101, np.nan])
    assert backward(np.ones(5, "float32"))[0][:4, 0].tolist() == [-15, 0, -6, 2]


@pytest.mark.parametrize("shape", [(2, 1100, 1), (1, 150, 43)])
@pytest.mark.parametrize("specials", [[], [0], [-0.0, 0], [np.inf], [0, -np.inf], [np.nan]])
@pytest.mark.usefixtures("compiled_plainly")
def test_a_running_product_leaves_the_range_of_a_double_and_comes_back(specials, shape):
    """Every factor is a power of two or special, so the exponents give the exact answer."""
    steps, powers = shape[1], np.zeros(shape)
    powers[:, 10:30], powers[:, -60:-40], powers[:, 3], powers[:, 100] = -100, 100, 2, -1
    regular = np.exp2(powers) * generate.generator("signs").choice([-1, 1], shape)
    x, where = regular.copy(), [40, steps - 20][: len(specials)]
    x[:, where], powers[:, where] = np.reshape(specials, (-1, 1)), 0

    def products(factors, powers):
        signs = np.where(np.isfinite(factors), np.sign(factors), factors)
        with np.errstate(invalid="ignore", over="ignore"):
            return np.float32(signs.cumprod(1) * np.exp2(powers.cumsum(1).clip(-300, 300)))

    op = functools.partial(jaxops.cumulative, reduction="prod", axis=1)
    g = np.zeros(shape, np.float32)
    g[:, -1] = 1
    assert kernels_of(training_step(op), np.float32(x), g) == ["product"] * 2
    y, gradient = training_step(op)(np.float32(x), g)
    np.testing.assert_array_equal(y, products(x, powers))
    # Zero times infinity is NaN in all of a group's derivatives, those by the two factors too.
    at_specials = [] if specials == [0, -np.inf] else [40, steps - 20]
    for left_out in (0, 12, 100, steps - 1, *at_specials):
        others = (np.delete(a, left_out, 1) for a in (x, powers))
        np.testing.assert_array_equal(gradient[:, left_out], products(*others)[:, -1])
    with forced_method("plain"):
        np.testing.assert_array_equal(gradient, training_step(op)(np.float32(x), g)[1])


def test_pure_jax_serves_the_rest():
    def spread(x):
        return jaxops.std_pool(x, 16, **ROLLING)

    x = np.ones((4, 256), np.float32)
    split = NamedSharding(Mesh(jax.devices("cpu"), "a"), PartitionSpec("a"))
    assert is_compiled(spread, x)
    assert is_compiled(jax.vmap(spread), x[None])
    assert not is_compiled(spread, jax.device_put(x, split))
    assert not is_compiled(spread, np.int32(x))
    assert library.TARGET not in jax.export.export(jax.jit(spread))(x).mlir_module()
    with jaxops.portable():
        assert not is_compiled(spread, x)


@functools.cache
def every_result():
    def step(name, options, x):
        y, backward = jax.vjp(functools.partial(catalogue.function(name), **options), x)
        return y, *backward(y)

    def found(name, x, options):
        program = jax.jit(functools.partial(step, name, options)).lower(x)
        return program.compile({"xla_backend_optimization_level": 0})(x)

    return [np.asarray(a) for case in CALLS for a in found(*call_of(case, masked=True))]


def in_another_process(before, expression, **variables):
    script = f"import os, pickle, sys\n{before}\nimport test_native\n"
    script += f"pickle.dump(eval({expression!r}, vars(test_native)), sys.stdout.buffer)"
    variables = os.environ | variables | {"PYTHONPATH": str(Path(__file__).parent)}
    return pickle.loads(subprocess.check_output([sys.executable, "-c", script], env=variables))


@pytest.mark.skipif(sys.platform != "linux", reason="it asks Linux for one core")
@pytest.mark.parametrize("build", library.BUILDS)
@pytest.mark.wide
def test_neither_the_threads_nor_the_instruction_set_change_a_bit(build):
    if build not in library.builds():
        pytest.skip("this processor cannot run it")
    before = "os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])\n"
    before += f"from {library.__package__} import library\nlibrary.builds = lambda: [{build!r}]"
    found = in_another_process(before, "every_result()")
    for theirs, ours in zip(found, every_result(), strict=True):
        np.testing.assert_array_equal(theirs, ours)


def test_they_can_be_turned_off():
    asked = "jaxops.has_native_kernels(), is_compiled(jaxops.reduce_var, np.ones(999, 'float32'))"
    assert in_another_process("", asked, JAXOPS_NATIVE="0") == (False, False)


def test_a_refused_library_leaves_jax_working(tmp_path):
    """This jaxlib seems to be an unknown one, and refuses it because a copy has taken its name."""
    copy = shutil.copy(Path(library.__file__).with_name("baseline.so"), tmp_path)
    before = f"""
import ctypes, jax, jaxlib.version
taken = jax.ffi.pycapsule(ctypes.CDLL({copy!r})[{library.SYMBOL!r}])
jax.ffi.register_ffi_target({library.TARGET!r}, taken, platform="cpu")
real, jaxlib.version.__version_info__ = jaxlib.version.__version_info__, (99, 0, 0)
import jaxops
assert not jaxops.has_native_kernels()
jaxlib.version.__version_info__ = real
"""
    assert in_another_process(before, "float(jaxops.reduce_var([1, 3] * 320))") == 1


def test_a_stored_executable_runs_after_no_more_than_the_import(tmp_path):
    x = np.float32([1, 3] * 320)
    assert is_compiled(jaxops.reduce_var, x)
    stored = serialize_executable.serialize(jax.jit(jaxops.reduce_var).lower(x).compile())
    (tmp_path / "program").write_bytes(pickle.dumps((stored, x)))
    script = """
import pickle, jax, jaxops
from jax.experimental.serialize_executable import deserialize_and_load
stored, x = pickle.load(open("program", "rb"))
assert deserialize_and_load(*stored, execution_devices=jax.devices()[:1])(x) == 1
"""
    variables = os.environ | {"PYTHONPATH": str(Path(jaxops.__file__).parents[1])}
    subprocess.run([sys.executable, "-c", script], cwd=tmp_path, env=variables, check=True)


@pytest.mark.parametrize("columns", [1, 5])
def test_a_long_segment_among_many_is_summed_accurately(columns):
    x = np.full((2_000_000, columns), 0.1, np.float32)
    total = jaxops.segment_sum(x, np.zeros(len(x), int), 1000)[0]
    assert_close(total, x.sum(0, np.float64))


def raw(kernel, groups, operands, results, names="x mask ids", **attributes):
    """A call that goes round the checks in Python."""
    assert jaxops.has_native_kernels()
    types = [jax.ShapeDtypeStruct(shape, dtype) for shape, dtype in results]
    attributes = {"length": 8, "size": 8, "stride": 1, "lo": 0} | attributes
    attributes["names"] = " ".join(names.split()[: len(operands)])
    call = jax.ffi.ffi_call(library.TARGET, types)
    return [np.asarray(y) for y in call(*operands, kernel=kernel, groups=groups, **attributes)]


X, ALL = np.arange(8, dtype="float32").reshape(1, 8, 1), np.ones((1, 1, 1), bool)
ZERO, ONE_FLOAT = np.zeros((1, 1, 1), np.int32), [((1, 1, 1), "float32")]
LIKE_X = [(X.shape, "float32")]
BACKWARD = {"names": "x mask cotangent everything", "outputs": 8}
WILD = np.int32([-(2**31), 2**31 - 1, -1, 2, 1, 0, 2**30, 1]).reshape(1, 8, 1)


@pytest.mark.parametrize("columns", [1, 9])
def test_wild_ids_are_skipped(columns):
    (y,) = raw("sum", "segments", [X, ALL, WILD], [((1, 2, columns), "float32")])
    assert y[0, :, -1].tolist() == [5, 11]


@pytest.mark.parametrize("size", [1, 8, 2**31 - 1])
@pytest.mark.parametrize("lo", [-(2**31) + 1, 0, 2**31 - 1])
def test_wild_ranks_and_windows_stay_inside(size, lo):
    values, places = raw(
        "select",
        "windows",
        [X, ALL, WILD],
        [((1, 8, 1), "float32"), ((1, 8, 1), "int32")],
        names="x mask rank",
        size=size,
        lo=lo,
    )
    for number, rank in enumerate(WILD.ravel().tolist()):
        inside = range(max(number - lo, 0), min(number - lo + size, 8))
        assert values[0, number] == (inside[min(max(rank, 0), len(inside) - 1)] if inside else 0)
        assert (places[0, number] >= 0) == bool(inside)


@pytest.mark.parametrize(
    ("complaint", "kernel", "groups", "operands", "results", "numbers"),
    [
        ("no such kernel", "skew", "axes", [X, ALL], ONE_FLOAT, {}),
        ("no such kernel", "sum", "axes", [X, ALL], ONE_FLOAT, {}),
        ("no such kernel", "product", "windows", [X, ALL], ONE_FLOAT, {}),
        ("operand is missing", "moments", "axes", [X], ONE_FLOAT, {}),
        ("operand is missing", "sum", "segments", [X, ALL], ONE_FLOAT, {}),
        ("not float32", "moments", "axes", [ALL, ALL], ONE_FLOAT, {}),
        ("no such kernel", "moments", "axes", [WILD, ALL], [((1, 1, 1), "int32")], {}),
        ("do not match the operands", "moments", "axes", [X, ALL], ONE_FLOAT, {"names": "x"}),
        ("do not suit", "sum", "prefixes", [X, ALL, X], LIKE_X, {"names": "x mask other"}),
        ("cannot skip NaN", "moments", "axes", [X, ALL], ONE_FLOAT, {"skips_nan": 1.0}),
        ("at each position", "sum", "prefixes", [X, ALL], ONE_FLOAT, {}),
        ("no such gradient", "mean", "prefixes", [X, ALL, X], LIKE_X, BACKWARD | {"wanted": "2"}),
        ("stride of 1", "max", "windows", [X, ALL, X, ALL], LIKE_X, BACKWARD | {"stride": 2}),
        ("dtype is wrong", "moments", "axes", [X, X], ONE_FLOAT, {}),
        ("dtype is wrong", "moments", "axes", [X, ALL], [((1, 1, 1), "int8")], {}),
        ("rank is wrong", "moments", "axes", [X[0], ALL], ONE_FLOAT, {}),
        ("need rows", "moments", "axes", [X, ALL], [((1,), "float32")], {}),
        ("does not broadcast", "moments", "axes", [X, ALL], ONE_FLOAT, {"length": 9}),
        ("no positions", "moments", "axes", [X[:, :0], ALL], ONE_FLOAT, {"length": 0}),
        ("do not suit", "max", "axes", [X[:, :1], ALL], ONE_FLOAT, {}),
        ("one output", "moments", "axes", [X, ALL], [((1, 2, 1), "float32")], {}),
        ("differ in shape", "moments", "axes", [X, ALL], [*ONE_FLOAT, ((1, 1, 2), "float32")], {}),
        ("too many results", "moments", "axes", [X, ALL], ONE_FLOAT * 9, {}),
        ("the ranks", "select", "axes", [X, ALL, ZERO], ONE_FLOAT * 3, {"names": "x mask rank"}),
        ("the ranks", "mode", "axes", [X, ALL], ONE_FLOAT * 2, {}),
        ("no integers", "moments", "windows", [X, ALL], [((1, 1, 1), "int32")], {}),
        ("no stride", "moments", "windows", [X, ALL], ONE_FLOAT, {"stride": 0}),
        ("too many to number", "moments", "windows", [X, ALL], ONE_FLOAT, {"size": 2**40}),
        ("too many to", "sum", "segments", [X[:, :1], ALL, ZERO], ONE_FLOAT, {"length": 2**31}),
    ],
)  # fmt: skip
def test_nonsense_is_refused(complaint, kernel, groups, operands, results, numbers):
    with pytest.raises(Exception, match=f"jaxops: .*{complaint}"):
        raw(kernel, groups, operands, results, **numbers)


def without_memory():
    import resource

    raw("moments", "windows", [X, ALL], ONE_FLOAT)
    pages = int(Path("/proc/self/statm").read_text().split()[0])
    resource.setrlimit(resource.RLIMIT_AS, (pages * resource.getpagesize() + 2**32,) * 2)
    with pytest.raises(Exception) as error:
        raw("moments", "windows", [X, ALL], ONE_FLOAT, size=2**31 - 1)
    return str(error.value)


@pytest.mark.skipif(
    sys.platform != "linux" or "ASAN_OPTIONS" in os.environ,
    reason="it asks Linux for a limit, at which a sanitiser would abort",
)
def test_memory_that_cannot_be_had_is_an_error():
    assert "ran out of memory" in in_another_process("", "without_memory()")
