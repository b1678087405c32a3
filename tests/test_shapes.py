import functools
import itertools

import catalogue
import generate
import jax
import jax.numpy as jnp
import numpy as np
import pytest
import reference

import jaxops


@pytest.mark.parametrize(
    "padding", ["valid", "same", "same_lower", "causal", (0, 1), (2, 0), (1, 7)]
)
def test_every_small_geometry_has_the_length_of_the_definition(padding):
    ranges = range(12), range(1, 5), range(1, 6), (1, 3), (False, True)
    for n, k, s, d, ceil_mode in itertools.product(*ranges):
        options = {"strides": s, "dilation": d, "padding": padding, "ceil_mode": ceil_mode}
        if length := len(reference.window_taps(n, k, s, d, padding, ceil_mode)):
            assert jaxops.pool_shape((n,), k, axes=0, **options) == (length,)
        else:
            with pytest.raises(ValueError, match="gives no output"):
                jaxops.pool_shape((n,), k, axes=0, **options)


SIZED = [name for name in catalogue.COVER if catalogue.OPS[name].kind.infer and "soft" not in name]


@pytest.mark.parametrize("name", SIZED)
def test_inferred_shapes_are_real(name):
    infer = catalogue.OPS[name].kind.infer
    for seed in generate.seeds(3):
        shape, options = catalogue.random_call(name, generate.generator(name, seed), False)
        function = functools.partial(catalogue.function(name), **options)
        real = jax.eval_shape(function, jax.ShapeDtypeStruct(shape, "float32")).shape
        one_q = real[np.ndim(options.get("q")) :]
        assert infer(shape, **catalogue.shape_arguments(infer, options)) == one_q


@pytest.mark.parametrize("name", SIZED)
def test_unknown_sizes_flow_through(name):
    infer = catalogue.OPS[name].kind.infer
    options = catalogue.shape_arguments(infer, catalogue.options(name))
    real = jax.eval_shape(catalogue.op(name), catalogue.sample()).shape
    assert infer(list(catalogue.SHAPE), **options) == real
    if "boxes_shape" in options:
        options["boxes_shape"] = (None, *options["boxes_shape"][1:])
    assert infer((None, *catalogue.SHAPE[1:]), **options) == (None, *real[1:])
    partial = infer((4, None, 6, 8), **options)[1:]
    assert all(size in (None, n) for size, n in zip(partial, real[1:], strict=True))
    assert (None in partial) == bool({"window", "padding", "multiple"} & set(options))


@pytest.mark.parametrize("seed", generate.seeds(6))
def test_a_pooled_mask_marks_the_windows_that_hold_an_element(seed):
    rng = generate.generator("pool_mask", seed)
    shape, options = generate.geometry(rng)
    mask = rng.random([generate.pick(rng, [n, n, 1]) for n in shape]) < 0.2
    expected = catalogue.expect("sum_pool", np.ones(shape), mask=mask, **options).values > 0
    pooled = jax.jit(lambda mask: jaxops.pool_mask(mask, shape, **options))(mask)
    assert all(pooled.shape[axis] == expected.shape[axis] for axis in options["axes"])
    np.testing.assert_array_equal(np.broadcast_to(pooled, expected.shape), expected, strict=True)


def test_a_short_mask_gains_axes_up_to_the_pooled_ones():
    assert jaxops.pool_mask(np.ones((2, 6), int), (2, 6, 8, 3), 2).shape == (2, 3, 4)


@pytest.mark.parametrize(
    ("shape", "window", "expected"),
    [
        ((8, 8, 8), (2, 2, 4), (4, 4, 2)),
        ((8, 8, 8), (2, 4), (4, 2, 8)),
        ((8, 8, 8, 8, 8), (2,), (8, 8, 8, 4, 8)),
        ((8, 8, 8, 8), 2, (8, 4, 4, 8)),
        ((8,), 2, (4,)),
    ],
)
def test_the_second_argument_implies_the_axes(shape, window, expected):
    assert jaxops.pool_shape(shape, window) == expected


def test_options_follow_the_order_of_axes():
    assert jaxops.pool_shape((8, 8, 8), (2, 4), axes=(-1, 0), padding=[(0, 2), 0]) == (2, 8, 5)


@pytest.mark.parametrize("spell", [list, tuple, np.array, jnp.array, lambda v: list(np.uint8(v))])
def test_any_spelling_gives_the_same_result(spell):
    x = catalogue.sample()
    clean = {"window": (3, 2), "strides": (2, 1), "padding": ((1, 0), (0, 1)), "axes": (1, 2)}
    spelled = {key: spell(value) for key, value in clean.items()}
    np.testing.assert_array_equal(jaxops.max_pool(x, **spelled), jaxops.max_pool(x, **clean))
    assert jaxops.pool_shape(spell((9, 9, 9)), np.int64(2), padding="SaMe", ceil_mode=np.True_) == (
        9,
        5,
        9,
    )
