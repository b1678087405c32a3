"""The kinds of op. Each can draw a random call, and can answer any call from the reference.

`draw(rng, large)` gives an input's shape and options. `expect(formula, x, **options)` takes the
options as a user may spell them. A kind lists its `methods` if some platforms share theirs.
"""

import functools

import generate
import jax.numpy as jnp
import numpy as np
import reference
from generate import pick

import jaxops


def _plain(value):
    return np.asarray(value).tolist() if hasattr(value, "shape") else value


def _each(value, axes):
    value = _plain(value)
    return list(value) if isinstance(value, (list, tuple)) else [value] * len(axes)


def _axes(rank, axes, second=None):
    """The axes that are named, or else those that the second argument implies."""
    if axes is None:
        second = _plain(second)
        count = len(second) if isinstance(second, (list, tuple)) else max(rank - 2, 1)
        axes = range(rank) if count == rank else range(rank - 1 - count, rank - 1)
    return [int(axis) % rank for axis in np.atleast_1d(axes)]


def _pairs(padding, axes, named_axes):
    bare_pair = np.ndim(named_axes) == 0 and named_axes is not None
    if bare_pair and np.shape(np.array(_plain(padding), object)) == (2,):
        padding = [padding]
    return [np.broadcast_to(pair, 2).tolist() for pair in _each(padding, axes)]


def _taps(shape, window, options):
    """Takes the geometry out of `options`."""
    named, strides = options.pop("axes", None), options.pop("strides", None)
    axes, padding = _axes(len(shape), named, window), options.pop("padding", "valid")
    return reference.windows(
        shape,
        _each(window, axes),
        _each(window if strides is None else strides, axes),
        padding.lower() if isinstance(padding, str) else _pairs(padding, axes, named),
        _each(options.pop("dilation", 1), axes),
        options.pop("ceil_mode", False),
        axes,
        options.pop("padding_mode", None),
    )


def _reshaped(result, function):
    """The result with another layout of its outputs."""
    fields = [name for name in ("values", "terms", "indices") if getattr(result, name) is not None]
    return result._replace(**{name: function(getattr(result, name)) for name in fields})


class Windows:
    general, layer = "pool", "Pool"
    infer, draw = jaxops.pool_shape, generate.geometry

    def expect(formula, x, window, **options):
        axes = _axes(x.ndim, options.get("axes"), window)
        for key in ("footprint", "tap_weights"):
            if (given := options.pop(key, None)) is not None:
                given = np.asarray(given).astype(bool if key == "footprint" else float)
                if given.ndim < len(axes):
                    factors = [given if size > 1 else np.ones(1) for size in _each(window, axes)]
                    given = functools.reduce(np.multiply.outer, factors)
                options[key] = given.transpose(np.argsort(axes))
        return reference.pool(formula, x, _taps(x.shape, window, options), **options)


class Patches:
    methods = "cpu", "gpu"
    infer = jaxops.sliding_windows_shape

    def draw(rng, large):
        return generate.geometry(rng)

    def expect(_, x, window, value=0, **options):
        sources = reference.window_sources(x.shape, _taps(x.shape, window, options))
        value = np.broadcast_to(value, (1,) * (x.ndim - np.ndim(value)) + np.shape(value))
        value = value.reshape(value.shape + (1,) * (sources.ndim - x.ndim))
        return reference.copies(x, sources, value=value, **options)


class Overlaps:
    methods = "cpu", "gpu"
    infer = None

    def draw(rng, large):
        shape, options = generate.geometry(rng)
        window = options.pop("window")
        windows = reference.window_sources(shape, _taps(shape, window, dict(options)))
        return windows.shape, options | {"shape": shape}

    def expect(_, x, shape, **options):
        shape = [m if n is None else n for n, m in zip(_plain(shape), x.shape, strict=False)]
        sources = reference.window_sources(shape, _taps(shape, x.shape[len(shape) :], options))
        return reference.overlaps(x, sources, shape, **options)


