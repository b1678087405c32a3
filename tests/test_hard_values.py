"""Values at the ends of a range, or at the edge of a rule, over every kind of group."""

import functools
import types

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from compare import assert_close, under_each_method
from jax.sharding import Mesh, NamedSharding, PartitionSpec

import jaxops
import jaxops.linen
from jaxops._kernels.core.monoids import Monoid
from jaxops._kernels.core.settings import forced_method
from jaxops._kernels.routines import primitive
from jaxops._plan.windows import Window, WindowPlan

NAN = np.nan
# Each takes all of `x` as one group.
WHOLE = {
    "pool": lambda x, r, **o: jaxops.pool(x, r, len(x), strides=1, padding="causal", **o)[-1],
    "adaptive_pool": lambda x, r, **o: jaxops.adaptive_pool(x, r, 1, **o)[0],
    "reduce": jaxops.reduce,
    "segment_reduce": lambda x, r, **o: jaxops.segment_reduce(x, r, [0] * len(x), 2, **o)[0],
}
each_kind = pytest.mark.parametrize("whole", WHOLE.values(), ids=WHOLE)
RUNNING = {"cumulative": lambda x, r, **o: jaxops.cumulative(x, r, **o)[-1]}
each_kind_that_merges = pytest.mark.parametrize(
    "whole", (WHOLE | RUNNING).values(), ids=WHOLE | RUNNING
)


@each_kind
@pytest.mark.parametrize("weight", [0.1, 1 / 3, 7e-30])
def test_equal_weights_change_no_quantile(whole, weight):
    x, weights = np.arange(1.0, 11), np.full(10, weight)
    found = [whole(x, "quantile", q=q, method="inverted_cdf", weights=weights) for q in (0.5, 0.7)]
    assert found == [5, 7]


@each_kind
def test_the_last_quantile_beside_heavy_weights(whole):
    weights = np.array([1e8, 1e8, 1])
    assert (
        whole(np.array([1.0, 2, 3]), "quantile", q=1, method="inverted_cdf", weights=weights) == 3
    )


@each_kind_that_merges
@pytest.mark.parametrize("count", [7, 10])
def test_weights_that_total_ddof_within_rounding(whole, count):
    def spread(x):
        return whole(x, "std", weights=np.full(count, 1 / count), ddof=1, empty=-1)

    assert under_each_method(spread, np.arange(count, dtype="float32")) == [-1] * 5


@each_kind_that_merges
def test_a_weighted_sum_of_unsigned_integers(whole):
    found = whole(np.uint32([3e9, 1]), "sum", weights=np.array([True, True]))
    assert int(found) == 3_000_000_001


def test_integer_tap_weights_keep_a_sum_whole():
    with jax.enable_x64():
        y = jaxops.sum_pool(np.uint8([200, 100]), 2, tap_weights=[2, 3])
    np.testing.assert_array_equal(y, np.int64([700]), strict=True)


@each_kind_that_merges
def test_a_std_is_right_whenever_it_is_a_normal_number(whole):
    sizes = np.float32([1e-36, 1e-20, 1, 1e20, 3e38])
    step = jax.vmap(jax.value_and_grad(lambda x: whole(x, "std")))
    for y, gradient in under_each_method(step, sizes[:, None] * np.float32([-1, 1] * 8)):
        assert_close(y, sizes)
        assert_close(gradient, np.tile([-1 / 16, 1 / 16], (5, 8)))


@each_kind_that_merges
@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_the_variance_beside_infinity_is_nan(whole, dtype):
    with jax.enable_x64():
        x = np.array([1] * 15 + [np.inf], dtype)
        assert np.isnan(under_each_method(lambda x: whole(x, "var"), x)).all()


@pytest.mark.parametrize("reduction", ["var", "std", "lp", "gem", "logsumexp", "prod"])
def test_no_gradient_crosses_an_empty_window(reduction):
    x, mask = np.float32([1, 2, NAN, 9, 4, 5, 7]), np.arange(7) != 3

    def last(x):
        return jaxops.pool(x, reduction, 3, strides=2, mask=mask, min_count=3)[-1]

    alone = jax.grad(jaxops.reduce)(x[4:], reduction)
    for gradient in under_each_method(jax.grad(last), x):
        assert_close(gradient, [0, 0, 0, 0, *alone], terms=[0, 0, 0, 0, 1, 1, 1])


def test_the_gradient_of_tap_weights_ignores_a_window_without_weight():
    x, mask = np.float32([1, 2, NAN, 9]), np.array([1, 1, 1, 0])
    total = jax.grad(lambda w: jaxops.avg_pool(x, 2, mask=mask, tap_weights=w).sum())
    assert total(jnp.array([0.0, 1.0])).tolist() == [-1, 0]


