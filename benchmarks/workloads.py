"""What is raced: each workload in jaxops, and as a JAX user writes it without jaxops."""

import dataclasses
import functools
import math
from collections.abc import Callable
from typing import Any, cast

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

import jaxops
from jaxops._kernels.core.workarounds import DROPS_NAN


@dataclasses.dataclass(frozen=True)
class Workload:
    name: str
    shape: tuple[int, ...]
    op: str
    size: int = 0  # of the window, the output or the padding; or the reduced axis
    stride: int = 1
    padding: int = 0
    ceil_mode: bool = False
    channels_first: bool = False

    @property
    def spatial_axes(self) -> tuple[int, ...]:
        first = 2 if self.channels_first else 1
        return tuple(range(first, first + len(self.shape) - 2))

    def describe(self) -> str:
        if self.op in ("max", "avg", "l2"):
            pads = f", padding {self.padding}" * bool(self.padding) + ", ceil mode" * self.ceil_mode
            return f"{self.op} pool, window {self.size}, stride {self.stride}{pads}"
        if self.op in ("constant", "reflect"):
            return f"{self.op} pad by {self.size}"
        if self.op == "adaptive":
            return f"adaptive average to {self.size}"
        return f"{self.op.removeprefix('reduce_').replace('_', ' ')} over axis {self.size}"

    def batched(self, factor: int) -> "Workload":
        return dataclasses.replace(self, shape=(self.shape[0] * factor, *self.shape[1:]))

    def inputs(self) -> list[Any]:
        rng = np.random.default_rng(0)
        x = rng.standard_normal(self.shape, np.float32)
        if self.op == "product":
            return [1 + 0.05 * x]  # so that it neither vanishes nor overflows
        if self.op == "masked_mean":
            lengths = rng.integers(1, self.shape[1] + 1, (self.shape[0], 1))
            return [x, np.arange(self.shape[1]) < lengths]
        return [x]

    def ours(self, x: Array, mask: Array | None = None) -> Array:
        axes = self.spatial_axes
        match self.op:
            case "max" | "avg" | "l2":
                pools: Any = {"max": jaxops.max_pool, "avg": jaxops.avg_pool, "l2": jaxops.lp_pool}
                geometry = {"strides": self.stride, "padding": self.padding, "axes": axes}
                return pools[self.op](x, self.size, ceil_mode=self.ceil_mode, **geometry)
            case "adaptive":
                return jaxops.adaptive_avg_pool(x, self.size, axes=axes)
            case "masked_mean":
                return jaxops.reduce_mean(x, self.size, mask=mask)
            case "reduce_max":
                return jaxops.reduce_max(x, self.size)
            case "product":
                return jaxops.reduce_prod(x, self.size)
        return jaxops.pad(x, self.size, mode=cast(Any, self.op), axes=axes)

    def stock(self, x: Array, mask: Array | None = None) -> Array:
        match self.op:
            case "max":
                return self._flax_pool(nn.max_pool, x)
            case "avg":
                return self._flax_pool(nn.avg_pool, x, count_include_pad=not self.padding)
            case "l2":
                return jnp.sqrt(self._flax_pool(nn.avg_pool, x * x) * self.size ** (x.ndim - 2))
            case "adaptive":
                for axis in self.spatial_axes:
                    edges = np.arange(self.size + 1) * x.shape[axis] / self.size
                    bins = map(slice, map(math.floor, edges[:-1]), map(math.ceil, edges[1:]))
                    means = [x[(slice(None),) * axis + (part,)].mean(axis) for part in bins]
                    x = jnp.stack(means, axis)
                return x
            case "masked_mean":
                assert mask is not None
                weights = mask[..., None].astype(x.dtype)
                return (x * weights).sum(self.size) / weights.sum(self.size)
            case "reduce_max":
                return x.max(self.size)
            case "product":
                return x.prod(self.size)
        widths = [(self.size * (axis in self.spatial_axes),) * 2 for axis in range(x.ndim)]
        return jnp.pad(x, widths, self.op)

    def stock_forms(self) -> list[Callable[..., Array]]:
        """Every natural way to write it, with a check for NaN where the CPU would drop that."""
        tiles = self.op in ("max", "avg") and (self.stride, self.padding) == (self.size, 0)
        forms = [self.stock, self._reshape_and_reduce] if tiles else [self.stock]
        drops_nan = DROPS_NAN and jax.default_backend() == "cpu"
        if drops_nan and (self.op == "reduce_max" or (self.op == "max" and tiles)):
            return [functools.partial(self._keeping_nan, form) for form in forms]
        return forms

    def _tiled(self, x: Array) -> tuple[Array, tuple[int, ...]]:
        """`x` with an axis for the elements of each window, and those axes."""
        if self.op == "reduce_max":
            return x, (self.size,)
        for axis in reversed(self.spatial_axes):
            x = x.reshape(*x.shape[:axis], -1, self.size, *x.shape[axis + 1 :])
        return x, tuple(axis + number for number, axis in enumerate(self.spatial_axes, 1))

    def _reshape_and_reduce(self, x: Array) -> Array:
        return (jnp.max if self.op == "max" else jnp.mean)(*self._tiled(x))

    def _keeping_nan(self, form: Callable[[Array], Array], x: Array) -> Array:
        return jnp.where(jnp.any(*self._tiled(jnp.isnan(x))), jnp.nan, form(x))

    def _flax_pool(self, pool: Any, x: Array, **options: Any) -> Array:
        lengths = [x.shape[axis] for axis in self.spatial_axes]
        overhangs = [-(n + 2 * self.padding - self.size) % self.stride for n in lengths]
        padding = [(self.padding, self.padding + extra * self.ceil_mode) for extra in overhangs]
        geometry = (self.size,) * len(lengths), (self.stride,) * len(lengths), padding
        if self.channels_first:  # as one more batch axis, which needs no transpose
            y = pool(x.reshape(-1, *lengths, 1), *geometry, **options)
            return y.reshape(*x.shape[:2], *y.shape[1:-1])
        return pool(x, *geometry, **options)


