"""From a seed to a trial. Each choice is independent of the others, wherever it can be."""

import dataclasses
import math

import catalogue
import formulas
import generate
import jax
import kinds
import numpy as np
import reference
from calls import CURVED, FINITE_ONLY
from catalogue import OPS
from generate import pick

from hunt.trial import Random, Trial

# Windows have the most paths, so they get more of the seeds.
NAMES = [n for n in catalogue.NAMES for _ in range(4 if OPS[n].kind is kinds.Windows else 1)]
DTYPES = ["float32"] * 12 + generate.DTYPES
COMPARING = (
    formulas.maximum,
    formulas.minimum,
    formulas.norm,
    formulas.power_mean,
    formulas.logsumexp,
)
# With these, small inputs reach the paths of large ones, and the reverse.
THRESHOLDS = {
    "MAX_AXIS_TAPS": [2, 3],
    "MAX_STAGE_TAPS": [1, 4],
    "VECTOR_WIDTH": [2, 4],
    "SLABS": [2, 3],
    "ROWS": [range(4, 1, -1)],
    "LIBRARY_STRIDE": [1, 2],
    "LIBRARY_ROWS": [1],
    "LIBRARY_RUN": [1],
    "MAX_LISTED_POSITIONS": [0],
    "NATIVE_AXIS": [2],
    "NATIVE_READS": [0],
    "NATIVE_SELECTION_TAPS": [1],
    "MAX_FUSED_RESIZE_READS": [0, 64],
    "MAX_UNROLLED_TAPS": [1, 4],
    "MAX_FUSED_TAPS": [1, 4],
    "MAX_SPARSE_TAPS": [4],
    "MAX_CUSTOM_READS": [1],
    "MAX_TPU_READS": [2],
    "MAX_BIN_SLICES": [2],
    "MAX_BIN_TAPS": [1, 2],
    "MAX_COVERS": [1],
    "MAX_FUSED_ROWS": [2],
    "MAX_SAMPLES": [0],
    "BOX_TILE": [1, 2],
    "MAX_BUCKETED_SEGMENTS": [2],
    "BUCKET_LENGTH": [2, 5],
    "RUN_BLOCK": [2],
    "MAX_NETWORK_TAPS": [1, 4],
    "MAX_GPU_NETWORK_TAPS": [1, 4],
    "TAPS_PER_TURN": [2, 3],
    "SORTING_STRIDE": [2],
    "SORTING_OUTPUTS": [0],
    "CHUNK_COPIES": [2, 3],
    "FORM_CHUNK_COPIES": [1, 10],
}


def draw(seed):
    rng = generate.generator("hunt", seed)
    name = pick(rng, NAMES)
    program = pick(rng, [None] * 12 + ["portable", "export", "export", "onnx", "onnx", "onnx"])
    shardings = ["auto", "auto", "constraint", "explicit", "explicit", "manual", "partly manual"]
    sharding = pick(rng, shardings) if program != "onnx" and rng.random() < 0.4 else None
    for attempt in range(1000):
        trial = Trial(name, *_call(name, rng), seed, program=program, sharding=sharding)
        if sharding in (None, "manual"):
            break
        if split := _split(trial, rng, prefers_pooled=attempt < 100):
            trial = dataclasses.replace(trial, split=split)
            break
    trial = dataclasses.replace(trial, **_data(trial, rng))
    return dataclasses.replace(trial, **_contexts(trial, rng))


def _call(name, rng):
    kind = OPS[name].kind
    at_edges = kind in (kinds.Windows, kinds.Patches) and rng.random() < 0.6
    shape, options = _edges(rng) if at_edges else kind.draw(rng, rng.random() < 0.1)
    shape, accepted = tuple(map(int, shape)), catalogue.parameters(name)
    options |= catalogue.random_options(name, rng, options)
    if "segment_ids" in options:
        ids = "sorted ids" if options["indices_are_sorted"] else "ids"
        options["num_segments"] = count = pick(rng, [options["num_segments"]] * 5 + [64, 65])
        options["segment_ids"] = Random(ids, options["segment_ids"].shape, count)
    if "indices" in options:
        options["indices"] = Random("ids", shape, math.prod(options["output_size"]))
    if "mask" in accepted and rng.random() < 0.4:
        options["mask"] = Random("mask", _some_of(shape, rng), pick(rng, [0.02, 0.2, 0.7, 0.95]))
    if "window" in options and "min_count" in options and rng.random() < 0.3:
        # Many windows then keep just enough elements, and many one too few.
        most = min(math.prod(options["window"]), math.prod(shape[a] for a in options["axes"]))
        options["min_count"] = least = pick(rng, [1, 1, int(rng.integers(1, most + 1))])
        options |= {"mask": Random("mask", shape, least / most), "empty": 1}
    if catalogue.takes_weights(name, options) and rng.random() < 0.5:
        level = pick(rng, [1, 1, 1, 2.0**-100, 2.0**100])
        options["weights"] = Random("weights", _some_of(shape, rng), level)
    if "return_indices" in accepted and rng.random() < 0.4:
        options["return_indices"] = True
    return shape, {key: _literal(value) for key, value in options.items() if value is not None}


