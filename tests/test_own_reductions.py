"""A function `(groups, x)` as a reduction, and the records by which a named one is added."""

import ast
import functools
import pathlib

import generate
import jax
import jax.numpy as jnp
import numpy as np
import pytest
import reference
from compare import assert_close, check_derivatives
from flax import nnx
from jax.experimental import checkify
from jax.sharding import AxisType, PartitionSpec

import jaxops
import jaxops.linen
import jaxops.nnx
from jaxops._kernels.core.dtypes import own_dtype
from jaxops._kernels.reductions import table
from jaxops._kernels.reductions.record import Option, Reduction
from jaxops._plan import arguments

pytestmark = pytest.mark.usefixtures("compiled_plainly")

IDS = np.array([0, 1, 0, 3, 3, 0, 1, -1, 3, 0, 1, 3])
# Each call on 12 elements, and the elements of its groups.
KINDS = {
    "windows": (
        lambda x, r, **o: jaxops.pool(x, r, 9, strides=1, padding="causal", **o),
        [taps.real for taps in reference.window_taps(12, 9, 1, 1, "causal", False)],
    ),
    "tiles": (lambda x, r, **o: jaxops.pool(x, r, 4, **o), np.arange(12).reshape(3, 4)),
    "bins": (
        lambda x, r, **o: jaxops.adaptive_pool(x, r, 5, **o),
        [taps.real for taps in reference.bins((12,), [5], [0])[0]],
    ),
    "axes": (lambda x, r, **o: jaxops.reduce(x, r, keepdims=True, **o), [np.arange(12)]),
    "segments": (
        lambda x, r, **o: jaxops.segment_reduce(x, r, IDS, 4, **o),
        [np.flatnonzero(segment == IDS) for segment in range(4)],
    ),
}
each_kind = pytest.mark.parametrize(("call", "members"), KINDS.values(), ids=KINDS)
MASK = np.array([0, 1, 1, 1, 0, 0, 0, 0, 1, 1, 1, 1], bool)


def correlation(groups, pair):
    a, b = (v - groups.expand(groups.reduce(v, "mean")) for v in pair)
    squares = groups.reduce(a * a, "sum") * groups.reduce(b * b, "sum")
    return groups.reduce(a * b, "sum") / jnp.sqrt(squares)


def kept(members):
    return [np.array(at, int)[MASK[at]] for at in members]


@each_kind
def test_a_correlation_with_gaps(call, members):
    x, y = np.where(MASK, generate.normal(2, 12), np.float32(np.nan))
    found = call((x, y), correlation, mask=MASK, min_count=3, empty=7)
    expected = [np.corrcoef(x[at], y[at])[0, 1] if len(at) > 2 else 7 for at in kept(members)]
    assert_close(found, expected, terms=1)


@each_kind
def test_derivatives_reach_a_value_that_is_closed_over(call, members):
    def singular(x, power):
        def form(groups, x):  # at 0, at 1, and on a group of one or none
            away = abs(x - groups.expand(groups.reduce(x, "mean")))
            return groups.reduce(away**power * jnp.log(x * x) ** -2, "sum") ** power

        return call(jnp.where(MASK, x, np.nan), form, mask=MASK, min_count=2)

    check_derivatives(singular, np.float64(generate.normal(12)) + 5, np.float64(0.7))


@each_kind
def test_no_gradient_comes_from_nothing(call, members):
    def total(t, mask):
        return call(jnp.zeros(12), lambda g, x: g.reduce(t / x, "sum") / t, mask=mask).sum()

    assert jax.vmap(jax.grad(total), (None, 0))(2.0, np.zeros((2, 12), bool)).tolist() == [0, 0]


@each_kind
def test_pytrees_keep_their_dtypes(call, members):
    def form(groups, arrays):
        time, is_up = arrays["time"], arrays["up"]
        span = groups.reduce(time, "max") - groups.reduce(time, "min")
        return {"span": span, "ups": groups.reduce(1, "sum", mask=is_up), "count": groups.count()}

    time = np.int32(1_700_000_000 + np.arange(12) ** 2)
    found = call({"time": time, "up": list(time % 3 == 0)}, form, mask=MASK, empty=-1)
    for key, of in {"span": np.ptp, "ups": lambda t: sum(t % 3 == 0), "count": len}.items():
        expected = np.int32([of(time[at]) if len(at) else -1 for at in kept(members)])
        np.testing.assert_array_equal(found[key], expected, strict=True)


def test_nested_lists_of_numbers_are_one_array():
    largest = functools.partial(jaxops.reduce, reduction=lambda g, x: g.reduce(x, "max"), axis=1)
    assert largest(([1, 5], (7, 2))).tolist() == [5, 7]


