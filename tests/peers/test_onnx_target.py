"""Under `portable(target="onnx")`, ops become ONNX's own nodes, and take a symbolic batch."""

import catalogue
import formulas
import jax2onnx
import kinds
import numpy as np
import onnxruntime
import pytest
from catalogue import sample
from compare import assert_close, assert_values
from flax import nnx

import jaxops
import jaxops.nnx as layers
from jaxops.compat import flax as drop_in

pytestmark = pytest.mark.filterwarnings("ignore")  # jax2onnx imports much that is deprecated

# The manual lists these.
NOT_TAUGHT = [
    name
    for name, entry in catalogue.OPS.items()
    if entry.kind in kinds.SERIES or entry.formula in formulas.PAIRED
]
REFUSED = ("max_unpool", *NOT_TAUGHT)
LAYOUT = ("Transpose", "Reshape", "Squeeze", "Unsqueeze", "Identity")


def work_on_data(graph):
    """The kinds of the nodes that compute on the input, and not on constants or shapes."""
    data = {graph.input[0].name}
    for node in graph.node:
        if data & set(node.input) and node.op_type != "Shape":
            data |= set(node.output)
            if node.op_type not in LAYOUT:
                yield node.op_type


class Converted:
    def __init__(self, function, shape=catalogue.SHAPE, batch="B"):
        with jaxops.portable(target="onnx"):
            model = jax2onnx.to_onnx(function, [(batch, *shape[1:])])
        self.nodes = list(work_on_data(model.graph))
        self.session = onnxruntime.InferenceSession(model.SerializeToString())

    def __call__(self, x):
        return self.session.run(None, {self.session.get_inputs()[0].name: x})[0]


def check(name, shape, **options):
    converted = Converted(lambda x: catalogue.function(name)(x, **options), shape)
    for batch in (1, 3):
        x = sample(shape=(batch, *shape[1:])) - 1  # of both signs, so that padding would show
        assert_values(converted(x), catalogue.expect(name, x, **options))
    return converted.nodes


def with_nan(nodes):
    """The nodes of a max, and then those of a second max, which finds where there was a NaN."""
    again = [node for node in nodes if node != "Mul"]
    return [*nodes, "Equal", "Not", "Cast", *again, "Greater", "Where"]


IMAGES, SERIES = (2, 12, 9, 3), (2, 30, 3)
STEM = {"window": 3, "strides": 2, "padding": 1}


@pytest.mark.parametrize(
    ("name", "shape", "options", "nodes"),
    [
        ("max_pool", IMAGES, {"window": 2}, "Mul MaxPool Mul"),
        ("max_pool", IMAGES, STEM, "Mul Pad MaxPool Mul"),
        ("max_pool", IMAGES, STEM | {"ceil_mode": True, "axes": (-2, -1)}, "Mul MaxPool Mul"),
        ("max_pool", IMAGES, STEM | {"dilation": 2}, "Mul Pad MaxPool Mul"),
        ("max_pool", IMAGES, {"window": 3, "axes": 1}, "Mul MaxPool Mul"),
        (
            "max_pool",
            SERIES,
            {"window": 11, "strides": 1, "padding": "causal"},
            "Mul Pad MaxPool Mul",
        ),
        ("max_pool", IMAGES, STEM | {"padding": "same"}, "Mul MaxPool Mul"),
        ("max_pool", IMAGES, {"window": 2, "strides": 5, "padding": "same"}, "Mul MaxPool Mul"),
        ("max_pool", IMAGES, {"window": 2, "strides": 4, "padding": "same"}, "Mul Pad MaxPool Mul"),
        ("min_pool", IMAGES, {"window": 3}, "Mul MaxPool Mul"),
        ("avg_pool", IMAGES, {"window": 3}, "AveragePool"),
        ("avg_pool", IMAGES, STEM, "Pad AveragePool Mul Div"),
        ("avg_pool", IMAGES, STEM | {"count_include_pad": True}, "Pad AveragePool Mul Div"),
        ("avg_pool", IMAGES, STEM | {"dilation": 2}, "Pad Conv Div"),
        ("avg_pool", (2, 4, 6, 6, 3), {"window": 2}, "AveragePool"),
        ("sum_pool", SERIES, {"window": 5, "strides": 1}, "Conv"),
        ("adaptive_max_pool", IMAGES, {"output_size": 3}, "Mul MaxPool Mul"),
        ("global_max_pool", IMAGES, {}, "ReduceMax"),
        ("global_avg_pool", IMAGES, {}, "ReduceSum Div"),
        ("reduce_prod", IMAGES, {"axis": 2}, "ReduceProd"),
        ("pad", IMAGES, {"padding": 2}, "Pad"),
        ("pad_to_multiple", IMAGES, {"multiple": 8, "value": 2}, "Pad"),
    ],
    ids=str,
)
def test_the_nodes_of_an_op(name, shape, options, nodes):
    expected = nodes.split()
    assert check(name, shape, **options) == (with_nan(expected) if "Max" in nodes else expected)


