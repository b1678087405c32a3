"""What holds for every reduction over every kind of group."""

import catalogue
import formulas
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from catalogue import CELLS
from compare import assert_close, under_each_method

import jaxops
from jaxops._kernels.reductions.table import REDUCTIONS

NAN, INF = np.nan, np.inf
# Each has the first three elements as its first group. The windows and the bins overlap.
FIRST_THREE = {
    "pool": lambda x, r, **o: jaxops.pool(x, r, 3, strides=2, **o)[0],
    "adaptive_pool": lambda x, r, **o: jaxops.adaptive_pool(x, r, 2, **o)[0],
    "reduce": lambda x, r, **o: jaxops.reduce(
        x[:3], r, **{k: v[:3] if np.ndim(v) else v for k, v in o.items()}
    ),
    "segment_reduce": lambda x, r, **o: jaxops.segment_reduce(x, r, [0, 0, 0, 1, -1], 2, **o)[0],
}
each_kind = pytest.mark.parametrize("first", FIRST_THREE.values(), ids=FIRST_THREE)


def test_every_reduction_has_a_formula():
    assert set(REDUCTIONS) == set(formulas.BY_NAME)


@pytest.mark.parametrize(
    ("kind", "reduction"), [cell for cell, name in CELLS.items() if ":" not in name]
)
def test_a_released_function_is_its_cell(kind, reduction):
    name, x = CELLS[kind, reduction], catalogue.sample()
    general = f"{kind.general}:{reduction}"
    options = catalogue.options(name) | {"min_count": 2, "mask": x > 1}
    named, cell = (
        str(jax.make_jaxpr(lambda x, n=n: catalogue.function(n)(x, **options))(x))
        for n in (name, general)
    )
    assert named == cell
    assert set(catalogue.parameters(name)) - {"count_include_pad"} == {
        *catalogue.parameters(general)
    }


def test_a_reduction_in_any_spelling():
    assert [jaxops.reduce([1, 4], name) for name in ("Mean", "AVG", np.str_("avg"))] == [2.5] * 3


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (
            lambda x: jaxops.pool(x, "modal", 2),
            "^pool: reduction='modal' is unknown; use one of sum, ",
        ),
        (lambda x: jaxops.pool(x, 2, 2), "^pool: reduction=2 is not a name"),
        (
            lambda x: jaxops.reduce(x, "sum", ddof=0),
            "no option ddof=; it takes mask, empty, min_count, weights$",
        ),
        (
            lambda x: jaxops.reduce(x, "max", weights=x),
            "no option weights=; it takes .*return_indices",
        ),
        (
            lambda x: jaxops.reduce(x, "mean", count_include_pad=True),
            "no option count_include_pad=",
        ),
        (lambda x: jaxops.reduce(x, "median", q=0.5), "no option q="),
        (lambda x: jaxops.reduce(x, "quantile"), "no default for q="),
        (lambda x: jaxops.reduce(x, "quantile", q=50), "q=50.0 is not a fraction"),
        (
            lambda x: jax.jit(lambda q: jaxops.reduce(x, "quantile", q=q))(0.5),
            "q is a traced array",
        ),
        (lambda x: jaxops.reduce(x * 1j, "logsumexp"), "complex64, which has no order"),
        (lambda x: jaxops.pool(x, "max", 2, stride=1), "no argument stride=; use strides="),
        (lambda x: jaxops.avg_pool(x, 2, min_periods=1), "^avg_pool: .*use min_count="),
        (lambda x: jaxops.avg_pool(x, 2, min_count=0), "^avg_pool: min_count=0 is too small"),
        (
            lambda x: jaxops.avg_pool(x, 2, weights=x, count_include_pad=True),
            "leave one of them out",
        ),
        (lambda x: jaxops.pool(x, "gem", 2, p=[2, 3]), r"p has shape \(2,\)"),
        (lambda x: jaxops.segment_var(x, [0, 1], 2, weights=[1, 2, 3]), r"weights of shape \(3,\)"),
    ],
)
def test_refusals(call, message):
    with pytest.raises((ValueError, TypeError), match=message):
        call(jnp.ones((2, 4, 2)))


