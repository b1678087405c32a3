"""A trial: all that is needed to repeat one call, as a value that prints as its own source."""

import dataclasses
from typing import NamedTuple

import generate
import jax.numpy as jnp
import numpy as np

REAL_SIZE = 500_000


class Random(NamedTuple):
    """An array among the options, which the trial's seed fills."""

    kind: str
    shape: tuple
    level: float = 1  # the density of a mask, the scale of weights, or the number of ids

    def filled(self, rng):
        if self.kind == "mask":
            return rng.random(self.shape) < self.level
        if self.kind == "weights":  # whose sums are exact, if the level is a power of two
            return rng.choice(np.float32([0, 0, 0.25, 1, 3]), self.shape) * np.float32(self.level)
        if self.kind in ("bool", "uint8", "int32", "float16", "bfloat16"):  # weights of that dtype
            return rng.choice([0, 1, 1, 3], self.shape).astype(jnp.dtype(self.kind))
        if self.kind == "series":
            return generate.second_series(rng, self.shape)
        if self.kind == "decay":
            return rng.choice(np.float32([0, 0.75, 0.875, 1]), self.shape, p=[0.04, *[0.32] * 3])
        ids = rng.integers(0, max(self.level, 1), self.shape)
        if self.kind == "ids with a hub":
            ids = np.where(rng.random(self.shape) < 0.9, self.level // 2, ids)
        ids = np.sort(ids) if self.kind == "sorted ids" else ids
        strays = rng.choice([-1, self.level, -(2**31), 2**31 - 1], self.shape)
        return np.int32(np.where(rng.random(self.shape) < 0.15, strays, ids))


@dataclasses.dataclass(frozen=True)
class Trial:
    name: str  # in the catalogue
    shape: tuple
    options: dict
    seed: int = 0
    dtype: str = "float32"
    # Or "distinct", "infinite", "special" with NaN too, "signs", "spike" with a huge first element,
    # "stretch" of which half is flat, or "flat".
    values: str = "ties"
    scale: float = 1
    offset: float = 0
    spoilt: bool = False  # what takes no part holds NaN and inf
    as_function: bool = False  # the reduction is called from a function of the user's
    derivative: str | None = None  # "reverse", "forward", "weights", "tap_weights" or "decay"
    method: str | None = None
    thresholds: dict | None = None
    optimised: bool = False  # by LLVM, which takes a third of the time, and may round twice
    traced: tuple = ()  # the options that are arguments of the program, and not constants
    x64: str | None = None  # "everywhere", "around the op" or "everywhere else"
    mapped: tuple = ()  # the arrays that a `vmap` maps
    sharding: str | None = None  # "auto", "constraint", "explicit", "manual" or "partly manual"
    split: tuple = ()  # (axis, devices) for each sharded axis
    program: str | None = None  # "portable", "export" or "onnx"
    symbolic: tuple = ()  # the axes whose lengths the program leaves open
    constant: bool = False  # the program has no arguments, so XLA knows every array
    exported_whole: bool = False  # it is exported for one device, and only called on shards

    @property
    def has_real_size(self):
        return np.prod(self.shape) >= REAL_SIZE

    def __repr__(self):
        fields = [f for f in dataclasses.fields(self) if getattr(self, f.name) != f.default]
        return f"Trial({', '.join(f'{f.name}={getattr(self, f.name)!r}' for f in fields)})"

    def arrays(self, example):
        """The input and the random options, for one example of a `vmap`."""

        def rng(key):
            return generate.generator(self.seed, key, example * (key in self.mapped))

        found = {k: v.filled(rng(k)) for k, v in self.options.items() if isinstance(v, Random)}
        if "other" in found:
            found["other"] = found["other"].astype(jnp.dtype(self.dtype))
        return {"x": self._input(rng("x")), **found}

    def _input(self, rng):
        is_float = jnp.issubdtype(self.dtype, jnp.floating)
        if self.values == "signs":  # for a product, which must neither wrap nor vanish
            x = rng.choice([-1.25, -1, -0.75, 1, 1, 1.25] if is_float else [-1, 1, 1], self.shape)
            x = np.where(rng.random(self.shape) < 0.03, 0, x)
            return (abs(x) if self.dtype[0] == "u" else x).astype(jnp.dtype(self.dtype))
        if not is_float:
            return generate.data(rng, self.shape, self.dtype)
        x = generate.data(
            rng, self.shape, "float64", hostile=self.values in ("infinite", "special")
        )
        x = np.where(np.isnan(x), 1, x) if self.values == "infinite" else x
        if self.values in ("distinct", "spike", "stretch", "flat"):
            x = rng.uniform(-2, 2, self.shape)
            is_early = [np.arange(n) < (n + 1) // 2 for n in self.shape]
            x[np.ix_(*is_early)] = 1.1 if self.values == "stretch" else x[np.ix_(*is_early)]
            x = np.full(self.shape, 1.1) if self.values == "flat" else x
            x.flat[:1] *= 2**13 if self.values == "spike" else 1
        return (x * self.scale + self.offset).astype(jnp.dtype(self.dtype))