NAMES = [name for name in catalogue.CHECKED if name not in REFUSED]
SEGMENTS = [name for name in NAMES if catalogue.OPS[name].kind is kinds.Segments]


@pytest.mark.parametrize("name", SEGMENTS)
def test_segments_convert_with_a_fixed_batch(name):
    case = catalogue.Case(name)
    assert_values(Converted(case.op, batch=len(case.x))(case.x), case.expected)


@pytest.mark.parametrize("name", [name for name in NAMES if name not in SEGMENTS])
def test_an_op_takes_a_symbolic_batch(name):
    converted = Converted(catalogue.op(name))
    for batch in (1, 3):
        case = catalogue.Case(name, sample(shape=(batch, *catalogue.SHAPE[1:])))
        assert_values(converted(case.x), case.expected)


@pytest.mark.parametrize("name", ["max_pool", "avg_pool", "reduce_std"])
def test_a_mask_that_comes_from_the_input(name):
    case = catalogue.Case(name, mask=sample() > 0.8, empty=0)
    converted = Converted(lambda x: catalogue.op(name, mask=x > 0.8, empty=0)(x))
    assert_values(converted(case.x), case.expected)


@pytest.mark.parametrize("window", [2, 41, 47])
def test_a_pooled_mask_counts_exactly(window):
    x = np.float32(np.arange(2 * window) == 1).reshape(1, -1, 1)
    converted = Converted(lambda x: jaxops.pool_mask(x > 0, x.shape, window), x.shape)
    assert converted(x).ravel().tolist() == [True, False]


@pytest.mark.parametrize(
    "options",
    [
        {"window": 2},
        {"window": 5, "strides": 1},
        STEM,
        *(STEM | more for more in ({"padding": 0}, {"padding": "same"}, {"ceil_mode": True})),
    ],
    ids=str,
)
@pytest.mark.parametrize("name", ["max_pool", "avg_pool"])
def test_a_symbolic_height_and_width(name, options):
    converted = Converted(lambda x: catalogue.function(name)(x, **options), (1, "H", "W", 3))
    for shape in (IMAGES, (1, 7, 16, 3)):
        x = sample(shape=shape) - 1
        assert_values(converted(x), catalogue.expect(name, x, **options))


@pytest.mark.parametrize("name", ["segment_sum", "segment_mean"])
def test_a_symbolic_number_of_elements(name):
    converted = Converted(lambda x: catalogue.function(name)(x, x[:, 0].astype("int32"), 4), (1, 2))
    for count in (3, 2500):
        x = 3 * sample(shape=(count, 2))
        expected = catalogue.expect(name, x, segment_ids=np.int32(x[:, 0]), num_segments=4)
        assert_values(converted(x), expected)


def test_the_lengths_of_a_symbolic_batch():
    converted = Converted(lambda n: jaxops.pool_lengths(n.astype("int32"), 3, strides=2), (1,))
    assert converted(np.float32([0, 2, 7, 12])).tolist() == [0, 0, 3, 5]


