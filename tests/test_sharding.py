"""Every op on four devices."""

import functools

import catalogue
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from catalogue import NAMES, sample
from generate import assert_close
from jax.sharding import AxisType, Mesh, NamedSharding, PartitionSpec

import jaxops

BATCH_AND_CHANNELS = PartitionSpec("a", None, None, "b")
COLLECTIVES = ("all-gather", "all-reduce", "all-to-all", "collective-permute")


def mesh_of(kind):
    return Mesh(np.reshape(jax.devices("cpu"), (2, 2)), ("a", "b"), axis_types=(kind, kind))


def with_gradient(name, x):
    masked = {"mask": x > 0.7} if name in ("min_pool", "sum_pool", "reduce_mean") else {}
    y, backward = jax.vjp(catalogue.op(name, **masked), x)
    return y, backward(jnp.cos(y))[0]


@functools.cache
def on_one_device(name):
    return jax.device_get(jax.jit(functools.partial(with_gradient, name))(sample()))


def run_sharded(name, kind, spec, wrap=lambda function: function):
    mesh = mesh_of(kind)
    x = jax.device_put(sample(), NamedSharding(mesh, spec))
    with jax.set_mesh(mesh):
        compiled = jax.jit(wrap(functools.partial(with_gradient, name))).lower(x).compile()
        results = compiled(x)
    jax.tree.map(assert_close, results, on_one_device(name))
    return [collective for collective in COLLECTIVES if collective in compiled.as_text()]


@pytest.mark.parametrize("kind", [AxisType.Auto, AxisType.Explicit])
@pytest.mark.parametrize("name", NAMES)
def test_batch_and_channels_need_no_communication(name, kind):
    assert run_sharded(name, kind, BATCH_AND_CHANNELS) == []


@pytest.mark.parametrize("name", NAMES)
def test_shard_map(name):
    output = PartitionSpec("a", *[None] * (on_one_device(name)[0].ndim - 2), "b")
    wrap = jax.shard_map(in_specs=BATCH_AND_CHANNELS, out_specs=(output, BATCH_AND_CHANNELS))
    assert run_sharded(name, AxisType.Auto, BATCH_AND_CHANNELS, wrap) == []


@pytest.mark.parametrize("name", NAMES)
def test_a_pooled_axis(name):
    # Explicit sharding hands a kernel's body to the automatic partitioner, so this covers both.
    run_sharded(name, AxisType.Explicit, PartitionSpec(None, "a"))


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
