"""Every op on four devices."""

import catalogue
import jax
import numpy as np
import pytest
from catalogue import COVER, Case, sample
from compare import assert_close, assert_values, training_step, under_each_method
from jax.sharding import AxisType, Mesh, NamedSharding, PartitionSpec

import jaxops

pytestmark = pytest.mark.usefixtures("unoptimised")

BATCH_AND_CHANNELS = PartitionSpec("a", None, None, "b")
COLLECTIVES = ("all-gather", "all-reduce", "all-to-all", "collective-permute")


def mesh_of(kind):
    return Mesh(np.reshape(jax.devices("cpu"), (2, 2)), ("a", "b"), axis_types=(kind, kind))


def case_of(name):
    masked = name in ("min_pool", "sum_pool", "reduce_mean", "std_pool", "segment_max")
    masked |= name in ("reduce_var", "reduce_std")
    return Case(name, **({"mask": sample(2, (1, 12, 6, 1)) > 0.7} if masked else {}))


def output_spec(case, batch="a", channels="b"):
    """The channels are on the axis that changes with them."""
    shape, fewer = case.cotangent.shape, jax.eval_shape(case.op, case.x[..., :2]).shape
    return PartitionSpec(
        batch, *(None if m == n else channels for m, n in zip(shape[1:], fewer[1:], strict=True))
    )


def run_sharded(case, kind, specs, wrap=lambda function: function):
    mesh = mesh_of(kind)
    arguments = jax.device_put(case.arguments, tuple(NamedSharding(mesh, spec) for spec in specs))
    with jax.set_mesh(mesh):
        compiled = jax.jit(wrap(case.step)).lower(*arguments).compile()
        case.check(compiled(*arguments))
    return [collective for collective in COLLECTIVES if collective in compiled.as_text()]


@pytest.mark.parametrize("kind", [AxisType.Auto, AxisType.Explicit])
@pytest.mark.parametrize("name", COVER)
def test_batch_and_channels_need_no_communication(name, kind):
    case = case_of(name)
    used = run_sharded(case, kind, (BATCH_AND_CHANNELS, output_spec(case)))
    if name == "roi_align":  # with adaptive sampling, devices agree on the length of a loop
        assert used == ["all-reduce"]
        case = Case(name, sampling_ratio=2)
        used = run_sharded(case, kind, (BATCH_AND_CHANNELS, output_spec(case)))
    assert used == []


@pytest.mark.parametrize("name", COVER)
def test_shard_map(name):
    case = case_of(name)
    specs = BATCH_AND_CHANNELS, output_spec(case)
    wrap = jax.shard_map(in_specs=specs, out_specs=specs[::-1])
    assert run_sharded(case, AxisType.Auto, specs, wrap) == []


@pytest.mark.parametrize("name", COVER)
def test_a_gradient_outside_a_shard_map(name):
    case, batch = case_of(name), PartitionSpec("a")
    specs = BATCH_AND_CHANNELS, output_spec(case)
    some = jax.shard_map(case.op, in_specs=batch, out_specs=batch, axis_names={"a"})
    every = jax.shard_map(case.op, in_specs=specs[0], out_specs=specs[1])
    with jax.set_mesh(mesh_of(AxisType.Explicit)):
        both = jax.jit(lambda *arguments: [training_step(op)(*arguments) for op in (some, every)])
        results = both(*jax.device_put(case.arguments, specs))
    for found in results:
        case.check(found)


@pytest.mark.parametrize("kind", [AxisType.Auto, AxisType.Explicit])
@pytest.mark.parametrize(("window", "strides"), [(3, 1), (4, 2), (100, 16)])
def test_pools_of_one_sharded_input_keep_their_own_padding(window, strides, kind):
    names, x = ("max_pool", "avg_pool", "min_pool", "std_pool", "prod_pool"), sample(shape=(1024,))
    options = {"window": window, "strides": strides, "padding": "causal"}
    pools = jax.jit(lambda x: [catalogue.function(name)(x, **options) for name in names])
    results = pools(jax.device_put(x, NamedSharding(mesh_of(kind), PartitionSpec(("a", "b")))))
    for name, y in zip(names, results, strict=True):
        assert_values(y, catalogue.expect(name, x, **options))


