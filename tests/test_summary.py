import functools

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from flax import nnx

import jaxops
import jaxops.linen as jl
import jaxops.nnx as jn
from jaxops.compat import bigdl, dl4j
from jaxops.compat import flax as drop_in


def size_in_bytes(tree):
    return sum(leaf.nbytes for leaf in jax.tree.leaves(tree))


def flatten(x):
    return x.reshape(len(x), -1)


def nnx_model():
    rngs = nnx.Rngs(0)
    shared = nnx.Linear(4, 4, rngs=rngs, param_dtype=jnp.bfloat16)
    return nnx.Sequential(
        nnx.Conv(1, 4, (3, 3), rngs=rngs),
        nnx.BatchNorm(4, rngs=rngs),
        nnx.Dropout(0.1, rngs=rngs),
        jn.MaxPool(2),
        shared,
        shared,
        jn.GeMPool(),
    )


def linen_model():
    shared = nn.Dense(4, param_dtype=jnp.bfloat16)
    norm, dropout = nn.BatchNorm(use_running_average=False), nn.Dropout(0.1, deterministic=False)
    return nn.Sequential(
        [nn.Conv(4, (3, 3)), norm, dropout, jl.MaxPool(2), shared, shared, jl.GeMPool()]
    )


@pytest.mark.parametrize("optimizer", [optax.adam(0.1), optax.sgd(0.1), optax.adafactor(0.1)])
def test_parameter_and_optimizer_bytes_are_exact(optimizer):
    shape = (2, 8, 8, 1)
    for module, model in ((jn, nnx_model()), (jl, linen_model())):
        if module is jn:
            parameters = nnx.state(model, nnx.Param)
        else:
            parameters = model.init(jax.random.key(0), jnp.ones(shape))["params"]
        summary = module.summary(model, shape, optimizer=optimizer)
        kinds = summary.by_kind(training=True)
        assert [layer.parameters for layer in summary.layers] == [40, 8, 0, 0, 20, 0, 1]
        assert kinds["parameters"] == kinds["parameter_gradients"] == size_in_bytes(parameters)
        assert kinds["updater_state"] == size_in_bytes(optimizer.init(parameters))
        assert summary.layers[1].memory.state == 2 * 4 * 4
        assert summary.layers[3].memory.cache == 2 * 4 * 4 * 4  # a byte per output
        assert summary.layers[-1].output_shape == (2, 4)


def test_totals_follow_the_memory_kinds():
    model = nnx.Sequential(nnx.Linear(3, 5, use_bias=False, rngs=nnx.Rngs(0)), jn.ReduceSum(1))
    summary = jn.summary(model, (10, 3), optimizer=optax.sgd(0.1, momentum=0.9))
    assert summary.inference_bytes == 4 * (15 + 50 + 10)
    assert summary.training_bytes == summary.inference_bytes + 4 * (15 + 15 + 30 + 50)


def test_working_memory_is_shared():
    pool = jn.AvgPool((5, 5), strides=1, padding="same")
    summary = jn.summary(nnx.Sequential(pool, pool), (1, 8, 8, 2))
    assert [layer.memory.working for layer in summary.layers] == [512, 512]
    assert summary.inference_bytes == 3 * 512


@pytest.mark.parametrize("training", [False, True])
def test_it_agrees_with_the_dl4j_report(training):
    layer = dl4j.ZeroPaddingLayer(1, 2)
    report = layer.get_memory_report(dl4j.InputType.convolutional(5, 6, 3))
    summary = jn.summary(nnx.Sequential(layer), (7, 3, 5, 6), dtype="float16")
    assert summary.by_kind(training=training) == report.by_kind(
        7, training=training, dtype="float16"
    )


def test_it_allocates_nothing():
    model = nnx.eval_shape(lambda: nnx.Sequential(nnx.Linear(10**6, 10**6, rngs=nnx.Rngs(0))))
    assert jn.summary(model, (10**6, 10**6)).inference_bytes == 4 * (2 * 10**12 + 10**6)


def test_dilation_widens_the_field():
    model = nn.Sequential(
        [jl.MaxPool(3, strides=2, padding=1), jl.MaxPool(3, strides=1, dilation=2)]
    )
    first, second = jl.summary(model, (1, 20, 1)).layers
    assert (first.output_shape[1], second.output_shape[1]) == (10, 6)
    assert second.receptive_field == ((1,), (11,), (2,), (4,))