@pytest.mark.parametrize("reduction", ["mode", "median", lambda groups, x: groups.reduce(x, "sum")])
def test_an_empty_batch_of_windows_that_are_copied_out(reduction):
    assert jaxops.pool(np.ones((0, 8, 8, 3)), reduction, 3, strides=1).shape == (0, 6, 6, 3)


def test_a_learned_exponent_climbs_back_from_its_floor():
    x, layer, adam = jnp.array([[[1.0], [3.0]]]), jaxops.linen.GeMPool(1.5), optax.adam(0.1)

    @jax.jit
    def step(variables, state, sign):
        gradient = jax.grad(lambda v: sign * layer.apply(v, x).sum())(variables)
        updates, state = adam.update(gradient, state)
        return optax.apply_updates(variables, updates), state

    variables = layer.init(jax.random.key(0), x)
    state = adam.init(variables)
    for sign in [1] * 200 + [-1] * 50:
        variables, state = step(variables, state, sign)
    assert variables["params"]["p"] > 1


def split(x):
    return jax.device_put(x, NamedSharding(Mesh(jax.devices("cpu"), "a"), PartitionSpec("a")))


@pytest.mark.parametrize("op", [jaxops.reduce_max, lambda x: jaxops.segment_max(x, [0] * 8, 1)])
def test_an_export_for_one_device_keeps_nan_on_shards(op):
    exported = jax.export.export(jax.jit(op))(np.ones(8, "float32"))
    for at in (0, 7):
        x = split(np.float32(np.where(np.arange(8) == at, NAN, 1)))
        assert np.isnan(jax.jit(exported.call)(x)).all()


def test_sharded_pools_keep_their_own_fills_as_a_gpu_lowers_them(monkeypatch):
    def pools(x):
        options = {"strides": 1, "padding": "causal"}
        return [jaxops.pool(x, reduction, 3, **options)[:2] for reduction in ("max", "min", "sum")]

    lowered = primitive.lowered
    monkeypatch.setattr(primitive, "lowered", lambda _, *a, **k: lowered("cuda", *a, **k))
    found = jax.jit(pools)(split(np.full(64, -2, "float32")))
    assert np.array(found).tolist() == [[-2, -2], [-2, -2], [-2, -4]]


def test_two_equal_parts_keep_their_own_fills_across_shards():
    class Range(Monoid):
        def blank(self, parts):
            return np.float32(np.inf), np.float32(-np.inf)

        def merge(self, groups):
            least, most = zip(*groups, strict=True)
            return functools.reduce(jnp.minimum, least), functools.reduce(jnp.maximum, most)

    class Width(primitive.Routine):
        def body(self, method, x):
            least, most = method.fold(Range(), lambda x: (x, x), x)
            return most - least

    plan = WindowPlan((64,), (Window(0, 64, 3, 1, 1, 2, 0, 64),))
    with forced_method("plain"):
        found = jax.jit(lambda x: Width()(plan, x))(split(np.arange(64, dtype="float32")))
    assert found.tolist() == [0, 1] + [2] * 62


def test_the_guards_for_sharding_stay_on_if_jax_hides_its_number_of_devices():
    assert primitive._devices(object()) > 1
    assert primitive._devices(types.SimpleNamespace(num_devices=1)) == 1


def test_uneven_shards_in_a_portable_program():
    mesh = Mesh(np.reshape(jax.devices("cpu"), (2, 2)), ("a", "b"))

    def constrained(x, *spec):
        return jax.lax.with_sharding_constraint(x, NamedSharding(mesh, PartitionSpec(*spec)))

    def sums(x, ids):
        return jaxops.segment_sum(constrained(x, "a", "b") + 1, ids, 3)

    def gradient(x, boxes):
        x, boxes = constrained(x, None, None, None, "b"), constrained(boxes, "a")
        y, backward = jax.vjp(lambda x: jaxops.roi_align(x, boxes, 2, sampling_ratio=2), x)
        return backward(y + 1)[0]

    with jaxops.portable():
        y = jax.jit(sums)(np.ones((5, 4), "float32"), np.array([1, 1, 2, 2, 2]))
        dx = jax.jit(gradient)(np.zeros((2, 6, 6, 4), "float32"), np.float32([[1, 1, 1, 4, 4]] * 5))
    assert y.tolist() == [[0] * 4, [4] * 4, [6] * 4]
    assert_close(dx.sum((1, 2)), [[0] * 4, [5 * 2 * 2] * 4])


def test_a_symbolic_length_that_is_too_short_gives_no_made_up_result():
    spec = jax.ShapeDtypeStruct(jax.export.symbolic_shape("n"), "float32")
    exported = jax.export.export(jax.jit(lambda x: jaxops.avg_pool(x, 5)))(spec)
    assert exported.call(np.float32([1, 2, 3])).shape == (0,)
    assert exported.call(np.float32([1, 2, 3, 4, 5])).tolist() == [3]