def _literal(value):
    if isinstance(value, (list, tuple)) and not isinstance(value, Random):
        return type(value)(map(_literal, value))
    return value.tolist() if isinstance(value, (np.ndarray, np.generic)) else value


def _some_of(shape, rng):
    return tuple(pick(rng, [n, n, n, 1]) for n in shape)


def _edges(rng):
    """Windows about as long as a shard, an axis or a threshold, and some of padding alone."""
    while True:
        count = pick(rng, [1, 1, 1, 2])
        lengths = [pick(rng, [1, 4, 8, 12, 16, 24, 40, 64, 100][: 12 - 3 * count]) for _ in "hw"]
        shape, axes = generate.shape_around(rng, lengths[:count], large=False)
        sizes = []
        for n in lengths[:count]:
            near = [n // 4, n // 2, n, n, *rng.integers(1, 3 * n, 2).tolist(), 2, 7, 9]
            near += [27, 32, 49, *rng.integers(33, 130, 4).tolist()] if count == 1 else [11]
            sizes.append(max(1, pick(rng, near) + pick(rng, [-1, 0, 0, 1])))
        amounts = [tuple(pick(rng, [0, 1, k // 2, k - 1, k, k + 3]) for _ in "lh") for k in sizes]
        options = {
            "window": sizes,
            "strides": [pick(rng, [1, 1, 2, 2, 3, 4, k, k, k + 1]) for k in sizes],
            "padding": pick(rng, ["valid", "same", "same", "same_lower", "causal", *[amounts] * 2]),
            "dilation": [pick(rng, [1, 1, 1, 1, 2, 3]) for _ in axes],
            "ceil_mode": bool(rng.integers(2)),
            "axes": axes,
        }
        outputs = math.prod(map(len, reference.windows(shape, **options).values()))
        if 0 < outputs <= 400 and outputs * math.prod(sizes) <= 30_000:
            return shape, options


def _worked_on(trial):
    if "segment_ids" in trial.options:
        return [len(trial.options["segment_ids"].shape) - 1]
    named = trial.options.get("axes") or trial.options.get("axis") or (1, 2)
    rank = len(trial.options.get("shape", trial.shape))
    return [axis % rank for axis in named]


def _split(trial, rng, prefers_pooled):
    """The axes to shard, or nothing if this call does not divide over the devices."""
    axes = list(map(int, rng.permutation(len(trial.shape))))
    if prefers_pooled and rng.random() < 0.85:
        axes.sort(key=lambda axis: axis not in _worked_on(trial))
    counts = [2] if trial.sharding == "partly manual" else pick(rng, [[4], [4], [4], [2], [2, 2]])
    split = tuple(zip(axes, counts, strict=False))
    if trial.sharding == "constraint":  # which may leave the shards uneven
        return split
    if prefers_pooled and not {axis for axis, _ in split} & set(_worked_on(trial)):
        return split if rng.random() < 0.3 and _divides(trial, split) else ()
    return split if _divides(trial, split) else ()


def _divides(trial, split):
    if any(trial.shape[axis] % count for axis, count in split):
        return False
    if trial.sharding == "auto":
        return True
    if OPS[trial.name].kind in (kinds.Reductions, kinds.GlobalPools, kinds.Segments):
        return True
    if OPS[trial.name].kind is kinds.Regions:  # rows of boxes take the place of the batch
        return all(axis not in (0, *_worked_on(trial)) for axis, _ in split)
    x, *_ = arrays = trial.arrays(0).values()
    options = trial.options | dict(zip(list(trial.arrays(0))[1:], list(arrays)[1:], strict=True))
    result = jax.eval_shape(lambda x: catalogue.function(trial.name)(x, **options), x)
    shape = jax.tree.leaves(result)[0].shape[np.ndim(trial.options.get("q", 0)) :]
    return all(shape[axis] % count == 0 for axis, count in split if axis < len(shape))


def _data(trial, rng):
    formula, dtype = OPS[trial.name].formula, pick(rng, DTYPES)
    found = {"dtype": dtype, "values": pick(rng, ["ties", "ties", "distinct", "special"])}
    if dtype in generate.FLOATS and trial.program != "onnx":
        is_smooth = "method" not in trial.options and dtype in ("float32", "float64")
        by_weights = [key for key in ("weights", "tap_weights") if key in trial.options] * is_smooth
        found["derivative"] = pick(rng, [None, *["reverse"] * 4, "forward", *by_weights])
    # The gradients of curved reductions are not defined beside NaN or inf. Under `portable`, NaN in
    # a max is up to whatever runs the program.
    is_curved = formula in CURVED or {"weights", "tap_weights"} & {*trial.options}
    if found["values"] == "special" and (
        trial.name in FINITE_ONLY
        or found.get("derivative") == "forward"
        or (is_curved and found.get("derivative"))
    ):
        found["values"] = "ties"
    if found["values"] == "special" and trial.program in ("portable", "onnx"):
        found["values"] = "infinite" if formula in COMPARING else "special"
    if formula is formulas.product and (found["values"] != "special" or dtype != "float32"):
        found["values"] = "signs"
    elif formula and dtype in ("float32", "float64", "bfloat16") and rng.random() < 0.25:
        power = 50 if formula in (formulas.variance, formulas.deviation) else 100
        found |= pick(rng, [{"scale": 2.0**power}, {"scale": 2.0**-power}, {"offset": 4096}])
        if formula is formulas.product:
            found |= {"scale": 1, "offset": 0}
    if formula is formulas.total and "weights" in trial.options:
        found |= _without_overflowing_terms(trial.options["weights"].level, **found)
    found["spoilt"] = bool(formula and dtype in generate.FLOATS and rng.random() < 0.5)
    return found


def _without_overflowing_terms(weight, dtype, scale=1, derivative=None, **_):
    """Once the terms of a sum overflow, their order and signs decide between inf and NaN."""
    if weight > 1 and scale > 1 and dtype != "float64":
        return {"scale": 1 / scale}
    if weight > 1 and derivative == "reverse" and dtype == "float16":  # those of its gradient
        return {"dtype": "bfloat16"}
    return {}


def _contexts(trial, rng):
    arrays = [key for key, value in trial.options.items() if isinstance(value, Random)]
    numbers = [
        key
        for key in ("p", "empty", "tap_weights")
        if key in trial.options and trial.program != "onnx"
    ]
    found = {"traced": tuple(key for key in arrays + numbers if rng.random() < 0.6)}
    if trial.derivative in ("weights", "tap_weights"):
        found["traced"] = tuple(dict.fromkeys([*found["traced"], trial.derivative]))
    found["optimised"] = bool(rng.random() < 0.25)
    is_single = not (trial.options.get("return_indices") or np.ndim(trial.options.get("q")))
    if (
        OPS[trial.name].formula
        and is_single
        and not any(map(trial.options.get, ("count_include_pad", "tap_weights")))
    ):
        found["as_function"] = bool(trial.program != "onnx" and rng.random() < 0.15)
    if "64" in trial.dtype:
        found["x64"] = "everywhere"
    elif trial.program != "onnx" and rng.random() < 0.25:
        found["x64"] = pick(rng, ["everywhere"] * 3 + ["around the op", "everywhere else"])
    if trial.program not in ("portable", "onnx"):
        found["method"] = pick(rng, [None, *catalogue.METHODS])
    if rng.random() < 0.4:
        chosen = {key: pick(rng, values) for key, values in THRESHOLDS.items()}
        found["thresholds"] = {key: value for key, value in chosen.items() if rng.random() < 0.4}
    if "manual" in (trial.sharding or "") or (trial.program != "onnx" and rng.random() < 0.15):
        mappable = ["x", *(key for key in arrays if key in found["traced"])]
        found["mapped"] = tuple(key for key in mappable if rng.random() < 0.7) or ("x",)
    if trial.program in ("export", "onnx") and not trial.sharding and rng.random() < 0.7:
        found["symbolic"] = tuple(axis for axis in _may_be_open(trial) if rng.random() < 0.7)
        found["traced"] = tuple(dict.fromkeys([*found["traced"], *arrays]))
    return found


def _may_be_open(trial):
    kind, axes = OPS[trial.name].kind, range(len(trial.shape))
    if kind in (kinds.Overlaps, kinds.Regions):
        return []
    is_fixed = kind in (kinds.Bins, kinds.Resizes, kinds.Sizes, kinds.Unpooling)
    return [axis for axis in axes if not (is_fixed and axis in _worked_on(trial))]