def test_a_short_mask_and_short_weights_broadcast():
    x = np.float32(np.arange(12).reshape(2, 3, 2))
    assert_close(jaxops.global_avg_pool(x, mask=[[1, 1, 0]]), x[:, :2].mean(1))
    assert_close(jaxops.reduce_var(x, 1, weights=[[2], [3]]), x.var(1))


@pytest.mark.parametrize("reduction", ["prod", "std", "gem", "logsumexp", "max"])
def test_nan_in_a_group_that_is_too_small_reaches_nothing(reduction):
    x, mask = jnp.array([NAN, 5.0, 2.0, 3.0, 4.0]), np.array([1, 0, 1, 1, 1])
    options = {"strides": 2, "mask": mask, "min_count": 3, "empty": 7}
    y, backward = jax.vjp(lambda x: jaxops.pool(x, reduction, 3, **options), x)
    value, partials, *_ = formulas.BY_NAME[reduction](
        np.float64(x[2:, None]), np.ones((3, 1), bool)
    )
    assert_close(y, [7, *value])
    assert_close(backward(jnp.ones(2))[0], [0, 0, *partials[:, 0]], terms=[0, 0, 1, 1, 1])


@each_kind
def test_logsumexp_at_the_ends_of_the_range(first):
    rows = [[3e38, 3e38, -3e38], [-1e4, -1e4, -INF], [-INF] * 3, [INF, 1, INF], [NAN, INF, 0]]
    x = np.pad(np.float32(rows), [(0, 0), (0, 2)])
    step = jax.vmap(jax.value_and_grad(lambda x: first(x, "logsumexp")))
    for y, gradient in under_each_method(step, x):
        assert_close(y, [3e38, np.log(2) - 1e4, -INF, INF, NAN])
        assert_close(gradient[:3, :3], [[0.5, 0.5, 0], [0.5, 0.5, 0], [0, 0, 0]])


@each_kind
def test_a_neighbour_with_no_share_takes_no_part(first):
    x = jnp.array([INF, -INF, 2.0, 0.0, 0.0])
    assert [first(x, "quantile", q=q) for q in (0, 0.25, 0.5, 1)] == [-INF, -INF, 2, INF]


@each_kind
def test_equal_neighbours_give_themselves(first):
    x = np.linspace(1, 2, 50, dtype=np.float32)
    found = jax.vmap(lambda v: first(jnp.full(5, v), "quantile", q=0.37))(x)
    np.testing.assert_array_equal(found, x)


@each_kind
@pytest.mark.parametrize(
    ("reduction", "options"), [("mean", {}), ("var", {}), ("var", {"ddof": 1})]
)
def test_the_gradient_of_the_weights_also_where_they_are_zero(first, reduction, options):
    x, w = np.float32([4, 1, 9, 2, 7]), np.float32([2, 0, 0.5, 0, 1])

    def expected(w):
        arrays = np.float64(x[:3, None]), np.ones((3, 1), bool), w[:3, None]
        return formulas.BY_NAME[reduction](*arrays, **options).value[0]

    slopes = [(expected(w + step) - expected(w - step)) / 2e-6 for step in 1e-6 * np.eye(5)]
    assert_close(jax.grad(lambda w: first(x, reduction, weights=w, **options))(w), slopes, terms=1)


def test_a_whole_block_of_zero_weights_has_its_gradient():
    x, w = np.float32(np.arange(31) % 7), np.float32(np.arange(31) > 20)
    gradient = jax.grad(lambda w: jaxops.var_pool(x, 30, strides=1, weights=w)[0])(w)
    inside = np.float64(x[21:30])
    assert_close(gradient[:30], ((x[:30] - inside.mean()) ** 2 - inside.var()) / 9, terms=1)


@each_kind
def test_a_weighted_variance_beside_a_large_mean(first):
    x, w = np.float32([1e20, 1e4 + 0.25, 1e4 + 1.25, 0, 0]), np.float32([0, 3, 1, 1, 1])
    assert_close(first(x, "var", weights=w), 3 / 16)
    assert_close(first(x, "var", weights=w * 1e-30), 3 / 16)
    assert first(np.full(5, 1000.1, np.float32), "var", weights=w / 7) == 0
    assert first(x, "std", weights=w / 4, ddof=1, empty=-1) == -1