@pytest.mark.parametrize("name", COVER)
def test_an_eager_gradient_under_an_explicit_mesh(name):
    case = case_of(name)
    specs = BATCH_AND_CHANNELS, output_spec(case)
    with jax.set_mesh(mesh_of(AxisType.Explicit)):
        results = case.step(*jax.device_put(case.arguments, specs))
    case.check(results)


@pytest.mark.parametrize("name", catalogue.taking("mask"))
def test_a_numpy_input_beside_a_sharded_mask(name):
    case = Case(name, mask=sample(2) > 0.7)
    with jax.set_mesh(mesh_of(AxisType.Explicit)):
        op = catalogue.op(name, mask=jax.device_put(case.more["mask"], BATCH_AND_CHANNELS))
        results = training_step(op)(*case.arguments)
    case.check(results)


@pytest.mark.parametrize("name", catalogue.taking("p"))
def test_per_example_gradients_of_an_exponent_made_before_the_mesh(name):
    p = jax.numpy.float32(2.5)
    each = jax.vmap(jax.grad(lambda p, x: catalogue.op(name, p=p)(x[None]).sum()), (None, 0))
    expected = each(p, sample())
    with jax.set_mesh(mesh_of(AxisType.Explicit)):
        x = jax.device_put(sample(), PartitionSpec("a"))
        results = each(p, x), jax.jit(each)(p, x)
    for result in results:
        assert_close(result, expected)


@pytest.mark.parametrize("at", [0, 7])
def test_nan_crosses_devices(at):
    x = np.where(np.arange(8) == at, np.nan, 1)
    x = jax.device_put(x, NamedSharding(mesh_of(AxisType.Auto), PartitionSpec(("a", "b"))))
    value, index = jaxops.reduce_max(x, return_indices=True)
    assert np.isnan(value)
    assert index == at


def test_explicit_sharding_is_kept_outside_a_mesh_context():
    sharding = NamedSharding(mesh_of(AxisType.Explicit), BATCH_AND_CHANNELS)
    x = jax.device_put(sample(), sharding)
    assert jaxops.max_pool(x, 2).sharding == sharding
    assert jaxops.global_avg_pool(x).sharding.spec == PartitionSpec("a", "b")


def test_an_output_that_does_not_divide_is_refused():
    mesh = mesh_of(AxisType.Explicit)
    x = jax.device_put(sample(), NamedSharding(mesh, PartitionSpec(None, "a")))
    with jax.set_mesh(mesh), pytest.raises(Exception, match="divi"):
        jaxops.max_pool(x, (4, 1))


def constrained(x, *spec):
    sharding = NamedSharding(mesh_of(AxisType.Auto), PartitionSpec(*spec))
    return jax.lax.with_sharding_constraint(x, sharding)


def test_uneven_shards_add_nothing_to_the_first_segment():
    def sums(x, ids):
        return jaxops.segment_sum(constrained(x, "a", "b") + 1, ids, 3)

    for y in under_each_method(sums, np.ones((5, 4), "float32"), np.array([1, 1, 2, 2, 2])):
        assert y.tolist() == [[0] * 4, [4] * 4, [6] * 4]


def test_uneven_shards_of_boxes_send_nothing_to_the_first_pixel():
    def gradient(x, boxes):
        x, boxes = constrained(x, None, None, None, "b"), constrained(boxes, "a")
        y, backward = jax.vjp(lambda x: jaxops.roi_align(x, boxes, 2, sampling_ratio=2), x)
        return backward(y + 1)[0]

    boxes = np.float32([[1, 1, 1, 4, 4]] * 5)
    for dx in under_each_method(gradient, np.zeros((2, 6, 6, 4), "float32"), boxes):
        np.testing.assert_allclose(dx.sum((1, 2)), [[0] * 4, [5 * 2 * 2] * 4], rtol=1e-5)