def conv(*args, **options):
    return nn.Conv(2, *args, kernel_init=nn.initializers.ones, **options)


class Residual(nn.Module):
    @nn.compact
    def __call__(self, x):
        return x + conv((3, 5))(nn.softplus(x))


@pytest.mark.parametrize(
    ("layers", "axes"),
    [
        (
            [
                conv((3, 2), 2),
                nn.relu,
                jl.AvgPool(3, strides=2, padding=1),
                conv((2, 3), kernel_dilation=2),
            ],
            (1, 2),
        ),
        (
            [
                jl.Pad([(2, 0), (-1, 3)], mode="edge"),
                jl.LpPool((3, 2)),
                nn.Dense(3),
                nn.LayerNorm(),
            ],
            (1, 2),
        ),
        (
            [conv((1, 1)), Residual(), functools.partial(drop_in.avg_pool, window_shape=(2, 4))],
            (1, 2),
        ),
        ([conv((3, 3), padding="VALID"), jl.AdaptiveAvgPool(19), nn.BatchNorm(True)], (1, 2)),
        (
            [
                lambda x: x.transpose(0, 3, 1, 2),
                dl4j.ZeroPaddingLayer(1, 0, 2, 0),
                dl4j.Pooling2DConfig(
                    kh=1, kw=3, sh=4, sw=2, type="PNORM", extra=2, is_same_mode=True
                ),
                lambda x: x.transpose(0, 2, 3, 1),
            ],
            (1, 2),
        ),
    ],
)
def test_fields_are_the_support_of_a_gradient(layers, axes):
    x = jax.random.uniform(jax.random.key(0), (1, 40, 40, 2), minval=0.5)
    model = nn.Sequential(layers)
    field = jl.summary(model, x.shape).layers[-1].receptive_field
    variables, at = jax.jit(model.init)(jax.random.key(0), x), (5, 4)
    gradient = jax.jit(jax.grad(lambda x: model.apply(variables, x)[0, *at, 0]))(x)
    assert field.axes == axes
    for axis, size, step, offset, index in zip(*field, at, strict=True):
        support = np.nonzero(gradient)[axis]
        assert support.max() - support.min() + 1 == size
        assert (support.max() + support.min()) / 2 == offset + index * step


def test_a_gate_over_channels_keeps_the_field():
    model = nn.Sequential(
        [jl.MaxPool(3), lambda x: jnp.stack(jnp.split(x, 2, -1)), jl.ReduceProd(0)]
    )
    assert jl.summary(model, (2, 9, 4)).layers[-1].receptive_field == ((1,), (3,), (3,), (1,))


def test_fields_over_tokens():
    model = nn.Sequential([nn.Embed(10, 4), nn.Conv(4, (3,)), jl.MaxPool(2)])
    field = jl.summary(model, (2, 9), dtype="int32").layers[-1].receptive_field
    assert field == ((1,), (4,), (2,), (0.5,))


def test_channels_first_fields():
    model = nnx.Sequential(dl4j.ZeroPaddingLayer(1), jn.MaxPool(3, strides=2, axes=(2, 3)))
    assert jn.summary(model, (1, 3, 8, 8)).layers[-1].receptive_field == (
        (2, 3),
        (3, 3),
        (2, 2),
        (0, 0),
    )


@pytest.mark.parametrize("head", [[flatten, nn.Dense(3)], [jl.GlobalMaxPool()], [bigdl.Max(1)]])
def test_a_head_sees_all_that_the_windows_reach(head):
    model = nn.Sequential([bigdl.AveragePooling1D(4), *head])
    assert jl.summary(model, (2, 11, 3)).layers[-1].receptive_field == (
        (1,),
        (8,),
        (None,),
        (None,),
    )


@pytest.mark.parametrize(
    "layer",
    [
        jl.AdaptiveAvgPool(5),
        lambda x: jnp.cumsum(x, 1),
        lambda x: x[:, ::-1],
        nn.ConvTranspose(1, (3,), (2,)),
    ],
)
def test_an_unknown_field_stays_unknown(layer):
    summary = jl.summary(nn.Sequential([nn.relu, layer, jl.MaxPool(2)]), (1, 12, 1))
    assert [row.receptive_field is None for row in summary.layers] == [False, True, True]
    assert str(summary).count("unknown") == 2


