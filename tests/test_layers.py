import dataclasses
import functools
import inspect
import pickle

import catalogue
import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import orbax.checkpoint as ocp
import pytest
from compare import assert_close
from flax import nnx

import jaxops
import jaxops.linen
import jaxops.nnx

KEY = jax.random.key(0)
MODULES = [jaxops.nnx, jaxops.linen]


def apply(layer, *args, **kwargs):
    if isinstance(layer, nn.Module):
        if type(layer).__module__ == "jaxops.linen" and not getattr(layer, "learn_p", False):
            return layer.apply({}, *args, **kwargs)
        return layer.init_with_output(KEY, *args, **kwargs)[0]
    return layer(*args, **kwargs)


def program(function, x):
    return jax.make_jaxpr(function)(x)


@pytest.mark.parametrize("name", [name for name, e in catalogue.OPS.items() if e.layer])
def test_layers_equal_their_functions(name):
    x, accepted = catalogue.sample(shape=(1, 12, 6, 2)), catalogue.parameters(name)
    optional = {"empty": -3, "return_indices": True, "p": 2.5, "ddof": 1, "min_count": 2}
    optional |= {"eps": 1.0, "dilation": [1, 2], "aligned": True, "weights": x}
    optional |= {"method": "cubic" if name == "resize" else "inverted_cdf"}
    optional |= {"mask": (x > 1.2) * np.array([1, 0])}
    options = catalogue.options(name, x.shape) | {k: optional[k] for k in optional if k in accepted}
    expected = program(lambda x: catalogue.function(name)(x, **options), x)
    if (
        hasattr(catalogue.OPS[name].kind, "layer")
        and catalogue.OPS[name].kind.layer == catalogue.OPS[name].layer
    ):
        options["reduction"] = catalogue.REDUCTION[catalogue.OPS[name].formula]
    other = options.pop("other", None)
    for module in MODULES:
        layer = getattr(module, catalogue.OPS[name].layer)
        at_call = {
            k: options[k] for k in inspect.signature(layer.__call__).parameters if k in options
        }
        fixed = {"learn_p": False} if "p" in options else {}
        layer = layer(**{key: options[key] for key in options if key not in at_call}, **fixed)
        call = functools.partial(apply, layer, **at_call)
        found = program(lambda x, f=call: f(x if other is None else catalogue.pair(x, other)), x)
        assert str(found) == str(expected)
        assert all(map(np.array_equal, found.consts, expected.consts))
        shapes = catalogue.shape_arguments(layer.output_shape, at_call)
        assert layer.output_shape(x.shape, **shapes) == expected.out_avals[0].shape


@pytest.mark.parametrize("module", MODULES)
def test_a_pool_gives_the_mask_of_its_output(module):
    mask = module.MedianPool(2).output_mask([[1, 0, 0, 0]], (None, 4, 7))
    assert mask.tolist() == [[True, False]]
    mask = module.Pool("max", 2, min_count=2).output_mask([[1, 1, 1, 0]], (None, 4, 7))
    assert mask.tolist() == [[True, False]]


@pytest.mark.parametrize("module", MODULES)
def test_a_general_layer_takes_any_option_at_its_default(module):
    defaults = {"ddof": 0, "p": None, "eps": 1e-6, "q": None, "count_include_pad": False}
    assert apply(module.Pool("SUM", 2, **defaults), jnp.array([1, 2])).tolist() == [3]
    assert apply(module.Reduce("lp"), jnp.array([3.0, 4.0])) == 5
    counting = module.Pool("avg", 2, padding=1, count_include_pad=True)
    assert apply(counting, jnp.array([2.0, 4.0])).tolist() == [1, 2]


@pytest.mark.parametrize(
    ("name", "arguments", "more", "start"),
    [
        ("Pool", ("lp", 2), (), 2),
        ("AdaptivePool", ("gem", 1), (), 3),
        ("GlobalPool", ("gem",), (), 3),
        ("Reduce", ("lp",), (), 2),
        ("SegmentPool", ("gem",), (np.zeros(2, int), 1), 3),
    ],
)
def test_a_general_layer_learns_its_exponent(name, arguments, more, start):
    x, scale = jnp.array([1.0, 3.0]), 0.5 if arguments[0] == "gem" else 1
    above, below = ((scale * (1 + 3**p)) ** (1 / p) for p in (start + 1e-6, start - 1e-6))
    layer, linen = (getattr(module, name)(*arguments, learn_p=True) for module in MODULES)
    variables = linen.init(KEY, x, *more)
    for stored in (layer.p[...], variables["params"]["p"]):
        np.testing.assert_array_equal(stored, np.float32(start), strict=True)
    slopes = [
        nnx.grad(lambda layer: layer(x, *more).sum())(layer)["p"][...],
        jax.grad(lambda v: linen.apply(v, x, *more).sum())(variables)["params"]["p"],
    ]
    assert_close(slopes, [(above - below) / 2e-6] * 2)


@pytest.mark.parametrize("module", MODULES)
def test_layers_can_be_pickled(module):
    layer = pickle.loads(pickle.dumps(module.MaxPool(2, strides=1)))
    assert apply(layer, jnp.array([1, 2, 4])).tolist() == [2, 4]


