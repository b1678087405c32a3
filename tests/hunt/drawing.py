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

from hunt.trial import REAL_SIZE, Random, Trial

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
    "BUILTIN_STRIDE": [1, 2],
    "MAX_LISTED_POSITIONS": [0],
    "NATIVE_AXIS": [2],
    "NATIVE_ELEMENTS": [1],
    "NATIVE_READS": [0],
    "NATIVE_MOMENT_READS": [0],
    "NATIVE_UNMASKED_TAPS": [0],
    "NATIVE_SELECTION_TAPS": [1],
    "MAX_FUSED_RESIZE_READS": [0, 64],
    "MAX_LISTED_TAPS": [0],
    "MAX_RESULTS_AT_ONCE": [1, 2],
    "MAX_COMPARED": [0, 1],
    "MAX_MERGED_AXIS": [0, 1],
    "MAX_BUILTIN_COLUMNS": [0],
    "MAX_UNROLLED_TAPS": [1, 4],
    "MAX_UNROLLED_COMPARISONS": [1, 4],
    "NATIVE_COMPARED_RUN": [1],
    "COPIED_FILTER_STRIDE": [1, 2],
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
    "MAX_ADDED_IN_TURN": [2],
    "ACCUMULATED": [2, 5],
    "PREFIX_BLOCK": [2, 3],
    "GPU_PREFIX_BLOCK": [2, 3],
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
    size = pick(rng, ["usual"] * 45 + ["empty"] * 2 + ["real"] * 3)
    size = "usual" if size == "empty" and (sharding or program == "onnx") else size
    for attempt in range(1000):
        trial = Trial(name, *_call(name, rng, size), seed, program=program, sharding=sharding)
        if sharding in (None, "manual"):
            break
        if split := _split(trial, rng, prefers_pooled=attempt < 100):
            trial = dataclasses.replace(trial, split=split)
            break
    trial = dataclasses.replace(trial, **_data(trial, rng))
    return dataclasses.replace(trial, **_contexts(trial, rng))


def _call(name, rng, size):
    kind = OPS[name].kind
    at_edges = kind in (kinds.Windows, kinds.Patches) and rng.random() < 0.6
    shape, options = _edges(rng) if at_edges else kind.draw(rng, rng.random() < 0.1)
    shape, accepted = tuple(map(int, shape)), catalogue.parameters(name)
    options |= catalogue.random_options(name, rng, options)
    if "segment_ids" in options:
        ids = "sorted ids" if options["indices_are_sorted"] else "ids"
        options["num_segments"] = count = pick(rng, [options["num_segments"]] * 5 + [65, 300])
        options["segment_ids"] = Random(ids, options["segment_ids"].shape, count)
    if size != "usual" and (OPS[name].formula or kind is kinds.Segments):
        shape = (_emptied if size == "empty" else _enlarged)(Trial(name, shape, options), rng)
    if "indices" in options:
        options["indices"] = Random("ids", shape, math.prod(options["output_size"]))
    if "resets" in options:
        options["resets"] = Random("mask", _some_of(shape, rng), pick(rng, [0.03, 0.3]))
    if "other" in accepted:
        options["other"] = Random("series", pick(rng, [shape, shape, _some_of(shape, rng)]))
    if options.get("decay") is not None and rng.random() < 0.6:
        options["decay"] = Random("decay", _some_of(shape, rng))
    if "mask" in accepted and rng.random() < 0.4:
        options["mask"] = Random("mask", _some_of(shape, rng), pick(rng, [0.02, 0.2, 0.7, 0.95]))
    if kind is kinds.Windows and rng.random() < 0.3:
        # Many windows then keep just enough elements, and many one too few.
        most = min(math.prod(options["window"]), math.prod(shape[a] for a in options["axes"]))
        most = min(most, int(np.sum(options.get("footprint", most))))
        options["min_count"] = least = pick(rng, [1, 1, int(rng.integers(1, most + 1))])
        options |= {"mask": Random("mask", shape, least / most), "empty": 1}
    if catalogue.takes_weights(name, options) and rng.random() < 0.5:
        levels = (
            [4] if catalogue.has_decayed_divisor(name, options) else [1, 1, 1, 2.0**-100, 2.0**100]
        )
        if "decay" in accepted or kind is kinds.Exponential:  # weights that have decayed must fit
            levels = [level ** (1 if level == 4 else 0.5) for level in levels]
        own = pick(rng, ["weights"] * 10 + ["bool", "uint8", "int32", "float16", "bfloat16"])
        options["weights"] = Random(own, _some_of(shape, rng), pick(rng, levels))
    if "return_indices" in accepted and rng.random() < 0.4:
        options["return_indices"] = True
    return shape, {key: _literal(value) for key, value in options.items() if value is not None}


