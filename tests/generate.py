"""Seeded random inputs."""

import os
import zlib

import jax.numpy as jnp
import numpy as np
import reference

FLOATS = ["float16", "bfloat16", "float32", "float64"]
DTYPES = [*FLOATS, "int8", "uint8", "int32", "uint32", "int64", "bool"]


def seeds(count):
    """`JAXOPS_TEST_SCALE=10` runs ten times as many random cases."""
    return range(count * int(os.environ.get("JAXOPS_TEST_SCALE", 1)))


def generator(*key):
    return np.random.default_rng(zlib.crc32(repr(key).encode()))


def pick(rng, options):
    return options[rng.integers(len(options))]


def some_axes(rng, rank, count):
    """Distinct axes in any order, some counted from the end."""
    return tuple(int(a - rank * rng.integers(2)) for a in rng.permutation(rank)[:count])


def shape_around(rng, lengths, large):
    """A shape with `lengths` on random axes, of under 4096 elements or, if `large`, over."""
    rank = len(lengths) + int(rng.integers(large, 3))
    axes = some_axes(rng, rank, len(lengths))
    shape = [pick(rng, [1, 2, 3, 9]) for _ in range(rank)]
    for axis, length in zip(axes, lengths, strict=True):
        shape[axis] = int(length)
    if large:
        spare = pick(rng, sorted(set(range(rank)) - {axis % rank for axis in axes}))
        shape[spare] *= 4096 // max(int(np.prod(shape)), 1) + 1
    return tuple(shape), axes


def geometry(rng, large=False):
    """A shape, and options with one entry per axis that give it an output."""
    while True:
        count = pick(rng, [1, 1, 2, 2, 3])
        sizes = [[1, 2, 3, 5, 7, 8, 11, 13, 25, 53], [1, 2, 3, 3, 4, 9, 11], [1, 2, 3]][count - 1]
        shape, axes = shape_around(rng, rng.integers(1, [70, 16, 8][count - 1], count), large)
        explicit = [tuple(pick(rng, [0, 0, 1, 2, 6]) for _ in "lh") for _ in axes]
        options = {
            "window": [pick(rng, sizes) for _ in axes],
            "strides": [pick(rng, [1, 1, 2, 2, 3, 4, 10]) for _ in axes],
            "padding": pick(rng, ["valid", "same", "same_lower", "causal", *[explicit] * 4]),
            "dilation": [pick(rng, [1, 1, 1, 2, 3]) for _ in axes],
            "ceil_mode": bool(rng.integers(2)),
            "axes": axes,
        }
        if all(reference.windows(shape, **options).values()):
            return shape, options


def data(rng, shape, dtype="float32", *, hostile=False):
    """Few distinct values, so that ties and zeros abound. `hostile` adds NaN and inf."""
    if not jnp.issubdtype(dtype, jnp.floating):
        least = 0 if dtype in ("bool", "uint8", "uint32") else -128
        most = {"bool": 1, "uint8": 255, "uint32": 3 * 10**9}.get(dtype, 127)
        return rng.choice([least, least, 0, 1, most], shape).astype(dtype)
    x = rng.choice([-1.5, -1, -0.75, 0, 0.5, 1, 1.25], shape)
    if hostile:
        x = np.where(rng.random(shape) < pick(rng, [0.05, 0.9]), pick(rng, [-np.inf, np.inf]), x)
        x = np.where(rng.random(shape) < 0.03, np.nan, x)
    return x.astype(jnp.dtype(dtype))


def mask_for(rng, shape):
    """Half the time, a mask that broadcasts over some axes."""
    if rng.integers(2):
        return None
    return rng.random([pick(rng, [n, n, 1]) for n in shape]) < pick(rng, [0.2, 0.7])


def weights_for(rng, shape):
    """Half the time, weights that broadcast over some axes. Their sums are exact."""
    if rng.integers(2):
        return None
    return rng.choice(np.float32([0, 0, 0.25, 1, 3]), [pick(rng, [n, n, 1]) for n in shape])


def normal(*shape, seed=0):
    return np.random.default_rng(seed).standard_normal(shape, np.float32)


def second_series(rng, shape):
    """Whole numbers, which every dtype but bool holds."""
    return rng.choice(np.float32([0, 1, 1, 2, 3, 7, 12]), shape)
