"""Running a function of arrays in the contexts of a trial."""

import contextlib
import sys
from unittest import mock

import jax
import jax.numpy as jnp
import numpy as np
from compare import kernels_at_any_size, strictly
from jax.sharding import AxisType, Mesh, NamedSharding, PartitionSpec

import jaxops
from jaxops._kernels.core.settings import forced_method

EXAMPLES = 2  # of a `vmap`


def in_its_settings(trial, function):
    def op(*arguments):
        x64 = {"around the op": True, "everywhere else": False}.get(trial.x64)
        with forced_method(trial.method), jax.enable_x64(bool(trial.x64) if x64 is None else x64):
            return function(*arguments)

    return op


@contextlib.contextmanager
def around_the_program(trial):
    jax.config.update("jax_disable_most_optimizations", not trial.optimised)
    with contextlib.ExitStack() as stack:
        stack.callback(jax.config.update, "jax_disable_most_optimizations", False)
        stack.enter_context(jax.enable_x64(trial.x64 in ("everywhere", "everywhere else")))
        if trial.program != "onnx":  # the converter's own code needs neither
            stack.enter_context(strictly())
        if trial.method == "native":
            stack.enter_context(kernels_at_any_size())
        if trial.program in ("portable", "onnx"):
            stack.enter_context(jaxops.portable("onnx" if trial.program == "onnx" else None))
        if trial.thresholds:
            stack.enter_context(_with_thresholds(trial.thresholds))
        yield


@contextlib.contextmanager
def _with_thresholds(thresholds):
    """Each module that imported a threshold has its own name for it."""
    modules = [module for name, module in sys.modules.items() if name.startswith("jaxops._kernels")]
    caches = [jax.clear_caches]
    caches += [
        f.cache_clear for m in modules for f in vars(m).values() if hasattr(f, "cache_clear")
    ]
    with contextlib.ExitStack() as stack:
        for clear in caches:
            clear()
            stack.callback(clear)
        for name, value in thresholds.items():
            owners = [module for module in modules if hasattr(module, name)]
            assert owners, f"there is no threshold {name}"
            for module in owners:
                stack.enter_context(mock.patch.object(module, name, value))
        yield


def mapped(trial, op):
    """`op` of a dict of arrays, under the trial's `vmap` and `shard_map`."""
    if not trial.mapped:
        return op

    def each(arrays):
        return jax.vmap(op, ({key: 0 if key in trial.mapped else None for key in arrays},))(arrays)

    def per_device(arrays):
        specs = {key: PartitionSpec(*["examples"] * (key in trial.mapped)) for key in arrays}
        return jax.shard_map(
            each, in_specs=(specs,), out_specs=PartitionSpec("examples"), axis_names={"examples"}
        )(arrays)

    return per_device if "manual" in (trial.sharding or "") else each


def run(trial, function, arrays, *others):
    """`function(arrays, *others)`, as the trial's kind of program."""
    if trial.program == "onnx":
        return _in_onnx_runtime(trial, function, arrays)
    if trial.sharding:
        return _sharded(trial, function, arrays, others)
    if trial.constant:
        return jax.jit(lambda: function(jax.tree.map(_as_constant, arrays), *others))()
    if trial.program != "export":
        return jax.jit(function)(arrays, *others)
    scope = jax.export.SymbolicScope()
    specs = {
        key: jax.ShapeDtypeStruct(
            jax.export.symbolic_shape(",".join(map(str, _open_shape(trial, key, a))), scope=scope),
            a.dtype,
        )
        for key, a in arrays.items()
    }
    return _exported(function, specs, *others)(arrays, *others)


def _as_constant(array):
    """XLA reasons further about a constant that is one number."""
    is_uniform = array.size and (array == array.flat[0]).all()
    return jnp.full(array.shape, array.flat[0]) if is_uniform else jnp.asarray(array)


def _exported(function, *arguments):
    return jax.export.export(jax.jit(function), platforms=("cpu", "cuda", "tpu"))(*arguments).call


def _follows_input(trial, key, array, axis):
    """Whether an axis of `x` is also one of this array, which may lead with that of a `vmap`."""
    shape = () if key == "tap_weights" else array.shape[key in trial.mapped :]
    return axis < len(shape) and shape[axis] == trial.shape[axis]


def _open_shape(trial, key, array):
    shape = list(array.shape)
    for axis in trial.symbolic:
        if _follows_input(trial, key, array, axis):
            shape[axis + (key in trial.mapped)] = f"n{axis}"
    return shape


def _sharded(trial, function, arrays, others):
    lengths = {f"axis{axis}": count for axis, count in trial.split}
    lengths |= {"examples": EXAMPLES} if "manual" in trial.sharding else {}
    devices = np.array(jax.devices()[: np.prod(list(lengths.values()))])
    kind = AxisType.Auto if trial.sharding in ("auto", "constraint") else AxisType.Explicit
    mesh = Mesh(devices.reshape(*lengths.values()), tuple(lengths), (kind,) * len(lengths))

    def sharding(key, array):
        spec = [
            f"axis{axis}" if f"axis{axis}" in lengths and _follows_input(trial, key, array, axis)
            else None
            for axis in range(array.ndim - (key in trial.mapped))
        ]  # fmt: skip
        lead = ["examples" if "examples" in lengths else None] * (key in trial.mapped)
        return NamedSharding(mesh, PartitionSpec(*lead, *spec))

    shardings = {key: sharding(key, array) for key, array in arrays.items()}
    if trial.sharding == "constraint":  # no type says that this program is sharded
        constrain = jax.lax.with_sharding_constraint
        return jax.jit(lambda a, *o: function(constrain(a, shardings), *o))(arrays, *others)
    if trial.exported_whole:
        return jax.jit(_exported(function, arrays, *others))(
            jax.device_put(arrays, shardings), *others
        )
    with jax.set_mesh(mesh):
        arrays = jax.device_put(arrays, shardings)
        call = _exported(function, arrays, *others) if trial.program == "export" else function
        return jax.jit(call)(arrays, *others)


def _in_onnx_runtime(trial, function, arrays):
    import jax2onnx
    import onnxruntime

    # ONNX Runtime takes no bfloat16 from NumPy, so that is cast inside the model.
    # In double precision, the converter makes every float of the model a double.
    floats = np.float64 if trial.x64 else np.float32
    given = [floats(a) if a.dtype.name in ("bfloat16", "float32") else a for a in arrays.values()]
    results = jax.eval_shape(function, arrays)

    def model(*values):
        pairs = zip(arrays.items(), values, strict=True)
        found = jax.tree.leaves(function({key: v.astype(a.dtype) for (key, a), v in pairs}))
        return [y.astype("float32") if y.dtype.name == "bfloat16" else y for y in found]

    shapes = [",".join(map(str, _open_shape(trial, key, a))) for key, a in arrays.items()]
    scope = jax.export.SymbolicScope()
    specs = [
        jax.ShapeDtypeStruct(jax.export.symbolic_shape(shape, scope=scope), a.dtype)
        for shape, a in zip(shapes, given, strict=True)
    ]
    converted = jax2onnx.to_onnx(model, specs)
    options = onnxruntime.SessionOptions()
    options.log_severity_level = 4
    session = onnxruntime.InferenceSession(converted.SerializeToString(), options)
    feed = {node.name: a for node, a in zip(session.get_inputs(), given, strict=True)}
    found, (specs, tree) = session.run(None, feed), jax.tree.flatten(results)
    return tree.unflatten(y.astype(spec.dtype) for y, spec in zip(found, specs, strict=True))
