"""Every op, exported for all platforms with sizes left open."""

import functools

import catalogue
import jax
import kinds
import numpy as np
import pytest
from catalogue import COVER, OPS, Case, sample
from compare import assert_step, training_step

pytestmark = pytest.mark.usefixtures("unoptimised")


def exported(function, shape):
    spec = jax.ShapeDtypeStruct(jax.export.symbolic_shape(shape), "float32")
    export = jax.export.export(jax.jit(function), platforms=("cpu", "cuda", "tpu"))
    return export(spec).call


def with_gradient(function):
    """The gradient is that of the sum."""

    def both(x):
        return training_step(function)(x, jax.numpy.ones_like(jax.eval_shape(function, x)))

    return both


@pytest.mark.parametrize("name", COVER)
def test_a_symbolic_batch(name):
    case = Case(name)
    case.cotangent = np.ones_like(case.cotangent)
    case.check(exported(with_gradient(case.op), "b, 12, 6, 8")(case.x))


@pytest.mark.parametrize("name", [n for n in COVER if OPS[n].kind is kinds.Reductions])
def test_reducing_the_symbolic_batch(name):
    x = sample(shape=(3, 8))
    options = catalogue.own_options(name, (1, 8))
    op = functools.partial(catalogue.function(name), **options)
    assert_step(exported(with_gradient(op), "b, 8")(x), catalogue.expect(name, x, **options))


@pytest.mark.parametrize("name", [n for n in COVER if OPS[n].kind is kinds.Segments])
def test_a_symbolic_number_of_nodes(name):
    x, options = sample(shape=(7, 2)), {"num_segments": 3, **catalogue.own_options(name, (1, 2))}

    def pool(x):
        return catalogue.function(name)(x, segment_ids=jax.numpy.arange(x.shape[0]) % 3, **options)

    expected = catalogue.expect(name, x, segment_ids=np.arange(7) % 3, **options)
    assert_step(exported(with_gradient(pool), "n, 2")(x), expected)


@pytest.mark.parametrize("name", catalogue.taking("return_indices"))
def test_indices(name):
    _, indices = exported(catalogue.op(name, return_indices=True), "b, 12, 6, 8")(sample())
    np.testing.assert_array_equal(indices, Case(name).expected.indices)


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("max_pool", {"window": 3, "strides": 2, "ceil_mode": True}),
        ("min_pool", {"window": 9, "strides": 2, "padding": "same"}),
        ("avg_pool", {"window": 2, "strides": 3, "padding": 1, "ceil_mode": True}),
        ("sum_pool", {"window": 2, "strides": 4, "padding": "same_lower"}),
        ("prod_pool", {"window": 3, "strides": 1, "dilation": 2}),
        ("lp_pool", {"window": 3, "strides": 2, "padding": "causal"}),
        ("std_pool", {"window": 3, "strides": 2, "padding": "causal"}),
        ("median_pool", {"window": 3, "strides": 2, "padding": "same"}),
        ("pool:logsumexp", {"window": 3, "strides": 2, "padding": 1}),
        ("pool:gem", {"window": 2, "ceil_mode": True}),
        ("pool:quantile", {"window": 60, "strides": 2, "padding": "same", "q": 0.3}),
        ("cumulative:max", {"axis": 1, "reverse": True}),
        ("ewm:std", {"axis": 1, "span": 5}),
        ("rolling:mean", {"axis": 1, "window": 3, "empty": 0}),
        ("sliding_windows", {"window": 3, "strides": 2, "padding": 1}),
        ("pad", {"padding": [(-2, 3)]}),
        ("pad", {"padding": [(3, -1)], "mode": "reflect"}),
        ("pad_to_multiple", {"multiple": 4, "side": "both"}),
    ],
)
def test_a_symbolic_length(name, options):
    both = with_gradient(lambda x: catalogue.function(name)(x, **options))
    call = exported(both, "b, n, 2")
    for length in range(2, 14):
        x = sample(shape=(2, length, 2))
        try:
            shapes = jax.eval_shape(both, x)
        except ValueError:
            continue
        assert jax.eval_shape(call, x) == shapes
        if length in (2, 6, 7):
            assert_step(call(x), catalogue.expect(name, x, **options))


@pytest.mark.parametrize(
    "name",
    [
        n
        for n in COVER
        if OPS[n].kind not in (kinds.Segments, kinds.Regions, kinds.Unpooling)
        and not n.startswith("adaptive_pool:")
    ],
)
def test_gradients_do_not_scatter(name):
    """On a GPU, a scatter adds in an order that changes from run to run."""
    case = Case(name)
    traced = jax.jit(case.step).trace(*case.arguments)
    assert "stablehlo.scatter" not in traced.lower(lowering_platforms=("cuda",)).as_text()
