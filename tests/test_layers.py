import catalogue
import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import orbax.checkpoint as ocp
import pytest
from flax import nnx
from generate import assert_close

import jaxops
import jaxops.linen
import jaxops.nnx

KEY = jax.random.key(0)
MODULES = [jaxops.nnx, jaxops.linen]


def apply(layer, *args, **kwargs):
    if isinstance(layer, nn.Module):
        return layer.init_with_output(KEY, *args, **kwargs)[0]
    return layer(*args, **kwargs)


@pytest.mark.parametrize("name", catalogue.NAMES)
def test_layers_equal_their_functions(name):
    x, accepted = catalogue.sample(shape=(1, 12, 6, 2)), catalogue.parameters(name)
    optional = {"empty": -3, "return_indices": True, "count_include_pad": True, "p": 2.5}
    optional |= {"eps": 1.0, "value": 4, "dilation": [1, 2]}
    options = catalogue.OPS[name].options | {k: v for k, v in optional.items() if k in accepted}
    keywords = {"mask": (x > 1.2) * np.array([1, 0])} if "mask" in accepted else {}
    expected = getattr(jaxops, name)(*catalogue.arrays(name, x), **options, **keywords)
    for module in MODULES:
        layer = getattr(module, catalogue.OPS[name].layer)(**options)
        jax.tree.map(assert_close, apply(layer, *catalogue.arrays(name, x), **keywords), expected)
        assert layer.output_shape(x.shape) == jax.tree.leaves(expected)[0].shape


@pytest.mark.parametrize("module", MODULES)
@pytest.mark.parametrize(
    ("layer", "options", "message"),
    [
        ("MaxPool", {"window": 0}, "window=0"),
        ("MaxPool", {"window": 2, "empty": "none"}, "empty='none'"),
        ("AvgPool", {"window": (2, 2), "strides": (1, 1, 1)}, "strides=.* has 3 entries"),
        ("AvgPool", {"window": 2, "count_include_pad": None}, "count_include_pad=None"),
        ("LpPool", {"window": 2, "p": -1}, "p=-1"),
        ("LpPool", {"window": 2, "p": 0.5, "learn_p": True}, "p=0.5 cannot be learned"),
        ("GeMPool", {"eps": -1}, "eps=-1"),
        ("MaxUnpool", {"axes": (1, 1)}, "axes=.* repeats"),
        ("AdaptiveMaxPool", {"output_size": 1.5}, "output_size=1.5"),
        ("ReduceMin", {"return_indices": "yes"}, "return_indices='yes'"),
        ("Pad", {"padding": 1, "mode": "mirror"}, "mode='mirror'"),
    ],
)
def test_bad_options_are_refused_at_once(module, layer, options, message):
    with pytest.raises((ValueError, TypeError), match=f"^{layer}: {message}"):
        getattr(module, layer)(**options)


def test_layers_built_from_lists_and_arrays_are_static():
    options = {"window": [2, 2], "strides": np.array([1, 2])}
    assert hash(jaxops.linen.MaxPool(**options)) == hash(
        jaxops.linen.MaxPool((2, 2), strides=(1, 2))
    )
    pooled = nnx.jit(lambda layer, x: layer(x))(
        jaxops.nnx.MaxPool(**options), jnp.ones((1, 4, 4, 1))
    )
    assert pooled.shape == (1, 3, 2, 1)


@pytest.mark.parametrize("module", MODULES)
def test_indices_flow_through_a_sequential(module):
    layers = [module.MaxPool(2, return_indices=True), module.MaxUnpool(4)]
    model = nnx.Sequential(*layers) if module is jaxops.nnx else nn.Sequential(layers)
    assert apply(model, jnp.array([3, 9, 4, 1])).tolist() == [0, 9, 4, 0]
    values, indices = jnp.array([9, 4]), jnp.array([1, 2])
    assert apply(module.MaxUnpool(), values, indices, output_size=3).tolist() == [0, 9, 4]
    with pytest.raises(ValueError, match="output_size=None"):
        apply(module.MaxUnpool(), values, indices)
    with pytest.raises(TypeError, match="positional"):
        apply(module.AvgPool(2), values, indices)


@pytest.mark.parametrize("p", [0.2, -1e9])
def test_an_exponent_pushed_below_one_acts_as_one_and_keeps_its_gradient(p):
    x = jnp.array([1.0, 3.0])
    expected = jax.value_and_grad(lambda p: jaxops.gem_pool(x, p=p))(1.0)
    linen = jax.value_and_grad(lambda p: jaxops.linen.GeMPool().apply({"params": {"p": p}}, x))
    assert_close(linen(jnp.float32(p)), expected)
    layer = jaxops.nnx.GeMPool()
    layer.p[...] = jnp.float32(p)
    value, gradients = nnx.value_and_grad(lambda layer: layer(x))(layer)
    assert_close([value, gradients["p"][...]], expected)


@pytest.mark.parametrize(
    ("name", "options"), [("GeMPool", {}), ("LpPool", {"window": 2, "learn_p": True})]
)
def test_the_stored_format_survives_orbax(name, options, tmp_path):
    """Checkpoints hold the exponent itself, under the name "p", as a float32 scalar."""
    x = jnp.array([1.0, 3.0])

    def round_trip(folder, saved, target):
        assert jax.tree.map(lambda a: (a.shape, a.dtype), saved) == {"p": ((), "float32")}
        with ocp.StandardCheckpointer() as checkpointer:
            checkpointer.save(tmp_path / folder, saved)
            checkpointer.wait_until_finished()
            return checkpointer.restore(tmp_path / folder, target)

    fixed = getattr(jaxops.nnx, name)(**options | {"p": 4.5, "learn_p": False})
    assert not jax.tree.leaves(nnx.state(fixed))

    trained, fresh = (getattr(jaxops.nnx, name)(p=p, **options) for p in (4.5, 1))
    restored = round_trip(
        "nnx", *(nnx.to_pure_dict(nnx.state(m, nnx.Param)) for m in (trained, fresh))
    )
    assert restored == {"p": 4.5}
    nnx.update(fresh, restored)
    assert_close(fresh(x), fixed(x))

    trained, fresh = (getattr(jaxops.linen, name)(p=p, **options) for p in (4.5, 1))
    restored = round_trip("linen", *(m.init(KEY, x)["params"] for m in (trained, fresh)))
    assert restored == {"p": 4.5}
    assert_close(fresh.apply({"params": restored}, x), fixed(x))