def _spare_axes(trial):
    first = len(trial.options["segment_ids"].shape) if "segment_ids" in trial.options else 0
    return [axis for axis in range(first, len(trial.shape)) if axis not in worked_on(trial)]


def _emptied(trial, rng):
    """The shape with no examples, or no channels."""
    axis = pick(rng, _spare_axes(trial) or [None])
    return tuple(0 if a == axis else n for a, n in enumerate(trial.shape))


def _enlarged(trial, rng):
    """The shape with up to two million elements, wherever the reference is quick enough.

    Over segments, the options change too: there are hundreds, and one holds most of the elements.
    """
    (kind, formula), options = OPS[trial.name][:2], trial.options
    if formula in (*formulas.SORTING, formulas.product):
        return trial.shape
    has_long_groups = kind in (kinds.Segments, kinds.Reductions, kinds.GlobalPools)
    axes = worked_on(trial) if has_long_groups else _spare_axes(trial)
    reads = math.prod(np.ravel(options.get("window", 1)).tolist())
    reads *= trial.shape[worked_on(trial)[0]] if kind in (kinds.Prefixes, kinds.Exponential) else 1
    if not axes or reads > 12:
        return trial.shape
    shape, axis = list(trial.shape), pick(rng, axes)
    shape[axis] *= REAL_SIZE * (4 if has_long_groups else 1) // math.prod(shape) + 1
    if kind is kinds.Segments:
        ids = *options["segment_ids"].shape[:-1], shape[axis]
        options["num_segments"] = count = pick(rng, [3, 65, 300])
        options |= {
            "segment_ids": Random("ids with a hub", ids, count),
            "indices_are_sorted": False,
        }
    return tuple(shape)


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


def worked_on(trial):
    if "segment_ids" in trial.options:
        return [len(trial.options["segment_ids"].shape) - 1]
    named = np.ravel(trial.options.get("axes", trial.options.get("axis", (1, 2)))).tolist()
    rank = len(trial.options.get("shape", trial.shape))
    return [axis % rank for axis in named]


def _split(trial, rng, prefers_pooled):
    """The axes to shard, or nothing if this call does not divide over the devices."""
    axes = list(map(int, rng.permutation(len(trial.shape))))
    if prefers_pooled and rng.random() < 0.85:
        axes.sort(key=lambda axis: axis not in worked_on(trial))
    counts = [2] if trial.sharding == "partly manual" else pick(rng, [[4], [4], [4], [2], [2, 2]])
    split = tuple(zip(axes, counts, strict=False))
    if trial.sharding == "constraint":  # which may leave the shards uneven
        return split
    if prefers_pooled and not {axis for axis, _ in split} & set(worked_on(trial)):
        return split if rng.random() < 0.3 and _divides(trial, split) else ()
    return split if _divides(trial, split) else ()


def _divides(trial, split):
    if any(trial.shape[axis] % count for axis, count in split):
        return False
    if trial.sharding == "auto":
        return True
    if OPS[trial.name].kind in (kinds.Reductions, kinds.GlobalPools, kinds.Segments, *kinds.SERIES):
        return True
    if OPS[trial.name].kind is kinds.Regions:  # rows of boxes take the place of the batch
        return all(axis not in (0, *worked_on(trial)) for axis, _ in split)
    x, *_ = arrays = trial.arrays(0).values()
    options = trial.options | dict(zip(list(trial.arrays(0))[1:], list(arrays)[1:], strict=True))
    result = jax.eval_shape(lambda x: catalogue.function(trial.name)(x, **options), x)
    shape = jax.tree.leaves(result)[0].shape[np.ndim(trial.options.get("q", 0)) :]
    return all(shape[axis] % count == 0 for axis, count in split if axis < len(shape))