class Reductions:
    methods = "plain", "cpu", "gpu", "native"
    general, layer = "reduce", "Reduce"
    infer = jaxops.reduce_shape

    def draw(rng, large):
        count = pick(rng, [1, 1, 2, 3])
        lengths = [pick(rng, [1, 2, 5, 8, 13, 67, 80][: 9 - 2 * count]) for _ in range(count)]
        shape, axes = generate.shape_around(rng, lengths, large)
        return shape, {"axis": axes, "keepdims": bool(rng.integers(2))}

    def expect(formula, x, axis=None, keepdims=False, **options):
        axes = range(x.ndim) if axis is None else _axes(x.ndim, axis)
        result = reference.pool(formula, x, reference.whole(x.shape, axes), **options)
        return result if keepdims else _reshaped(result, lambda y: y.squeeze(tuple(axes)))


class GlobalPools:
    methods = "plain", "cpu", "gpu", "native"
    general, layer = "global_pool", "GlobalPool"
    infer = jaxops.global_pool_shape

    def draw(rng, large):
        shape, options = Reductions.draw(rng, large)
        return shape, {"axes": options.pop("axis"), **options}

    def expect(formula, x, axes=None, **options):
        return Reductions.expect(formula, x, _axes(x.ndim, axes), **options)


class Bins:
    general, layer = "adaptive_pool", "AdaptivePool"
    infer = jaxops.adaptive_pool_shape

    def draw(rng, large):
        count = pick(rng, [1, 2, 2, 3])
        lengths = [pick(rng, [1, 4, 6, 7, 12, 41, 131][: 9 - 2 * count]) for _ in range(count)]
        shape, axes = generate.shape_around(rng, lengths, large)
        sizes = [pick(rng, [None, 1, 2, 3, 5, 9, 70][: 8 - count]) for _ in axes]
        return shape, {"output_size": sizes, "axes": axes}

    def expect(formula, x, output_size, axes=None, **options):
        axes = _axes(x.ndim, axes, output_size)
        bins = reference.bins(x.shape, _each(output_size, axes), axes)
        return reference.pool(formula, x, bins, **options)