@pytest.mark.parametrize("module", MODULES)
def test_pytorchs_habits_are_met_with_our_spelling(module):
    with pytest.raises(TypeError, match=r"^MaxPool: .* write MaxPool\(3, strides=2, padding=1\)"):
        module.MaxPool(3, 2, 1)
    with pytest.raises(TypeError, match=r"^AvgPool: .* stride=; use strides="):
        module.AvgPool(3, stride=2)
    with pytest.raises(ValueError, match=r"^MaxPool: window=3.* gives no output"):
        apply(module.MaxPool(3), jnp.ones(2))


@pytest.mark.parametrize("module", MODULES)
def test_options_are_attributes_that_replace_changes(module):
    layer = module.LpPool([2], 1, strides=1)
    assert (layer.window, layer.p, layer.strides, layer.padding) == ((2,), 1, 1, "valid")
    replaced = dataclasses.replace(
        layer, window=3, **({"parent": None} if hasattr(layer, "parent") else {})
    )
    assert apply(replaced, jnp.array([1.0, 2.0, 4.0])).tolist() == [7]


def test_linen_layers_clone_and_take_a_name():
    layer = jaxops.linen.MaxPool(2, name="pool")
    assert layer.clone() == layer
    assert apply(layer.clone(strides=1), jnp.array([1, 2, 4])).tolist() == [2, 4]


def test_an_option_assigned_to_an_nnx_layer_takes_effect():
    layer, x = jaxops.nnx.MaxPool(2), jnp.array([1, 2, 4, 3])
    layer.strides = 1
    assert nnx.clone(layer)(x).tolist() == [2, 4, 4]
    nnx.Sequential(layer).set_attributes(window=3)
    assert layer(x).tolist() == [4, 4]


@pytest.mark.parametrize("module", MODULES)
def test_a_subclass_overrides_the_call(module):
    class Doubled(module.GeMPool):
        def __call__(self, x):
            return 2 * super().__call__(x)

    assert_close(apply(Doubled(1.0), jnp.array([1.0, 3.0])), 4)


def test_subclasses_add_options():
    class Linen(jaxops.linen.MaxPool):
        gain: float = 1.0

        @nn.compact
        def __call__(self, x):
            return self.param("gain", lambda _: self.gain) * super().__call__(x)

    class Nnx(jaxops.nnx.MaxPool):
        def __init__(self, gain):
            super().__init__(2, strides=1)
            self.gain = gain

        def __call__(self, x):
            return self.gain * super().__call__(x)

    for layer in (Linen(2, strides=1, gain=3.0), Nnx(3.0)):
        assert apply(layer, jnp.array([1.0, 2.0, 4.0])).tolist() == [6, 12]


@pytest.mark.parametrize("p", [3, [3.0], np.float32([1, 2, 3])])
def test_an_exponent_is_stored_in_the_shape_given(p):
    x = jnp.ones((1, 2, 3))
    for stored in (
        jaxops.nnx.GeMPool(p).p[...],
        jaxops.linen.GeMPool(p).init(KEY, x)["params"]["p"],
    ):
        np.testing.assert_array_equal(stored, np.float32(p), strict=True)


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
        ("SegmentPool", {"reduction": "modal"}, "reduction='modal'"),
        ("Reduce", {"reduction": "quantile"}, "reduction='quantile' has no default for q"),
        ("GlobalPool", {"reduction": "max", "learn_p": True}, "learn_p=True has no effect"),
        ("Pool", {"reduction": "gem", "window": 2, "p": [2, 3]}, "p has shape"),
        ("LpPool", {"window": 2, "p": [2, 3]}, "p"),
        ("SumPool", {"window": 2, "min_count": 0}, "min_count=0"),
        ("SegmentPool", {"reduction": "sum", "ddof": 1}, "ddof=1 has no effect"),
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
@pytest.mark.parametrize("sign", [-1, 1])
def test_an_exponent_below_one_acts_as_one_and_is_only_pulled_up(p, sign):
    """The mean grows with `p`, so a loss that is its negative asks for a larger one."""
    x = jnp.array([1.0, 3.0])
    value, slope = jax.value_and_grad(lambda p: sign * jaxops.gem_pool(x, p=p))(1.0)
    expected = [value, slope if sign < 0 else 0]
    linen = jax.value_and_grad(
        lambda p: sign * jaxops.linen.GeMPool().apply({"params": {"p": p}}, x)
    )
    assert_close(linen(jnp.float32(p)), expected)
    layer = jaxops.nnx.GeMPool()
    layer.p[...] = jnp.float32(p)
    value, gradients = nnx.value_and_grad(lambda layer: sign * layer(x))(layer)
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


def test_a_learned_exponent_may_be_traced():
    layer = nnx.eval_shape(lambda: jaxops.nnx.GeMPool(p=jnp.full(16, 3.0)))
    assert layer.p.shape == (16,)


@pytest.mark.parametrize("module", MODULES)
def test_help_explains_every_argument(module):
    for layer in (getattr(module, name) for name in module.__all__[:-1]):
        arguments = set(inspect.signature(layer).parameters) - {"parent", "name"}
        assert [key for key in arguments if f"    {key}: " not in layer.__doc__] == []