WORKLOADS: tuple[Workload, ...] = (
    Workload("resnet_stem", (8, 112, 112, 64), "max", 3, 2, 1),
    Workload("resnet_stem_nchw", (8, 64, 112, 112), "max", 3, 2, 1, channels_first=True),
    Workload("vgg", (8, 56, 56, 256), "max", 2, 2),
    Workload("googlenet", (8, 56, 56, 192), "max", 3, 2, ceil_mode=True),
    Workload("sppf", (16, 20, 20, 256), "max", 5, 1, 2),
    Workload("spp", (16, 20, 20, 256), "max", 13, 1, 6),
    Workload("video", (4, 16, 56, 56, 32), "max", 2, 2),
    Workload("peaks", (8, 50000, 1), "max", 501, 1, 250),
    Workload("inception", (16, 35, 35, 256), "avg", 3, 1, 1),
    Workload("densenet", (16, 56, 56, 128), "avg", 2, 2),
    Workload("temporal", (64, 1024, 64), "avg", 2, 2),
    Workload("trend", (32, 336, 321), "avg", 25, 1, 12),
    Workload("pnorm", (8, 57, 57, 128), "l2", 3, 2),
    Workload("pyramid", (4, 65, 65, 256), "adaptive", 6),
    Workload("sentence", (64, 256, 384), "masked_mean", 1),
    Workload("max_over_time", (64, 256, 256), "reduce_max", 1),
    Workload("product", (64, 256, 256), "product", 2),
    Workload("zero_pad", (16, 56, 56, 64), "constant", 3),
    Workload("reflect_pad", (16, 56, 56, 64), "reflect", 3),
)

# A check that the choice of method holds beyond the shapes above.
OTHER_SHAPES: tuple[Workload, ...] = (
    Workload("rgb_max", (16, 224, 224, 3), "max", 3, 2, 1),
    Workload("rgb_avg", (16, 224, 224, 3), "avg", 2, 2),
    Workload("odd_max", (8, 55, 55, 96), "max", 3, 2),
    Workload("odd_max_nchw", (8, 96, 55, 55), "max", 3, 2, channels_first=True),
    Workload("dense_max", (8, 28, 28, 256), "max", 3, 1, 1),
    Workload("dense_max_nchw", (8, 256, 28, 28), "max", 3, 1, 1, channels_first=True),
    Workload("sppf_nchw", (16, 256, 20, 20), "max", 5, 1, 2, channels_first=True),
    Workload("volume_max", (2, 32, 32, 32, 32), "max", 3, 2, 1),
    Workload("volume_avg", (2, 32, 32, 32, 32), "avg", 3, 1, 1),
    Workload("inception_nchw", (16, 256, 35, 35), "avg", 3, 1, 1, channels_first=True),
    Workload("densenet_nchw", (16, 128, 56, 56), "avg", 2, 2, channels_first=True),
    Workload("head_avg", (64, 7, 7, 1024), "avg", 7, 7),
    Workload("long_max", (8, 4096, 32), "max", 101, 1, 50),
    Workload("long_avg", (8, 50000, 1), "avg", 501, 1, 250),
    Workload("frames", (16, 160000, 1), "avg", 400, 160),
    Workload("pyramid_nchw", (4, 256, 65, 65), "adaptive", 6, channels_first=True),
    Workload("pyramid_coarse", (4, 65, 65, 256), "adaptive", 2),
    Workload("max_last_axis", (64, 256, 250), "reduce_max", 2),
    Workload("product_middle", (64, 251, 256), "product", 1),
    Workload("reflect_nchw", (16, 64, 56, 56), "reflect", 3, channels_first=True),
)