def _data(trial, rng):
    formula, dtype = OPS[trial.name].formula, pick(rng, DTYPES)
    hard = ["spike", "stretch", "flat"] * bool(formula or trial.name == "segment_softmax")
    found = {
        "dtype": dtype,
        "values": pick(rng, ["ties", "ties", "distinct", "special"] * 3 + hard),
    }
    if trial.has_real_size:  # where an error that grows with the length shows best
        found["values"] = pick(rng, ["distinct", *hard])
    if dtype in generate.FLOATS and trial.program != "onnx":
        is_smooth = "method" not in trial.options and dtype in ("float32", "float64")
        by_weights = [key for key in ("weights", "decay") if _is_single(trial.options.get(key))]
        by_weights += ["tap_weights"] * ("tap_weights" in trial.options)
        found["derivative"] = pick(
            rng, [None, *["reverse"] * 4, "forward", *by_weights * is_smooth]
        )
    # The gradients of curved reductions are not defined beside NaN or inf. Under `portable`, NaN in
    # a max is up to whatever runs the program.
    is_curved = formula in CURVED or {"weights", "tap_weights", "decay"} & {*trial.options}
    if found["values"] == "special" and (
        trial.name in FINITE_ONLY
        or found.get("derivative") == "forward"
        or (is_curved and found.get("derivative"))
    ):
        found["values"] = "ties"
    if found["values"] == "special" and trial.program == "portable":
        found["values"] = "infinite" if formula in COMPARING else "special"
    if found["values"] == "special" and _forgets_at_once(trial):
        found["values"] = "ties"
    if formula is formulas.product and (found["values"] != "special" or dtype != "float32"):
        found["values"] = "signs"
    elif formula and dtype in ("float32", "float64", "bfloat16") and rng.random() < 0.25:
        power = {formulas.variance: 50, formulas.correlation: 49}.get(formula, 100)
        power -= 14 * (found["values"] == "spike")
        found |= pick(rng, [{"scale": 2.0**power}, {"scale": 2.0**-power}, {"offset": 4096}])
        level = getattr(trial.options.get("weights"), "level", 1)
        # The gradient by tiny weights of huge elements is out of range, and so is the reverse.
        if formula is formulas.product or (
            found.get("derivative") == "weights" and level not in (1, 4)
        ):
            found |= {"scale": 1, "offset": 0}
    if formula is formulas.total and "weights" in trial.options:
        found |= _without_overflowing_terms(trial.options["weights"].level, **found)
    found["spoilt"] = bool(formula and dtype in generate.FLOATS and rng.random() < 0.5)
    return found


def _is_single(option):
    return isinstance(option, Random) and option.kind in ("weights", "decay")


def _forgets_at_once(trial):
    """Whether a decay may be 0. What that makes of an earlier NaN or inf has a test of its own."""
    return isinstance(decay := trial.options.get("decay"), Random) or decay == 0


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
    if trial.derivative in ("weights", "tap_weights", "decay"):
        found["traced"] = tuple(dict.fromkeys([*found["traced"], trial.derivative]))
    found["optimised"] = bool(rng.random() < 0.25)
    is_single = not (trial.options.get("return_indices") or np.ndim(trial.options.get("q")))
    if (
        OPS[trial.name].formula
        and OPS[trial.name].kind not in kinds.SERIES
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
    if rng.random() < 0.4 and not trial.has_real_size:
        chosen = {key: pick(rng, values) for key, values in THRESHOLDS.items()}
        found["thresholds"] = {key: value for key, value in chosen.items() if rng.random() < 0.4}
    if "manual" in (trial.sharding or "") or (trial.program != "onnx" and rng.random() < 0.15):
        mappable = ["x", *(key for key in arrays if key in found["traced"])]
        found["mapped"] = tuple(key for key in mappable if rng.random() < 0.7) or ("x",)
    if trial.program in ("export", "onnx") and not trial.sharding and rng.random() < 0.7:
        found["symbolic"] = tuple(axis for axis in _may_be_open(trial) if rng.random() < 0.7)
        found["traced"] = tuple(dict.fromkeys([*found["traced"], *arrays]))
    is_plain = not trial.sharding and trial.program in (None, "portable")
    found["constant"] = bool(is_plain and not trial.has_real_size and rng.random() < 0.15)
    is_exported = trial.program == "export" and trial.sharding == "auto"
    found["exported_whole"] = bool(is_exported and rng.random() < 0.7)
    return found


def _may_be_open(trial):
    kind, axes = OPS[trial.name].kind, range(len(trial.shape))
    if kind in (kinds.Overlaps, kinds.Regions) or 0 in trial.shape:
        return []
    is_fixed = kind in (kinds.Bins, kinds.Resizes, kinds.Sizes, kinds.Unpooling)
    return [axis for axis in axes if not (is_fixed and axis in worked_on(trial))]
