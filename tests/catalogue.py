"""Every public op, and every reduction over every kind of group, which is a *cell*.

An entry puts it through the random calls and the sweeps. `test_api.py` fails if one is missing.
"""

import functools
import inspect
import itertools
import math
import os
from typing import NamedTuple

import formulas as f
import generate
import jax
import jax.numpy as jnp
import kinds as k
import numpy as np
from compare import assert_step, training_step
from reference import Result

import jaxops
from jaxops._kernels.methods.choice import METHODS

SHAPE = (4, 12, 6, 8)


class Entry(NamedTuple):
    kind: type
    formula: object
    options: dict  # of the call that the sweeps make. A function gets the input's shape.
    layer: str | None
    layout: tuple = (0, 1, 2, 3)  # how the sweeps transpose their input


def _indices(shape):
    indices = np.random.default_rng(0).integers(-1, 84, (*shape[1:3], 1), np.int32)
    return jnp.broadcast_to(indices, shape)


def _unpooled(shape):
    return max(8, (shape[1] + 1) // 2), max(10, (shape[2] + 1) // 2)


def _boxes(shape):
    corners = np.float32([[0.3, 1.2, 4.4, 9.9], [-2.1, 7.3, 3.3, 14.6]])
    return jnp.broadcast_to(corners, (shape[0], 2, 4))


def _ids(shape):
    """A JAX array, because a host array may not hold the 9."""
    return jnp.asarray(np.resize(np.int32([2, 0, 0, -1, 2, 5, 0, 9, 2, 1, 5, 5]), (1, shape[1])))


def _second_series(shape):
    """It has no two equal neighbours, and broadcasts over all but the two middle axes."""
    steps = [jnp.arange(n, dtype="int32") for n in shape[1:3]]
    return ((steps[0][:, None] ** 2 + 5 * steps[1][None]) % 13).astype("float32")[None, ..., None]


def _resets(shape):
    return np.resize([False] * 7 + [True], (1, *shape[1:3], 1))


SMALL = {"window": (3, 2), "strides": (2, 1), "padding": "same"}
LONG = {"window": (11, 2), "strides": (1, 2), "padding": "same"}
IDS = {"segment_ids": _ids, "num_segments": 6}
BINS = {"output_size": (8, 4)}

OPS = {
    "max_pool": Entry(k.Windows, f.maximum, SMALL, "MaxPool"),
    "min_pool": Entry(k.Windows, f.minimum, LONG, "MinPool"),
    "avg_pool": Entry(k.Windows, f.mean, LONG, "AvgPool"),
    "sum_pool": Entry(k.Windows, f.total, SMALL, "SumPool"),
    "prod_pool": Entry(k.Windows, f.product, SMALL, "ProdPool"),
    "lp_pool": Entry(k.Windows, f.norm, SMALL, "LpPool"),
    "var_pool": Entry(k.Windows, f.variance, LONG, "VarPool"),
    "std_pool": Entry(k.Windows, f.deviation, SMALL, "StdPool"),
    "median_pool": Entry(k.Windows, f.median, SMALL, "MedianPool"),
    "sliding_windows": Entry(k.Patches, None, SMALL, None),
    "overlap_add": Entry(
        k.Overlaps,
        None,
        {
            "shape": lambda shape: (shape[0], 2 * shape[1], shape[3]),
            "strides": 2,
            "padding": "same",
        },
        None,
        layout=(0, 1, 3, 2),
    ),
    "adaptive_avg_pool": Entry(k.Bins, f.mean, BINS, "AdaptiveAvgPool"),
    "adaptive_max_pool": Entry(k.Bins, f.maximum, BINS, "AdaptiveMaxPool"),
    "max_unpool": Entry(
        k.Unpooling, None, {"indices": _indices, "output_size": _unpooled}, "MaxUnpool"
    ),
    "global_avg_pool": Entry(k.GlobalPools, f.mean, {"axes": (1, 2)}, "GlobalAvgPool"),
    "global_max_pool": Entry(k.GlobalPools, f.maximum, {"keepdims": True}, "GlobalMaxPool"),
    "gem_pool": Entry(k.GlobalPools, f.power_mean, {"axes": (1, 2)}, "GeMPool"),
    "reduce_max": Entry(k.Reductions, f.maximum, {"axis": 1}, "ReduceMax"),
    "reduce_min": Entry(k.Reductions, f.minimum, {"axis": (1, 2)}, "ReduceMin"),
    "reduce_prod": Entry(k.Reductions, f.product, {"axis": 1}, "ReduceProd"),
    "reduce_sum": Entry(k.Reductions, f.total, {"axis": (1, 2)}, "ReduceSum"),
    "reduce_mean": Entry(k.Reductions, f.mean, {"axis": 1}, "ReduceMean"),
    "reduce_var": Entry(k.Reductions, f.variance, {"axis": (1, 2)}, "ReduceVar"),
    "reduce_std": Entry(k.Reductions, f.deviation, {"axis": 1}, "ReduceStd"),
    "segment_sum": Entry(k.Segments, f.total, IDS, "SegmentPool"),
    "segment_mean": Entry(k.Segments, f.mean, IDS, "SegmentPool"),
    "segment_prod": Entry(k.Segments, f.product, IDS, "SegmentPool"),
    "segment_max": Entry(k.Segments, f.maximum, IDS | {"empty": 0}, "SegmentPool"),
    "segment_min": Entry(k.Segments, f.minimum, IDS | {"empty": 0}, "SegmentPool"),
    "segment_var": Entry(k.Segments, f.variance, IDS, "SegmentPool"),
    "segment_std": Entry(k.Segments, f.deviation, IDS, "SegmentPool"),
    "segment_softmax": Entry(k.Segments, None, IDS, None),
    "roi_align": Entry(k.Regions, None, {"boxes": _boxes, "output_size": 2}, "RoIAlign"),
    "resize": Entry(k.Resizes, None, {"size": (8, 10), "method": "cubic"}, "Resize"),
    "pad": Entry(k.Pads, None, {"padding": [(3, 1), (-1, 2)], "mode": "reflect"}, "Pad"),
    "pad_to_multiple": Entry(k.Multiples, None, {"multiple": 8, "value": 2}, "PadToMultiple"),
    "pad_to_size": Entry(
        k.Sizes, None, {"size": (16, 4), "side": "both", "mode": "edge"}, "PadToSize"
    ),
}
RELEASED = sorted(OPS)

# The cells that have no name of their own, as in "pool:logsumexp".
GEOMETRIES = {
    k.Windows: SMALL,
    k.Bins: BINS,
    k.GlobalPools: {"axes": (1, 2)},
    k.Reductions: {"axis": 1},
    k.Segments: IDS | {"empty": 0},
    k.Prefixes: {"axis": 1, "resets": _resets},
    k.Rolling: {"window": 3, "axis": 1, "min_count": 2, "empty": 0},
    k.Exponential: {"axis": 1, "halflife": 4, "empty": 0},
}
# `rolling` is `pool` with other defaults, so a few reductions stand for them all.
TAKEN = {
    k.Prefixes: [formula for formula in f.BY_NAME.values() if formula not in f.SORTING],
    k.Rolling: [f.mean, f.maximum, f.deviation, f.correlation, f.median],
    k.Exponential: f.WEIGHING,
}
REDUCTION = {formula: reduction for reduction, formula in f.BY_NAME.items()}
CELLS = {(e.kind, REDUCTION[e.formula]): name for name, e in OPS.items() if e.formula}
for (_kind, _geometry), (_reduction, _formula) in itertools.product(
    GEOMETRIES.items(), f.BY_NAME.items()
):
    if (_kind, _reduction) not in CELLS and _formula in TAKEN.get(_kind, [_formula]):
        _name = CELLS[_kind, _reduction] = f"{_kind.general}:{_reduction}"
        _own = {"decay": 0.875} if _kind is k.Prefixes and _formula in f.WEIGHING else {}
        _own |= {"empty": 0} if _formula is f.correlation else {}
        OPS[_name] = Entry(_kind, _formula, _geometry | _own, _kind.layer)
NAMES = sorted(OPS)

# What is slow runs on these. Each reduction is there over windows, which have code of their own,
# and over one other kind of group. Those kinds take turns, in an order that tries most reductions
# where they are hardest.
_TURNS = "sum max var logsumexp mean min prod median gem std lp quantile".split()  # noqa: SIM905
_TURNS += sorted(set(f.BY_NAME) - set(_TURNS))
_OTHERS = itertools.cycle([k.Segments, k.Bins, k.Reductions, k.GlobalPools, k.Bins, k.Segments])
_WITHOUT_FORMULA = [name for name in NAMES if not OPS[name].formula]
COVER = sorted(
    _WITHOUT_FORMULA
    + [
        CELLS[kind, r]
        for r, other in zip(_TURNS, _OTHERS, strict=False)
        for kind in (k.Windows, other)
    ]
    + ["cumulative:sum", "cumulative:max", "cumulative:prod", "ewm:std", "rolling:mean"]
)
CHECKED = NAMES


def few_cells(turn):
    """Each reduction over one kind of group, which `turn` picks, and the ops that are no cells."""
    each = [[name for (_, own), name in CELLS.items() if own == r] for r in _TURNS]
    picked = [names[(number + turn) % len(names)] for number, names in enumerate(each)]
    return sorted(_WITHOUT_FORMULA + picked)


# `JAXOPS_TEST_CELLS` is a number that picks such a few, for a second version of JAX.
if "JAXOPS_TEST_CELLS" in os.environ:
    CHECKED = COVER = few_cells(int(os.environ["JAXOPS_TEST_CELLS"]))

# What the random calls pass to each op that takes it.
CHOICES = {
    "count_include_pad": [False, True],
    "ddof": [0, 0, 1, 2],
    "empty": [None, None, 1],
    "eps": [0.125],
    "method": ["linear"] * 3 + ["inverted_cdf"] * 3 + ["lower", "higher", "nearest", "midpoint"],
    "min_count": [1, 1, 1, 2, 4],
    "other_first": [False, True],
    "p": [0.7, 1, 2, 2, 2.5, 3, math.inf],
    "q": [0, 0.1, 0.25, 1 / 3, 0.9, math.pi / 4, 1, [0.5], [0.75, 0, 0.3]],
    "value": [1],
}
# The options that decide which elements take part.
GROUPING = ("window", "strides", "padding", "dilation", "ceil_mode", "axes", "axis", "output_size")
GROUPING += ("segment_ids", "num_segments", "mask", "min_count", "footprint", "padding_mode")
GROUPING += ("resets", "reverse", "center", "halflife", "span", "alpha")


def pair(x, other, other_first=False):
    """The series that is differentiated may be either of the two."""
    other = jnp.asarray(other).astype(x.dtype)
    return (other, x) if other_first else (x, other)


def function(name):
    general, _, reduction = name.partition(":")
    if not reduction:
        return getattr(jaxops, name)

    def call(x, other=None, other_first=False, **options):
        x = x if other is None else pair(x, other, other_first)
        return getattr(jaxops, general)(x, reduction, **options)

    return call


def as_function(name):
    """The same cell, by way of a function that also sends its result to the elements and back."""
    kind, formula = OPS[name][:2]

    def call(x, weights=None, count_include_pad=False, **options):
        second = {key: options.pop(key) for key in ("other", "other_first") if key in options}
        own = {
            key: options.pop(key) for key in ("ddof", "eps", "method", "p", "q") if key in options
        }

        def reduction(groups, arrays):
            given = own | {key: arrays[key] for key in arrays.keys() - {"x"}}
            y = groups.reduce(arrays["x"], REDUCTION[formula], **given, empty=options["empty"])
            return groups.reduce(groups.expand(y), "last")

        arrays = {"x": tuple(jnp.broadcast_arrays(*pair(x, **second))) if second else x}
        arrays |= {} if weights is None else {"weights": jnp.broadcast_to(weights, x.shape)}
        if options.get("empty") is None:
            options["empty"] = _blank(
                name,
                jax.eval_shape(lambda x: function(name)(x, **options, **own, **second), x).dtype,
            )
        return getattr(jaxops, kind.general)(arrays, reduction, **options)

    return call


def _blank(name, dtype):
    """The default of `empty`, in a dtype that may have no infinity."""
    empty = OPS[name].formula.empty
    if jnp.issubdtype(dtype, jnp.floating) or math.isfinite(empty):
        return empty
    least, most = (0, 1) if dtype.kind == "b" else (np.iinfo(dtype).min, np.iinfo(dtype).max)
    return least if empty < 0 else most


def parameters(name):
    """The names that an op takes. A cell's own options are those of its formula."""
    general, _, reduction = name.partition(":")
    names = list(inspect.signature(getattr(jaxops, general)).parameters)
    if not reduction:
        return names
    own = list(inspect.signature(f.BY_NAME[reduction]).parameters)[2:]
    own += ["return_indices"] * (reduction in ("max", "min", "first", "last"))
    own += ["other_first"] * ("other" in own)
    unused = ["reduction", "options", "counted_padding"]
    unused += ["decay"] * (f.BY_NAME[reduction] not in f.WEIGHING)
    return [key for key in names + own if key not in unused]


def own_options(name, shape=None):
    """Those that a call of the op cannot do without, beside its groups."""
    if OPS[name].formula in f.PAIRED:
        if len(shape) == len(SHAPE):
            return {"other": _second_series(shape)}
        steps = sum(jax.lax.broadcasted_iota("int32", shape, axis) for axis in range(len(shape)))
        return {"other": (steps % 13 * (steps % 5)).astype("float32")}
    return {"q": 0.3} if OPS[name].formula is f.quantile else {}


def methods(name):
    return getattr(OPS[name].kind, "methods", METHODS)


def taking(argument, among=COVER):
    return [name for name in among if argument in parameters(name)]


def expect(name, x, **options):
    """The reference's answer to a call."""
    if np.ndim(options.get("q")):
        pairs = zip(options["q"], options.get("cotangent", itertools.repeat(1.0)), strict=False)
        each = [expect(name, x, **options | {"q": q, "cotangent": g}) for q, g in pairs]
        values, gradients, terms, gradient_terms, _ = zip(*each, strict=True)
        return Result(np.stack(values), sum(gradients), np.stack(terms), sum(gradient_terms))
    options.pop("other_first", None)
    return OPS[name].kind.expect(OPS[name].formula, np.asarray(x), **options)


def random_call(name, rng, large):
    """An input's shape, and options for it."""
    shape, options = OPS[name].kind.draw(rng, large)
    options |= random_options(name, rng, options)
    if "mask" in parameters(name):
        options["mask"] = generate.mask_for(rng, shape)
    if takes_weights(name, options):
        options["weights"] = generate.weights_for(rng, shape)
        if has_decayed_divisor(name, options) and options["weights"] is not None:
            options["weights"] *= 4
    if "other" in parameters(name):
        options["other"] = generate.second_series(
            rng, [generate.pick(rng, [n] * 5 + [1]) for n in shape]
        )
    return tuple(map(int, shape)), options


def random_options(name, rng, geometry):
    accepted = set(parameters(name)) - ({"value"} if "mode" in geometry else set())
    found = {
        key: generate.pick(rng, CHOICES[key]) for key in CHOICES if key in accepted - {*geometry}
    }
    if "decay" in accepted:
        found["decay"] = generate.pick(
            rng, [None, 0.875, 1, 0, *[-0.75] * (OPS[name].formula is f.total)]
        )
    if has_decayed_divisor(name, found):
        found["ddof"] = 1
    if "footprint" in accepted:
        found |= random_filter(name, rng, geometry)
    if "window" in geometry and "min_count" in found:
        taps = np.sum(found.get("footprint", np.prod(geometry["window"])))
        found["min_count"] = min(found["min_count"], int(taps))
    return found


def has_decayed_divisor(name, options):
    """With a `ddof` above 1 or weights below 1, that divisor may cancel to any small number."""
    decays = options.get("decay") is not None or OPS[name].kind is k.Exponential
    return decays and bool(options.get("ddof"))


def random_filter(name, rng, geometry):
    found, window = {}, geometry["window"]
    if rng.random() < 0.2:
        modes = ["edge"] if geometry["padding"] == "causal" else k.MODES[1:]
        each = [generate.pick(rng, [None, *modes]) for _ in window]
        found["padding_mode"] = generate.pick(rng, [*modes, each, each])
    if rng.random() < 0.2:
        found["footprint"] = rng.random(window) < generate.pick(rng, [0.2, 0.8])
        found["footprint"].flat[rng.integers(math.prod(window))] = True
    if OPS[name].formula in f.WEIGHING and rng.random() < 0.3:
        is_separable = len({*window} - {1}) == 1 and rng.integers(2)
        choices = np.float32([0, 0.25, 1, 3, *[-1] * (OPS[name].formula is f.total)])
        found["tap_weights"] = rng.choice(choices, max(window) if is_separable else window)
    return found


def takes_weights(name, options):
    is_stepwise = "method" not in parameters(name) or options.get("method") == "inverted_cdf"
    return "weights" in parameters(name) and is_stepwise and not options.get("count_include_pad")


def options(name, shape=SHAPE):
    return {
        key: v(shape) if callable(v) else v for key, v in OPS[name].options.items()
    } | own_options(name, shape)


def shape_arguments(infer, options):
    """Those of an op's options that `infer` takes, with shapes in place of arrays."""
    arrays = {"ids_shape": "segment_ids", "boxes_shape": "boxes"}
    options = options | {key: np.shape(options[v]) for key, v in arrays.items() if v in options}
    return {k: v for k, v in options.items() if k in inspect.signature(infer).parameters}


def op(name, **more):
    """The call that the sweeps make, as a function of its input."""

    def call(x):
        return function(name)(x.transpose(OPS[name].layout), **options(name, x.shape) | more)

    return call


def sample(seed=0, shape=SHAPE, dtype="float32"):
    """Distinct values near 1, so that every op is smooth around them."""
    size = int(np.prod(shape))
    values = 0.5 + (np.random.default_rng(seed).permutation(size) + 0.37) / size
    return values.reshape(shape).astype(dtype)


class Case:
    """A training step of that call, with its arguments and the right answer."""

    def __init__(self, name, x=None, **more):
        self.name, self.more, self.x = name, more, sample() if x is None else x
        self.op = op(name, **more)
        self.step = training_step(self.op)
        self.cotangent = sample(1, jax.eval_shape(self.op, self.x).shape)
        self.arguments = self.x, self.cotangent

    @functools.cached_property
    def expected(self):
        layout, given = OPS[self.name].layout, options(self.name, self.x.shape) | self.more
        result = expect(self.name, self.x.transpose(layout), cotangent=self.cotangent, **given)
        gradient, terms = (
            a.transpose(np.argsort(layout)) for a in (result.gradient, result.gradient_terms)
        )
        return result._replace(gradient=gradient, gradient_terms=terms)

    def check(self, results):
        assert_step(results, self.expected)