class Unpooling:
    methods = "plain", "cpu"
    infer = jaxops.unpool_shape

    def draw(rng, large):
        shape, axes = generate.shape_around(rng, rng.integers(2, 5, rng.integers(1, 4)), large)
        sizes = np.maximum(rng.integers(1, 5, len(axes)), [(shape[a] + 1) // 2 for a in axes])
        indices = rng.integers(-2, sizes.prod() + 2, shape)  # with repeats and strays
        return shape, {"indices": indices, "output_size": sizes.tolist(), "axes": axes}

    def expect(_, x, indices, output_size, axes=None, **options):
        axes = _axes(x.ndim, axes, output_size)
        sizes = dict(zip(axes, _each(output_size, axes), strict=True))
        return reference.copies(x, reference.unpool_sources(np.asarray(indices), sizes), **options)


class Resizes:
    methods = "plain", "cpu"
    infer = jaxops.resize_shape

    def draw(rng, large):
        lengths = [pick(rng, [1, 2, 4, 5, 8, 12, 41]) for _ in range(pick(rng, [1, 2, 2, 3]))]
        shape, axes = generate.shape_around(rng, lengths, large)
        options = {
            "axes": axes,
            "method": pick(rng, ["nearest", "nearest-exact", *["linear", "cubic"] * 3]),
        }
        if "nearest" not in options["method"]:
            options |= pick(rng, [{}, {"align_corners": True}, {"antialias": True}])
        if rng.integers(2):
            return shape, options | {"size": [pick(rng, [None, 1, 3, 4, 8, 20]) for _ in axes]}
        scales = [
            pick(rng, [s for s in (0.1, 0.5, 0.7, 1, 1.05, 2, 2.3) if n * s >= 1]) for n in lengths
        ]
        return shape, options | {"scale": scales}

    def expect(_, x, size=None, scale=None, method="linear", axes=None, cotangent=1.0, **flags):
        amounts, matrices = scale if size is None else size, {}
        axes = _axes(x.ndim, axes, amounts)
        for axis, amount in zip(axes, _each(amounts, axes), strict=True):
            if amount is not None:
                n = x.shape[axis]
                m, r = (int(n * amount), 1 / amount) if size is None else (amount, n / amount)
                how = method.lower(), flags.get("align_corners"), flags.get("antialias")
                matrices[axis] = reference.resize_matrix(n, m, r, *how)
        return reference.by_matrices(x, matrices, cotangent=cotangent)


MODES = ["constant", "reflect", "symmetric", "edge", "wrap"]


def _fill(rng):
    return pick(rng, [{"value": 1}, *({"mode": mode} for mode in MODES)])


class Pads:
    methods = "plain", "cpu"
    infer = jaxops.pad_shape

    def draw(rng, large):
        shape, axes = generate.shape_around(rng, rng.integers(1, 9, rng.integers(1, 4)), large)
        while True:
            padding = [tuple(pick(rng, [-2, -1, 0, 1, 2, 3, 19]) for _ in "lh") for _ in axes]
            if (np.take(shape, axes) + np.minimum(padding, 0).sum(1) > 0).all():
                return shape, {"padding": padding, "axes": axes, **_fill(rng)}

    def expect(_, x, padding, axes=None, mode="constant", **options):
        named, axes = axes, _axes(x.ndim, axes, padding)
        sources = reference.pad_sources(x.shape, _pairs(padding, axes, named), axes, mode.lower())
        return reference.copies(x, sources, **options)


class Sizes:
    methods = "plain", "cpu"
    infer = jaxops.pad_to_size_shape

    def draw(rng, large):
        shape, axes = generate.shape_around(rng, rng.integers(1, 9, rng.integers(1, 4)), large)
        size, side = rng.integers(1, 12, len(axes)).tolist(), pick(rng, ["end", "start", "both"])
        return shape, {"size": size, "side": side, "axes": axes, **_fill(rng)}

    def expect(_, x, size, side="end", axes=None, **options):
        axes, padding = _axes(x.ndim, axes, size), []
        for axis, length in zip(axes, _each(size, axes), strict=True):
            total = 0 if length is None else int(length) - x.shape[axis]
            lo = {"end": 0, "start": total, "both": int(total / 2)}[side.lower()]
            padding.append((lo, total - lo))
        return Pads.expect(_, x, padding, axes, **options)


class Multiples:
    methods = "plain", "cpu"
    infer = jaxops.pad_to_multiple_shape

    def draw(rng, large):
        shape, options = Sizes.draw(rng, large)
        return shape, {"multiple": options.pop("size"), **options}

    def expect(_, x, multiple, axes=None, **options):
        axes = _axes(x.ndim, axes, multiple)
        size = np.ceil(np.take(x.shape, axes) / _each(multiple, axes)) * _each(multiple, axes)
        return Sizes.expect(_, x, size, axes=axes, **options)


class Segments:
    methods = "plain", "cpu", "native"
    general, layer = "segment_reduce", "SegmentPool"
    infer = jaxops.segment_shape

    def draw(rng, large):
        batch, rest = ([pick(rng, [1, 2, 3]) for _ in range(rng.integers(3))] for _ in "br")
        length, count = pick(rng, [1, 5, 13, 40]) + 300 * large, pick(rng, [1, 3, 7]) + 30 * large
        ids = rng.integers(0, count, [*(pick(rng, [1, n, n]) for n in batch), length])
        is_sorted = bool(rng.integers(2))
        ids = np.sort(ids) if is_sorted else ids
        ids = np.where(rng.random(ids.shape) < 0.2, rng.choice([-1, count, 99], ids.shape), ids)
        ids = jnp.asarray(
            ids, "int32"
        )  # because a host array may not hold those that are too large
        options = {"segment_ids": ids, "num_segments": count, "indices_are_sorted": is_sorted}
        return (*batch, length, *rest), options

    def expect(formula, x, segment_ids, num_segments, indices_are_sorted=False, **options):
        grouped = x, np.asarray(segment_ids), int(num_segments)
        if formula is None:
            return reference.softmax(*grouped, **options)
        return reference.segments(formula, *grouped, **options)


def _series(rng, large):
    shape, (axis,) = generate.shape_around(rng, [pick(rng, [1, 2, 5, 8, 9, 33, 70, 150])], large)
    return shape, axis


def _without_gaps(x, mask):
    keep = np.asarray(True if mask is None else mask) != 0
    return (x == x) & keep.reshape(keep.shape + (1,) * (x.ndim - keep.ndim))


class Prefixes:
    methods = "plain", "cpu", "gpu", "native"
    general, layer = "cumulative", "Cumulative"
    infer = None

    def draw(rng, large):
        shape, axis = _series(rng, large)
        options = {"axis": axis, "reverse": bool(rng.integers(2))}
        if rng.integers(2):
            resets = rng.random([pick(rng, [n, n, n, 1]) for n in shape]) < pick(rng, [0.03, 0.3])
            options["resets"] = resets
        return shape, options

    def expect(formula, x, axis, **options):
        return reference.prefixes(formula, x, axis, **options)


class Rolling:
    general, layer, infer = "rolling", None, None

    def draw(rng, large):
        shape, axis = _series(rng, large)
        window = pick(rng, [1, 2, 3, 4, 9, 20, 41])
        return shape, {"window": window, "axis": axis, "center": bool(rng.integers(2))}

    def expect(formula, x, window, axis, center=False, mask=None, min_count=None, **options):
        before = window // 2 if center else window - 1
        options |= {"strides": 1, "axes": [axis], "padding": [(before, window - 1 - before)]}
        options |= {"mask": _without_gaps(x, mask), "min_count": min_count or window}
        options["empty"] = np.nan if options.get("empty") is None else options["empty"]
        return Windows.expect(formula, x, [window], **options)


class Exponential:
    methods = Prefixes.methods
    general, layer, infer = "ewm", None, None

    def draw(rng, large):
        shape, axis = _series(rng, large)
        forgetting = [{"halflife": 4}, {"halflife": 1e5}, {"span": 12}, {"alpha": 0.125}]
        return shape, {"axis": axis, **pick(rng, forgetting)}

    def expect(formula, x, axis, halflife=None, span=None, alpha=None, mask=None, **options):
        decay = 0.5 ** (1 / halflife) if halflife else 1 - (alpha or 2 / (span + 1))
        options["empty"] = np.nan if options.get("empty") is None else options["empty"]
        return reference.prefixes(
            formula, x, axis, decay=decay, mask=_without_gaps(x, mask), **options
        )


SERIES = Prefixes, Rolling, Exponential


class Regions:
    infer = jaxops.roi_align_shape

    def draw(rng, large):
        batch, (height, width) = pick(rng, [1, 2, 3]), rng.integers(1, 12, 2) + 20 * large
        last, first = (batch, height, width, pick(rng, [3, 4])), (batch, 9, height, width)
        shape, axes = pick(rng, [(last, None), (first, (-2, -1))])
        scale = pick(rng, [1.0, 0.25])
        # Some are reversed, and some cross the border.
        corners = (rng.uniform(-0.3, 1.3, (batch, 3, 4)) * ([width, height] * 2)) / scale
        images = rng.integers(-1, batch + 1, (batch * 3, 1))
        boxes = pick(rng, [corners, np.hstack([images, corners.reshape(-1, 4)])]).astype(np.float32)
        options = {"boxes": boxes, "output_size": rng.integers(1, 5, 2).tolist(), "axes": axes}
        options |= {"spatial_scale": scale, "aligned": bool(rng.integers(2))}
        return shape, options | {"sampling_ratio": pick(rng, [-1, 0, 1, 2, 3])}

    def expect(_, x, boxes, output_size, axes=None, cotangent=1.0, **options):
        axes, boxes = [axis - 4 for axis in _axes(4, axes)], np.asarray(boxes)
        rows = boxes
        if boxes.ndim == 3:
            images = np.repeat(np.arange(len(x)), boxes.shape[1])
            rows = np.column_stack([images, boxes.reshape(-1, 4)])
        if np.ndim(cotangent):
            cotangent = np.moveaxis(cotangent, axes, (-3, -2))
        x, bins = np.moveaxis(x, axes, (-3, -2)), _each(output_size, axes)
        result = reference.roi_align(x, rows, bins, cotangent=cotangent, **options)
        result = _reshaped(result, lambda y: y.reshape(*boxes.shape[:-1], *y.shape[1:]))
        return reference.Result(*(np.moveaxis(a, (-3, -2), axes) for a in result[:4]))
