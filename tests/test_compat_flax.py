import inspect

import generate
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from compare import assert_close
from flax.linen import pooling
from generate import pick

from jaxops.compat import flax as drop_in


@pytest.mark.parametrize("name", drop_in.__all__)
def test_signatures(name):
    ours, theirs = (
        inspect.signature(getattr(m, name)).parameters.values() for m in (drop_in, pooling)
    )
    assert [(p.name, p.default, p.kind) for p in ours] == [
        (p.name, p.default, p.kind) for p in theirs
    ]


@pytest.mark.parametrize("seed", generate.seeds(4))
@pytest.mark.parametrize("name", ["avg_pool", "max_pool", "min_pool"])
def test_equals_flax(name, seed):
    rng = generate.generator("flax", name, seed)
    rank = int(rng.integers(1, 4))
    shape = (2,) * rng.integers(2) + tuple(rng.integers(4, 9, rank)) + (3,)
    x = rng.uniform(1, 2, shape).astype(np.float32) * pick(rng, [-1, 1])
    window = tuple(rng.integers(2, 5, rank).tolist())
    strides = pick(rng, [None, tuple(rng.integers(1, 4, rank).tolist())])
    padding = pick(rng, ["VALID", "SAME", "SAME_LOWER", rng.integers(0, 2, (rank, 2)).tolist()])
    options = {"count_include_pad": seed % 2 == 0} if name == "avg_pool" else {}

    def both(module):
        y, backward = jax.vjp(
            lambda x: getattr(module, name)(x, window, strides, padding, **options), x
        )
        return y, backward(2 + jnp.cos(y))[0]

    jax.tree.map(assert_close, *jax.jit(lambda: (both(drop_in), both(pooling)))())


@pytest.mark.parametrize(
    ("init", "fold"),
    [(0.0, jax.lax.add), (-np.inf, jax.lax.max), (0.0, jax.lax.max), (-np.inf, jnp.logaddexp)],
)
def test_pool_equals_flaxs(init, fold):
    arguments = generate.normal(2, 7, 6, 3), init, fold, (3, 2), (2, 1), "SAME"
    assert_close(drop_in.pool(*arguments), pooling.pool(*arguments), terms=1)


def test_ties_go_where_flax_sends_them():
    x = jnp.round(jax.random.normal(jax.random.key(0), (2, 7, 7, 2)))
    ours, theirs = (
        jax.grad(lambda x, m=m: m.max_pool(x, (3, 3)).sum())(x) for m in (drop_in, pooling)
    )
    np.testing.assert_array_equal(ours, theirs)


def test_negative_padding_crops():
    x, arguments = jnp.arange(12.0).reshape(1, 6, 2), ((2,), (2,), [(-1, 1)])
    assert_close(drop_in.avg_pool(x, *arguments), pooling.avg_pool(x, *arguments))


def test_where_flax_is_wrong():
    assert drop_in.avg_pool(jnp.ones((1, 32, 32, 1), jnp.bfloat16), (32, 32)) == 1
    assert drop_in.avg_pool(jnp.array([[200], [250]], jnp.uint8), (2,)) == 225
    x, options = jnp.arange(24.0).reshape(2, 3, 4, 1), {"padding": [(1, 1)]}
    expected = pooling.avg_pool(x.reshape(6, 4, 1), (3,), **options).reshape(x.shape)
    assert_close(drop_in.avg_pool(x, (3,), **options), expected)
    gradient = jax.grad(lambda x: drop_in.max_pool(x, (3,)).sum())(jnp.array([[1], [jnp.nan], [0]]))
    assert gradient.ravel().tolist() == [0, 1, 0]
    only_padding = drop_in.avg_pool(jnp.ones((1, 1)), (1,), None, [(1, 0)], count_include_pad=False)
    assert only_padding.ravel().tolist() == [0, 1]


@pytest.mark.parametrize(
    ("window", "message"),
    [(2, "not a sequence"), ((2, 2), "no features axis"), ((9,), "no output")],
)
def test_refusals(window, message):
    with pytest.raises((TypeError, ValueError), match=f"^max_pool: .*{message}"):
        drop_in.max_pool(jnp.ones((4, 4)), window)


@pytest.mark.parametrize("dtype", ["int32", "uint8"])
@pytest.mark.parametrize(("init", "fold"), [(-jnp.inf, jax.lax.max), (jnp.inf, jax.lax.min)])
def test_an_infinite_start_beside_integers(init, fold, dtype):
    x = jnp.array([[3], [9], [1], [4]], dtype)
    expected = [9, 9, 9, 4] if init < 0 else [3, 1, 1, 1]
    y = drop_in.pool(x, init, fold, (3,), None, "SAME")
    assert (y.ravel().tolist(), y.dtype) == (expected, dtype)