@pytest.mark.parametrize(
    ("function", "shape"),
    [
        (catalogue.op("max_unpool"), catalogue.SHAPE),
        (lambda x: jaxops.reduce(x, "median", 1), (1, "N")),
        (lambda x: abs(jaxops.sum_pool(x * 1j, 2)), SERIES),
    ],
)
def test_what_cannot_be_converted_is_refused(function, shape):
    with pytest.raises(ValueError, match="does not convert to ONNX, because"):
        Converted(function, shape, batch=shape[0])


@pytest.mark.parametrize("name", NOT_TAUGHT)
def test_what_the_converter_has_not_been_taught_is_refused(name):
    with pytest.raises(ValueError, match="does not convert to ONNX, because"):
        Converted(catalogue.op(name), batch=4)


@pytest.mark.parametrize("reduction", ["sum", "mean", "max"])
def test_threads_do_not_race_on_a_repeated_id(reduction):
    x, ids = sample(shape=(500_000,)), np.arange(500_000, dtype=np.int32) % 100
    converted = Converted(lambda x: jaxops.segment_reduce(x, reduction, ids, 100), x.shape, len(x))
    for _ in range(3):
        assert_close(converted(x), getattr(np, reduction)(np.float64(x).reshape(-1, 100), 0))


@pytest.mark.parametrize("shape", [(1, 1000, 1000, 3), (1, "H", "W", 3), (1, 1, "W", 3)])
def test_a_long_mean_does_not_drift(shape):
    x = np.full((1, 1, 10**6, 3) if shape[1] == 1 else (1, 1000, 1000, 3), 0.1, np.float32)
    assert_close(Converted(jaxops.global_avg_pool, shape)(x), np.full((1, 3), 0.1))


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("max_pool", {"window": 2}),
        ("min_pool", STEM),
        ("lp_pool", {"window": 2, "p": np.inf}),
        ("adaptive_max_pool", {"output_size": 3}),
        ("global_max_pool", {}),
    ],
)
def test_an_extreme_keeps_nan(name, options):
    x = np.where(sample(shape=IMAGES) > 1.45, np.nan, sample(shape=IMAGES))
    converted = Converted(lambda x: catalogue.function(name)(x, **options), IMAGES)
    assert_values(converted(x), catalogue.expect(name, x, **options))


class ResNet(nnx.Module):
    def __init__(self, rngs):
        self.stem = nnx.Sequential(
            layers.Pad(3),
            nnx.Conv(3, 8, (7, 7), 2, padding="VALID", rngs=rngs),
            nnx.BatchNorm(8, use_running_average=True, rngs=rngs),
            layers.MaxPool(3, strides=2, padding=1),
        )
        self.branch = nnx.Conv(8, 16, (3, 3), 2, padding=1, rngs=rngs)
        self.shortcut = nnx.Sequential(
            layers.AvgPool(2, ceil_mode=True), nnx.Conv(8, 16, (1, 1), rngs=rngs)
        )
        self.head = nnx.Sequential(layers.GlobalAvgPool(), nnx.Linear(16, 10, rngs=rngs))

    def __call__(self, x):
        x = self.stem(x)
        return self.head(nnx.relu(self.branch(x) + self.shortcut(x)))


def test_a_resnet_runs_at_two_batch_sizes():
    model = ResNet(nnx.Rngs(0))
    converted = Converted(model, (1, 36, 36, 3))
    assert [node for node in converted.nodes if "Pool" in node] == [
        "MaxPool",
        "MaxPool",
        "AveragePool",
    ]
    for batch in (1, 5):
        x = sample(shape=(batch, 36, 36, 3)) - 1
        np.testing.assert_allclose(converted(x), model(x), atol=1e-5)


def test_the_flax_drop_in_is_the_same_nodes():
    converted = Converted(lambda x: drop_in.max_pool(x, (3, 3), (2, 2), "SAME"))
    assert converted.nodes == with_nan(["Mul", "MaxPool", "Mul"])
    expected = catalogue.expect("max_pool", sample(), window=3, strides=2, padding="same")
    assert_values(converted(sample()), expected)
