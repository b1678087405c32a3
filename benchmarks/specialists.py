"""Segments, median filters, boxes and patches, each against the library known for it."""

import functools
from collections.abc import Iterator, Sequence
from operator import itemgetter
from statistics import geometric_mean
from typing import Any

import jax
import numpy as np
import torch
from rich.table import Table
from scipy import ndimage
from torch.nn import functional

import jaxops
from benchmarks.ops import Row, fastest_forms
from benchmarks.peers import onnx_session, torch_entry
from benchmarks.steps import host_entry, jax_entry
from benchmarks.timing import table

rng = np.random.default_rng(0)


def _normal(*shape: int) -> np.ndarray:
    return rng.standard_normal(shape, np.float32)


def segments() -> Iterator[Row]:
    count, x = 10_000, _normal(100_000, 64)
    ids = rng.permutation(len(x)).astype(np.int32) % count
    index = torch.tensor(ids, dtype=torch.int64)

    def scatter(reduce: str, x: torch.Tensor) -> torch.Tensor:
        where = index[:, None].expand_as(x)
        return x.new_zeros(count, 64).scatter_reduce(0, where, x, reduce, include_self=False)

    for name, reduce in (("segment_max", "amax"), ("segment_sum", "sum")):
        theirs: list[Any] = [functools.partial(scatter, reduce)]
        if reduce == "sum":
            theirs.append(lambda x: x.new_zeros(count, 64).index_add(0, index, x))
        for mode, g in (("forward", None), ("training", _normal(count, 64))):
            forms = {
                who: [
                    jax_entry(
                        functools.partial(getattr(module, name), num_segments=count), [x, ids], g
                    )
                ]
                for who, module in (("jaxops", jaxops), ("jax.ops", jax.ops))
            }
            forms["PyTorch"] = [torch_entry(form, x, g) for form in theirs]
            yield fastest_forms(f"{name}, 100000 x 64 into 10000, {mode}", forms)


def medians() -> Iterator[Row]:
    def unfolded(size: int, x: torch.Tensor) -> torch.Tensor:
        return x.unfold(1, size, 1).unfold(2, size, 1).flatten(-2).median(-1).values

    for size, batch in ((3, 4), (5, 4), (7, 1), (9, 1), (15, 1)):
        x, inner = _normal(batch, 256, 256, 3), slice(size // 2, -(size // 2))
        theirs = functools.partial(ndimage.median_filter, x, (1, size, size, 1))
        forms = {
            "jaxops": [
                jax_entry(functools.partial(jaxops.median_pool, window=size, strides=1), [x])
            ],
            "SciPy": [host_entry(theirs, itemgetter(np.s_[:, inner, inner]))],
            "PyTorch": [torch_entry(functools.partial(unfolded, size), x)],
        }
        yield fastest_forms(f"median {size}x{size} of {x.shape}", forms)


def regions() -> Iterator[Row]:
    x = _normal(2, 50, 68, 256)
    corners = np.sort(rng.uniform(0, [68, 50], (256, 2, 2)), 1).reshape(256, 4).astype(np.float32)
    images = rng.integers(0, 2, 256)
    rows = np.column_stack([images, corners]).astype(np.float32)
    feed = {"x": np.ascontiguousarray(np.moveaxis(x, -1, 1)), "boxes": corners, "images": images}
    for label, ratio in (("ratio 2", 2), ("adaptive", 0)):
        ours = functools.partial(
            jaxops.roi_align, output_size=7, sampling_ratio=ratio, aligned=True
        )
        session = onnx_session(
            "RoiAlign", feed, output_height=7, output_width=7, sampling_ratio=ratio
        )
        forward = host_entry(
            functools.partial(session.run, None, feed), lambda ys: np.moveaxis(ys[0], 1, -1)
        )
        forms = {"jaxops": [jax_entry(ours, [x, rows])], "ONNX Runtime": [forward]}
        yield fastest_forms(f"roi_align 7x7, 256 boxes on {x.shape}, {label}", forms)


def patches() -> Iterator[Row]:
    for shape, size, stride in (((8, 56, 56, 64), 3, 1), ((16, 224, 224, 3), 16, 8)):
        yield from _patches(_normal(*shape), size, stride)


def _patches(x: np.ndarray, size: int, stride: int) -> Iterator[Row]:
    cut = functools.partial(jaxops.sliding_windows, window=size, strides=stride)
    fold = functools.partial(jaxops.overlap_add, shape=x.shape, strides=stride)
    windows, geometry = np.asarray(cut(x)), f"{size}x{size} at stride {stride} of {x.shape}"
    columns = np.moveaxis(windows.reshape(len(x), -1, x.shape[3] * size**2), 1, 2)
    unfolding = torch_entry(
        lambda x: functional.unfold(x, size, stride=stride), np.moveaxis(x, -1, 1)
    )
    folding = torch_entry(lambda c: functional.fold(c, x.shape[1:3], size, stride=stride), columns)
    forms = {
        "jaxops": [jax_entry(cut, [x])],
        "PyTorch": [host_entry(unfolding.run, lambda ys: ys[0].mT.reshape(windows.shape))],
    }
    yield fastest_forms(f"sliding_windows {geometry}", forms)
    forms = {
        "jaxops": [jax_entry(fold, [windows])],
        "PyTorch": [host_entry(folding.run, lambda ys: ys[0].movedim(1, -1))],
    }
    yield fastest_forms(f"overlap_add {geometry}", forms)


def others() -> Iterator[Row]:
    for group in (segments, medians, regions, patches):
        yield from group()


def report(title: str, rows: Sequence[Row]) -> Table:
    result = table(title, "jaxops ms", "best peer", "its ms", "speed-up")
    mean = geometric_mean(row.speedup(*row.peers) for row in rows)
    result.add_row("**geometric mean**", "", "", "", f"**{mean:.2f}x**")
    for row in rows:
        best = min(row.peers, key=row.milliseconds.__getitem__)
        ours, theirs = (f"{row.milliseconds[who]:.1f}" for who in ("jaxops", best))
        result.add_row(row.name, ours, best, theirs, f"{row.speedup(best):.2f}x")
    return result
