"""Values, indices and gradients against PyTorch."""

import generate
import jax
import numpy as np
import pytest
import torch
from compare import assert_close
from generate import seeds
from torch.nn import functional

import jaxops


def random_input(rng, rank):
    """Channels first, with many ties."""
    return np.round(
        rng.standard_normal((2, rng.choice([1, 9]), *rng.integers(7, 14, rank)), np.float32) * 2
    )


def geometry(rng, rank):
    window = rng.integers(1, 5, rank)
    return {
        "window": window.tolist(),
        "strides": rng.integers(1, 4, rank).tolist(),
        "padding": rng.integers(0, window // 2 + 1).tolist(),
        "ceil_mode": bool(rng.integers(2)),
    }


def compare(ours, theirs, x, rng, channels_last, terms=0):
    """`ours(x, axes)` and `theirs(x)` return the values first, then any indices."""
    tensor = torch.tensor(x, requires_grad=True)
    expected = jax.tree.leaves(theirs(tensor))
    cotangent = rng.uniform(1, 2, expected[0].shape).astype(np.float32)
    expected += torch.autograd.grad(expected[0], tensor, torch.tensor(cotangent))

    def in_layout(x):
        if not channels_last:
            return jax.tree.leaves(ours(x, tuple(range(2, x.ndim))))
        return [
            jax.numpy.moveaxis(y, -1, 1)
            for y in jax.tree.leaves(ours(jax.numpy.moveaxis(x, 1, -1), None))
        ]

    def results(x):
        return [*in_layout(x), *jax.vjp(lambda x: in_layout(x)[0], x)[1](cotangent)]

    for actual, wanted in zip(jax.jit(results)(x), expected, strict=True):
        assert_close(actual, wanted.detach().numpy(), terms)


@pytest.fixture(params=[(rank, seed) for rank in (1, 2, 3) for seed in seeds(4)], ids=str)
def case(request):
    rank, seed = request.param
    rng = generate.generator(request.node.name)
    x = random_input(rng, rank)
    return (
        rng,
        rank,
        x,
        lambda ours, theirs, x=x, terms=0: compare(ours, theirs, x, rng, seed % 2, terms),
    )


def test_max_pool(case):
    rng, rank, _, check = case
    g = geometry(rng, rank) | {"dilation": rng.integers(1, 3, rank).tolist()}
    pool = getattr(functional, f"max_pool{rank}d")
    check(
        lambda x, axes: jaxops.max_pool(x, **g, axes=axes, return_indices=True),
        lambda x: pool(
            x, g["window"], g["strides"], g["padding"], g["dilation"], g["ceil_mode"], True
        ),
    )


def test_avg_pool(case):
    rng, rank, _, check = case
    g = geometry(rng, rank) | {"count_include_pad": bool(rng.integers(2))}
    pool = getattr(functional, f"avg_pool{rank}d")
    check(
        lambda x, axes: jaxops.avg_pool(x, **g, axes=axes), lambda x: pool(x, *g.values()), terms=1
    )


def test_lp_pool(case):
    rng, rank, x, check = case
    g, p = geometry(rng, rank), float(rng.choice([1, 2, 3.5]))
    pool = getattr(functional, f"lp_pool{rank}d")
    sizes = [(*g[key],) if rank > 1 else g[key][0] for key in ("window", "strides")]
    check(
        lambda x, axes: jaxops.lp_pool(x, g["window"], strides=g["strides"], p=p, axes=axes),
        lambda x: pool(x.abs(), p, *sizes),  # PyTorch takes no absolute value itself
        x + 0.5,
    )


@pytest.mark.parametrize("op", ["avg", "max"])
def test_adaptive_pool(case, op):
    rng, rank, _, check = case
    sizes, options = (
        rng.integers(1, 16, rank).tolist(),
        {"return_indices": True} if op == "max" else {},
    )
    check(
        lambda x, axes: getattr(jaxops, f"adaptive_{op}_pool")(x, sizes, axes=axes, **options),
        lambda x: getattr(functional, f"adaptive_{op}_pool{rank}d")(x, sizes, **options),
        terms=op == "avg",
    )


def test_unpool(case):
    """The windows do not overlap: where indices repeat, PyTorch's gradient is wrong."""
    rng, rank, x, check = case
    window, size = rng.integers(1, 4, rank).tolist(), x.shape[2:]
    pool, unpool = (getattr(functional, f"max_{name}{rank}d") for name in ("pool", "unpool"))

    def ours(x, axes):
        pooled = jaxops.max_pool(x, window, axes=axes, return_indices=True)
        return jaxops.max_unpool(*pooled, size, axes=axes)

    check(ours, lambda x: unpool(*pool(x, window, return_indices=True), window, output_size=size))


def test_pad(case):
    rng, rank, _, check = case
    modes = {"constant": "constant", "reflect": "reflect", "edge": "replicate", "wrap": "circular"}
    mode, pairs = generate.pick(rng, list(modes)), rng.integers(0, 6, (rank, 2))
    check(
        lambda x, axes: jaxops.pad(x, pairs, mode=mode, axes=axes),
        lambda x: functional.pad(x, pairs[::-1].ravel().tolist(), modes[mode]),
    )


@pytest.mark.parametrize("axis", [0, 1, 2])
def test_reductions(axis):
    rng = generate.generator("torch", axis)
    x = random_input(rng, 1)
    compare(
        lambda x, _: jaxops.reduce_max(x, axis, return_indices=True),
        lambda x: tuple(x.max(axis)),
        x,
        rng,
        False,
    )
    compare(lambda x, _: jaxops.reduce_prod(x, axis), lambda x: x.prod(axis), x, rng, False)


@pytest.mark.parametrize("seed", seeds(6))
def test_unfold_and_fold(seed):
    rng = generate.generator("unfold", seed)
    x, g = random_input(rng, 2), geometry(rng, 2)
    window, dilation = g["window"], rng.integers(1, 3, 2).tolist()
    ours = {"strides": g["strides"], "padding": g["padding"], "dilation": dilation, "axes": (2, 3)}
    theirs = window, dilation, g["padding"], g["strides"]
    shape = jaxops.sliding_windows_shape(x.shape, window, **ours)

    def as_windows(columns):
        return columns.reshape(*shape[:2], *window, *shape[2:4]).permute(0, 1, 4, 5, 2, 3)

    def as_columns(windows):
        return windows.permute(0, 1, 4, 5, 2, 3).reshape(len(x), -1, shape[2] * shape[3])

    compare(
        lambda x, _: jaxops.sliding_windows(x, window, **ours),
        lambda x: as_windows(functional.unfold(x, *theirs)),
        x,
        rng,
        False,
    )
    compare(
        lambda windows, _: jaxops.overlap_add(windows, x.shape, **ours),
        lambda windows: functional.fold(as_columns(windows), x.shape[2:], *theirs),
        rng.uniform(1, 2, shape).astype(np.float32),
        rng,
        False,
    )


@pytest.mark.parametrize("reduce", ["sum", "mean", "prod", "amax", "amin"])
def test_scatter_reduce(reduce):
    rng = generate.generator("scatter", reduce)
    x, ids = rng.uniform(0.5, 2, (40, 3)).astype(np.float32), rng.permutation(40) % 7
    index = torch.tensor(ids)[:, None].expand(40, 3)
    compare(
        lambda x, _: getattr(jaxops, f"segment_{reduce.removeprefix('a')}")(x, ids, 7),
        lambda x: torch.zeros(7, 3).scatter_reduce(0, index, x, reduce, include_self=False),
        x,
        rng,
        False,
    )