@each_kind
@pytest.mark.parametrize(
    ("reduction", "p"), [("lp", 2), ("lp", 3), ("gem", 3), ("gem", 2.5), ("gem", 1e-6)]
)
def test_norms_at_any_scale(first, reduction, p):
    unit, scales = np.array([1.0, 8, 3]), np.array([[1e-30], [1], [2e37]])
    if reduction == "lp":
        y, count, options = np.linalg.norm(unit, p), 1, {}
    else:
        y, count, options = np.exp(np.log1p(np.expm1(p * np.log(unit)).mean()) / p), 3, {"eps": 0}
    step = jax.vmap(jax.value_and_grad(lambda x: first(x, reduction, p=p, **options)))
    values, gradients = jax.jit(step)(np.float32(scales * np.r_[unit, 1, 1]))
    assert_close(values, scales[:, 0] * y)
    assert_close(gradients[:, :3], [(unit / y) ** (p - 1) / count] * 3)


@each_kind
@pytest.mark.parametrize(("size", "weight"), [(1e-10, 1e-30), (1e10, 1e30), (1e-10, 1e30)])
def test_weights_at_any_scale(first, size, weight):
    x, w = (
        np.float32([1, 3, 8, 1, 1]) * size,
        np.float32([weight, 2 * weight, weight, 1, 1 / weight]),
    )
    assert_close(first(x, "mean", weights=w), 3.75 * size)
    assert_close(first(x, "var", weights=w), 6.6875 * size**2)


@each_kind
def test_a_weighted_sum_overflows_as_its_terms_do(first):
    x, w = np.float32([1, -3, 0, 1, 1]) * 2**100, np.float32([1, 1, 1, 0, 0]) * 2**100
    assert first(x, "sum", weights=1 / w.clip(1)) == -2
    assert first(abs(x), "sum", weights=w) == INF
    assert not np.isfinite(first(x, "sum", weights=w))


@each_kind
def test_logsumexp_keeps_a_small_rest(first):
    x = np.float32([0, -25, -30, 0, 0])
    assert_close(first(x, "logsumexp"), np.log1p(np.exp(-25) + np.exp(-30)))


@each_kind
@pytest.mark.parametrize("reduction", ["mean", "var"])
def test_a_group_without_weight_gives_its_weights_no_gradient(first, reduction):
    x = np.float32([1, NAN, 2, 3, 4])
    assert not jax.grad(lambda w: first(x, reduction, weights=w))(np.zeros(5, np.float32)).any()


@each_kind
def test_nan_in_a_mode_and_at_the_ends(first):
    x = np.float32([2, NAN, 2, 0, 0])
    assert_close([first(x, reduction) for reduction in ("mode", "first", "last")], [NAN, 2, 2])
    assert first(np.int32([2**31 - 1, 2**31 - 2, 5, 0, 0]), "mode") == 5
    assert jax.grad(first)(np.float32([9, 4, 4, 9, 9]), "mode").tolist() == [0, 1, 0, 0, 0]


def test_the_dtype_of_a_weighted_sum():
    small = np.int8([100, 100])
    for weights, dtype in ((small, "int32"), (np.float16(small / 100), "float16")):
        assert jaxops.reduce_sum(small, weights=weights).dtype == dtype
    assert jaxops.reduce_sum(small, weights=small) == 20000


@pytest.mark.parametrize("reduction", ["max", "logsumexp"])
def test_an_empty_group_in_a_float_that_has_no_infinity(reduction):
    x, mask = jnp.ones(5, jnp.float8_e4m3fn), np.zeros(5, bool)
    results = [first(x, reduction, mask=mask) for first in FIRST_THREE.values()]
    assert list(map(float, results)) == [-448] * 4


@each_kind
def test_an_exponent_gets_no_gradient_from_an_empty_group(first):
    x = np.float32([1, NAN, 2, 3, 4])
    mask = np.arange(5) > 0
    assert jax.grad(lambda p: first(x, "lp", p=p, mask=mask, min_count=3))(2.5) == 0