@each_kind
@pytest.mark.parametrize(
    ("form", "options", "message"),
    [
        (lambda g, x: x, {}, "returned are elements; return one result a group"),
        (lambda g, x: g.reduce(x - g.reduce(x, "mean"), "sum"), {}, "use groups.expand"),
        (lambda g, x: g.reduce(x * np.arange(12.0), "sum"), {}, "pass in x whatever varies"),
        (lambda g, x: g.reduce(g.count(), "sum"), {}, "values are results"),
        (lambda g, x: g.reduce(g.expand(x), "sum"), {}, "results are elements"),
        (lambda g, x: g.reduce(x, "max", return_indices=True), {}, "not take return_indices"),
        (lambda g, x: g.reduce(x, "quantile", q=[0.5]), {}, "several numbers in q"),
        (lambda g, x: g.reduce(x, "mean", count_include_pad=True), {}, "no option count_incl"),
        (lambda g, x: None, {}, "returned no array"),
        (lambda g, x: g.count(), {"empty": 0.5}, "empty=0.5 does not fit"),
        (lambda g, x: g.count(), {"ddof": 1}, "no option ddof=; it takes mask, empty, min_count$"),
        (np.mean, {}, "reduction=mean is a function of arrays"),
        (lambda x: x.sum(), {}, "is a function of arrays"),
    ],
)
def test_a_function_that_is_ill_formed(call, members, form, options, message):
    with pytest.raises((ValueError, TypeError), match=message):
        call(jnp.ones(12), form, **options)


def test_groups_has_three_methods():
    def form(groups, x):
        assert isinstance(groups, jaxops.Groups)
        assert [name for name in dir(groups) if name[0] != "_"] == ["count", "expand", "reduce"]
        return groups.count()

    assert jaxops.reduce([1, 2], form) == 2


def test_a_value_that_a_function_closes_over_is_read_at_each_call():
    gain = [1]

    def form(groups, x):
        return gain[0] * groups.reduce(x, "sum")

    first = jaxops.reduce([1, 2], form)
    gain[0] = 5
    assert (first, jaxops.reduce([1, 2], form)) == (3, 15)


def test_checkify_raises_no_alarm_on_an_empty_group():
    x, y = generate.normal(2, 12)
    call = functools.partial(KINDS["segments"][0], r=correlation, mask=MASK, min_count=2)
    error, _ = checkify.checkify(jax.grad(lambda x: call((x, y)).sum()), checkify.float_checks)(x)
    assert error.get() is None


def softened(temperature, x):
    def form(groups, x):
        return groups.reduce(x * temperature, "logsumexp") / temperature

    return jaxops.pool(x, form, 5, strides=1, padding="same", axes=1).sum()


@pytest.mark.parametrize("kind", [AxisType.Auto, AxisType.Explicit])
@pytest.mark.parametrize("spec", [("a",), (None, "a")])
def test_a_learned_value_beside_sharded_data(kind, spec):
    x, step = generate.normal(4, 24), jax.jit(jax.grad(softened, (0, 1)))
    expected = step(2.0, x)
    with jax.set_mesh(jax.make_mesh((4,), ("a",), (kind,))):
        found = step(jnp.float32(2), jax.device_put(x, PartitionSpec(*spec)))
    jax.tree.map(functools.partial(assert_close, terms=1), found, expected)


@pytest.mark.parametrize("batch", [(), (16,)])
def test_a_window_of_a_thousand_trains_in_bounded_memory(batch):
    def loss(pair, mask):
        return jaxops.pool(pair, correlation, 1000, strides=1, mask=mask, min_count=20).sum()

    x, mask = (jax.ShapeDtypeStruct((*batch, 8000), dtype) for dtype in ("float32", "bool"))
    step = jax.vmap(jax.grad(loss)) if batch else jax.grad(loss)
    used = jax.jit(step).lower((x, x), mask).compile().memory_analysis().temp_size_in_bytes
    assert used < 100 * 2 * 4 * x.size


def test_layers_take_a_function():
    x, y = generate.normal(2, 1, 8, 2)
    expected = jaxops.pool((x, y), correlation, 3, strides=1)
    layer = jaxops.nnx.Pool(correlation, 3, strides=1)
    assert_close(nnx.jit(lambda layer: layer((x, y)))(layer), expected)
    assert_close(jaxops.linen.Pool(correlation, 3, strides=1).apply({}, (x, y)), expected)
    assert layer.output_shape((None, 8, 2)) == (None, 6, 2)
    (row,) = jaxops.nnx.summary(layer, (jnp.asarray(x), jnp.asarray(y))).layers
    assert row.receptive_field.size == (3,)
    with pytest.raises(ValueError, match="ddof=1 has no effect with a function"):
        jaxops.nnx.Reduce(correlation, ddof=1)


def moment(groups, x, *, order, centre):
    return groups.reduce((x - centre) ** order, "mean")