def test_indices_and_printing():
    model = nnx.Sequential(jn.MaxPool(2, return_indices=True), jn.MaxUnpool((8, 8)))
    summary = jn.summary(model, (2, 8, 8, 3))
    assert summary.layers[0].memory.outputs == 2 * 4 * 96
    for text in (str(summary), summary._repr_html_()):
        assert all(part in text for part in ("MaxPool", "(2, 4, 4, 3)", "2 x 2", "Total"))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"model": jaxops.max_pool}, "wrap its layers"),
        ({"input_shape": (1, None, 1)}, "give every size"),
        ({"dtype": "float33"}, "dtype='float33'"),
        ({"optimizer": optax.adam}, "optimizer=.* has no init"),
        ({"input_shape": (1, 1, 1)}, "In layer 0 of the model, MaxPool"),
    ],
)
def test_refusals(arguments, message):
    valid = {"model": nnx.Sequential(jn.MaxPool(2)), "input_shape": (1, 4, 1)}
    with pytest.raises((ValueError, TypeError), match=message):
        jn.summary(**valid | arguments)


class NnxBlock(nnx.Module):
    def __init__(self):
        rngs = nnx.Rngs(0)
        self.conv, self.norm = nnx.Conv(2, 2, (3, 3), rngs=rngs), nnx.BatchNorm(2, rngs=rngs)
        self.head = nnx.Linear(2, 5, rngs=rngs)

    def __call__(self, x, bias, *, pool):
        x = x + nnx.relu(self.norm(self.conv(x)))
        return self.head(jaxops.lp_pool(x, 2) if pool else x) + bias


class LinenBlock(nn.Module):
    @nn.compact
    def __call__(self, x, bias, *, pool):
        x = x + nn.relu(nn.BatchNorm(False)(nn.Conv(2, (3, 3))(x)))
        return nn.Dense(5)(jaxops.lp_pool(x, 2) if pool else x) + bias


@pytest.mark.parametrize(("module", "block"), [(jn, NnxBlock), (jl, LinenBlock)])
def test_a_model_written_as_a_class(module, block):
    summary = module.summary(block(), (None, 8, 8, 2), jnp.ones(5), pool=True)
    rows = [(row.output_shape, row.parameters, row.receptive_field.size) for row in summary.layers]
    assert rows == [
        ((None, 8, 8, 2), 38, (3, 3)),
        ((None, 8, 8, 2), 4, (3, 3)),
        ((None, 4, 4, 5), 15, (4, 4)),
    ]
    assert summary.layers[-1].receptive_field.step == (2, 2)
    assert max(map(len, str(summary).splitlines())) <= 80
    inputs = jax.ShapeDtypeStruct((3, 8, 8, 2), "float32"), (5,)
    (whole,) = module.summary(block(), *inputs, pool=False, depth=0).layers
    assert (whole.output_shape, whole.parameters) == ((3, 8, 8, 5), 57)


def test_batch_statistics_do_not_widen_the_field():
    rngs = nnx.Rngs(0)
    conv, norm = nnx.Conv(1, 4, (3, 3), rngs=rngs), nnx.BatchNorm(4, rngs=rngs)
    model = nnx.Sequential(conv, norm, nnx.relu, jn.MaxPool(2))
    field = jn.summary(model, (2, 16, 16, 1)).layers[-1].receptive_field
    assert (field.size, field.step) == ((4, 4), (2, 2))


def test_a_flat_input_has_the_fields_of_its_image():
    flat = dl4j.InputType.convolutional_flat(6, 6, 2)
    preprocessor = dl4j.ZeroPaddingLayer(1).get_preprocessor_for_input_type(flat)
    model = nnx.Sequential(preprocessor, jn.MaxPool(3, strides=2, axes=(2, 3)))
    field = jn.summary(model, (4, 72)).layers[-1].receptive_field
    assert (field.size, field.step) == ((3, 3), (2, 2))


def test_the_estimate_counts_what_happens_inside_a_nested_module():
    inner = nn.Sequential([nn.Conv(16, (3, 3)) for _ in range(4)])
    summary = jl.summary(nn.Sequential([inner]), (8, 64, 64, 16))
    assert len(summary.layers) == 1
    activation = 8 * 64 * 64 * 16 * 4
    compiled = summary.compiled_bytes(training=True)
    assert 4 * activation < compiled <= summary.training_bytes + activation  # and the input
    assert summary.training_bytes >= 21e6
    assert 2 * activation < summary.compiled_bytes(training=False) < compiled


