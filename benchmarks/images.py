"""Filters on a megapixel image beside SciPy's, and resizes beside PyTorch's and JAX's own."""

import functools
import itertools
import time
from collections.abc import Callable, Iterator
from typing import Any

import jax
import numpy as np
from scipy import ndimage
from torch.nn import functional

import jaxops
from benchmarks.ops import Row, fastest_forms
from benchmarks.peers import torch_entry
from benchmarks.steps import host_entry, jax_entry, training_step
from benchmarks.twins import bell, disk

SECONDS = 1.5
GEOMETRY: Any = {"strides": 1, "padding": "same", "padding_mode": "symmetric", "axes": (0, 1)}
rng = np.random.default_rng(0)


def _filter(name: str, ours: Callable[..., Any], theirs: Callable[..., Any]) -> Row:
    image, seconds = rng.standard_normal((1024, 1024), np.float32), []
    for function, arguments in ((ours, [image]), (training_step(ours), [image, image])):
        start = time.perf_counter()
        jax.jit(function).lower(*arguments).compile()
        seconds.append(f"{time.perf_counter() - start:.1f}")
    forms = {"jaxops": [jax_entry(ours, [image])], "SciPy": [host_entry(lambda: theirs(image))]}
    return fastest_forms(f"{name}, compiled in {' / '.join(seconds)} s", forms, seconds=SECONDS)


def filters() -> Iterator[Row]:
    for name, radii in (("max", (2, 4, 7, 15)), ("median", (2, 3))):
        for footprint in map(disk, radii):
            size, theirs = (
                len(footprint),
                getattr(ndimage, f"{name.replace('max', 'maximum')}_filter"),
            )
            ours = functools.partial(
                jaxops.pool, reduction=name, window=size, footprint=footprint, **GEOMETRY
            )
            label = f"{name} over a disk of radius {size // 2}"
            yield _filter(label, ours, functools.partial(theirs, footprint=footprint))
    for size in (9, 25, 49):
        ours = functools.partial(jaxops.avg_pool, window=size, tap_weights=bell(size), **GEOMETRY)
        theirs = functools.partial(ndimage.gaussian_filter, sigma=(size - 1) / 8)
        yield _filter(f"Gaussian of {size} taps", ours, theirs)


def _resize(shape: tuple[int, ...], size: int, mode: Any, *, is_first: bool, training: bool) -> Row:
    """`shape` has channels last, and the contenders get them first if `is_first`."""
    x, antialias = rng.standard_normal(shape, np.float32), size < shape[1]
    g = rng.standard_normal((shape[0], size, size, shape[3]), np.float32) if training else None
    to_torch, axes = ((0, 1, 2, 3), (2, 3)) if is_first else ((0, 3, 1, 2), (1, 2))
    if is_first:
        x, g = jax.tree.map(lambda a: np.ascontiguousarray(np.moveaxis(a, 3, 1)), (x, g))
    target = [size if axis in axes else n for axis, n in enumerate(x.shape)]

    def theirs(x: Any) -> Any:
        y = functional.interpolate(x.permute(to_torch), size, mode=mode, antialias=antialias)
        return y.permute(*np.argsort(to_torch))

    ours = functools.partial(jaxops.resize, size=size, method=mode, antialias=antialias, axes=axes)
    # JAX's cubic is another filter, so only its time counts.
    stock = jax_entry(lambda x: jax.image.resize(x, target, mode.removeprefix("bi")), [x], g)
    forms = {
        "jaxops": [jax_entry(ours, [x], g)],
        "PyTorch": [torch_entry(theirs, x, g)],
        "jax.image": [stock._replace(to_numpy=lambda _: [])],
    }
    label = f"{mode} {x.shape} to {size} on axes {axes}, {'training' if training else 'forward'}"
    return fastest_forms(label, forms, seconds=SECONDS)


def resizes() -> Iterator[Row]:
    calls = [
        ((8, 64, 64, 64), 128, "bilinear"),
        ((8, 64, 64, 21), 200, "bicubic"),
        ((8, 64, 64, 64), 128, "nearest"),
        ((4, 512, 512, 3), 224, "bilinear"),
    ]
    for call, is_first, training in itertools.product(calls, (False, True), (False, True)):
        yield _resize(*call, is_first=is_first, training=training)