# By the manual's recipe: a form, a record, and the formula that it should agree with.
ADDED = {
    "moment": (
        Reduction(
            moment,
            {"order": Option(2, arguments.integer), "centre": Option(0, arguments.real, "traced")},
        ),
        lambda x: (x**2).mean(),
    ),
    "range": (
        Reduction(lambda g, x: g.reduce(x, "max") - g.reduce(x, "min"), dtype=own_dtype),
        np.ptp,
    ),
    "opening": (Reduction(lambda g, x: g.reduce(x, "first"), dtype=own_dtype), lambda x: x[0]),
    "rms": (
        Reduction(lambda g, x: jnp.sqrt(g.reduce(x * x, "mean"))),
        lambda x: (x**2).mean() ** 0.5,
    ),
}


@pytest.fixture
def added(monkeypatch):
    for name, (record, _) in ADDED.items():
        monkeypatch.setitem(table.REDUCTIONS, name, record)


@each_kind
@pytest.mark.usefixtures("added")
def test_a_reduction_that_is_added_by_the_recipe(call, members):
    x, members = generate.normal(12), kept(members)
    for name, (_, formula) in ADDED.items():
        assert_close(call(x, name, mask=MASK), [formula(x[at]) if len(at) else 0 for at in members])
    cubes = [((x[at] - 1) ** 3).mean() if len(at) else 0 for at in members]
    y, slope = jax.jvp(lambda c: call(x, "moment", order=3, centre=c, mask=MASK), [1.0], [1.0])
    assert_close(y, cubes, terms=1)
    assert_close(slope, [-3 * ((x[at] - 1) ** 2).mean() if len(at) else 0 for at in members])
    spans = call(np.int32(1_700_000_000 + np.arange(12)), "range", mask=MASK)
    assert spans.tolist() == [np.ptp(at) if len(at) else 0 for at in members]
    gradient = jax.grad(lambda x: call(x, "opening", mask=MASK).sum())(x)
    assert gradient.tolist() == np.bincount([at[0] for at in members if len(at)], None, 12).tolist()


@pytest.mark.usefixtures("added")
def test_an_added_reduction_is_bounded_in_memory():
    step = jax.jit(jax.grad(lambda x: jaxops.pool(x, "rms", 500, strides=1).sum()))
    x = jax.ShapeDtypeStruct((20000,), "float32")
    assert step.lower(x).compile().memory_analysis().temp_size_in_bytes < 40 * 4 * x.size


def names_in(path):
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.ImportFrom):
            yield from (f"{node.module}.{alias.name}" for alias in node.names)
        elif isinstance(node, ast.Compare):
            yield from (c.value for c in ast.walk(node) if isinstance(c, ast.Constant))


def test_reductions_know_no_platform_and_the_callers_no_reduction():
    package = pathlib.Path(jaxops.__file__).parent
    interfaces = {f"base.{name}" for name in ("GroupPlan", "Reducer", "WindowReducer")}
    for path in (package / "_kernels/reductions").glob("*.py"):
        names = {str(name).removeprefix("jaxops._kernels.") for name in names_in(path)}
        used = {name.removeprefix("methods.") for name in names if name.startswith("methods.")}
        assert used <= interfaces, path
        assert not names & {"cpu", "gpu", "tpu", "cuda", "onnx", "core.settings.is_for_onnx"}, path
    for path in (*(package / "_ops").glob("*.py"), *(package / "_layers").glob("*.py")):
        assert not set(names_in(path)) & set(table.REDUCTIONS), path


def test_an_eager_call_is_compiled_again_only_if_the_function_has_changed():
    factors, shapes = {"number": 2.0, "array": jnp.float32(1)}, []

    def scaled(groups, x):
        shapes.append(x.shape)
        return groups.reduce(factors["number"] * factors["array"] * x, "sum")

    def call():
        shapes.clear()
        return jaxops.pool(np.float32([1, 2, 4]), scaled, 2, strides=1).tolist(), len(shapes)

    assert call()[0] == [6, 12]
    assert call() == ([6, 12], 1)  # only the trial
    factors["number"] = 3.0
    assert call()[0] == [9, 18]
    factors["array"] = jnp.float32(-1)
    assert call()[0] == [-9, -18]


def test_a_changed_rule_for_a_derivative_is_not_taken_from_the_cache():
    def gradient(slope):
        identity = jax.custom_jvp(lambda x: x)
        identity.defjvp(lambda x, dx: (x[0], slope * dx[0]))
        total = lambda groups, x: groups.reduce(identity(x), "sum")  # noqa: E731
        return jax.grad(lambda x: jaxops.reduce(x, total))(jnp.ones(1)).item()

    assert [gradient(2.0), gradient(3.0)] == [2, 3]