def test_a_checkpointed_module_keeps_its_rows_and_fields():
    summary = jl.summary(nn.remat(Residual)(), (1, 9, 9, 2))
    assert [(row.name, row.receptive_field.size) for row in summary.layers] == [("Conv", (3, 5))]


class Calling(nn.Module):
    """A linen module whose call is `body`."""

    body: object

    @nn.compact
    def __call__(self, *arguments):
        return self.body(*arguments)


@pytest.mark.parametrize("method", ["linear", "cubic", "nearest"])
def test_no_wrong_field_behind_a_resize(method):
    def resized(x):
        return jax.image.resize(x, (2, 32, 32, 3), method)

    model = nn.Sequential([resized, nn.Conv(4, (3, 3))])
    assert jl.summary(model, (2, 16, 16, 3)).layers[-1].receptive_field is None


def test_a_fixed_mix_of_channels_keeps_the_field():
    model = nn.Sequential([lambda x: x @ jnp.ones((3, 1)), nn.Conv(4, (3, 3))])
    assert jl.summary(model, (2, 16, 16, 3)).layers[-1].receptive_field.size == (3, 3)


@pytest.mark.parametrize(
    "image", [(None, 8, 8, 3), jax.ShapeDtypeStruct((1, 8, 8, 3), "float32")], ids=str
)
def test_a_dict_of_inputs_and_plain_arguments(image):
    def body(batch, train, mode, nothing):
        assert (train, mode, nothing) == (True, "fast", None)
        return nn.Conv(4, (3, 3))(batch["image"]) * batch["gain"][:, None, None]

    inputs = {"gain": np.ones((1, 4), np.float32), "image": image}
    (row,) = jl.summary(Calling(body), inputs, True, "fast", None).layers
    assert row.output_shape == (None if isinstance(image, tuple) else 1, 8, 8, 4)
    assert row.receptive_field.size == (3, 3)


def test_a_model_that_names_the_axes_of_a_mesh():
    def body(x):
        x = nn.BatchNorm(use_running_average=False, axis_name="batch")(nn.Conv(4, (3, 3))(x))
        return jax.lax.pmean(x, "model")

    with_nnx = nnx.Sequential(
        nnx.Conv(3, 4, (3, 3), rngs=nnx.Rngs(0)),
        nnx.BatchNorm(4, axis_name="batch", rngs=nnx.Rngs(0)),
    )
    for summary in (jl.summary(Calling(body), (2, 8, 8, 3)), jn.summary(with_nnx, (2, 8, 8, 3))):
        assert [row.parameters for row in summary.layers] == [112, 8]
        assert summary.compiled_bytes(training=True) > 0


@pytest.mark.parametrize("depth", [None, 1])
def test_the_rows_add_up_under_weight_norm(depth):
    model = Calling(lambda x: nn.Dense(2)(nn.WeightNorm(nn.Conv(4, (3, 3)))(x)))
    summary = jl.summary(model, (2, 8, 8, 3), depth=depth)
    assert [row.parameters for row in summary.layers] == [116, 10]
    assert summary.parameters == 126


def test_parameters_of_no_row_are_printed():
    class Positioned(nn.Module):
        @nn.compact
        def __call__(self, x):
            return nn.Dense(2)(x + self.param("positions", nn.initializers.zeros, (5, 3)))

    lines = [line.split() for line in repr(jl.summary(Positioned(), (2, 5, 3))).splitlines()]
    assert ["Other", "15"] in lines


@pytest.mark.parametrize(
    ("step", "offset"),
    [
        (jnp.log2, 1),
        (jax.lax.optimization_barrier, 1),
        (jax.device_put, 1),
        *(
            (lambda x, mode=mode: jnp.pad(x, [(0, 0), (2, 1), (2, 0), (0, 0)], mode), -1)
            for mode in ("edge", "reflect", "wrap")
        ),
    ],
)
def test_steps_that_keep_a_field(step, offset):
    model = nnx.Sequential(step, jn.MaxPool(3, strides=1))
    field = jn.summary(model, (1, 8, 8, 2)).layers[-1].receptive_field
    assert (field.size, field.offset) == ((3, 3), (offset, offset))


def test_a_convolution_that_reflects():
    model = nnx.Conv(2, 2, (5, 5), padding="REFLECT", rngs=nnx.Rngs(0))
    field = jn.summary(model, (1, 8, 8, 2)).layers[-1].receptive_field
    assert (field.size, field.offset) == ((5, 5), (0, 0))
