"""The workloads in PyTorch and ONNX Runtime, each in the layout that suits it."""

import os
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import onnx
import onnxruntime
import torch
from torch.nn import functional

from benchmarks.workloads import Workload

REDUCTIONS = ("masked_mean", "reduce_max", "product")


class Entry(NamedTuple):
    """A timed call, and what turns its result into arrays in the workload's layout."""

    run: Callable[[], Any]
    to_numpy: Callable[[Any], list[np.ndarray]]


def _channels_first(workload: Workload, x: np.ndarray) -> np.ndarray:
    if workload.op in REDUCTIONS or workload.channels_first:
        return x
    return np.ascontiguousarray(np.moveaxis(x, -1, 1))


def _restored(workload: Workload, y: np.ndarray) -> np.ndarray:
    return y if workload.op in REDUCTIONS or workload.channels_first else np.moveaxis(y, 1, -1)


def _torch_op(w: Workload, x: torch.Tensor, mask: Any, training: bool) -> torch.Tensor:
    match w.op:
        case "masked_mean":
            weights = mask[..., None].to(x.dtype)
            return (x * weights).sum(w.size) / weights.sum(w.size)
        case "reduce_max":
            return x.max(w.size).values if training else x.amax(w.size)
        case "product":
            return x.prod(w.size)
        case "adaptive":
            return functional.adaptive_avg_pool2d(x, w.size)
        case "constant" | "reflect":
            return functional.pad(x, (w.size,) * 4, w.op)
    size, stride, padding = (
        (unit, value) if len(w.shape) == 3 else value
        for unit, value in ((1, w.size), (1, w.stride), (0, w.padding))
    )
    pool = getattr(functional, f"{w.op.replace('l2', 'lp')}_pool{x.ndim - 2}d")
    if w.op == "l2":
        return pool(x, 2, size, stride)
    divisor = {"count_include_pad": False} if w.op == "avg" else {}
    return pool(x, size, stride, padding, ceil_mode=w.ceil_mode, **divisor)


def torch_entries(
    workload: Workload, inputs: list[np.ndarray], cotangent: np.ndarray | None, device: str
) -> list[Entry]:
    """One entry per memory format. One pooled axis is given as two, which is faster."""
    spatial = workload.op not in REDUCTIONS
    lifted = spatial and len(workload.shape) == 3
    formats = [torch.contiguous_format]
    if spatial and not workload.channels_first:
        formats.append(torch.channels_last_3d if len(workload.shape) == 5 else torch.channels_last)

    def to_numpy(results: list[torch.Tensor]) -> list[np.ndarray]:
        arrays = [result.detach().cpu().numpy() for result in results]
        return [_restored(workload, a.squeeze(2) if lifted else a) for a in arrays]

    def entry(layout: torch.memory_format) -> Entry:
        def tensor(array: np.ndarray) -> torch.Tensor:
            t = torch.tensor(_channels_first(workload, array), device=device)
            return (t.unsqueeze(2) if lifted else t).contiguous(memory_format=layout)

        x = tensor(inputs[0]).requires_grad_(cotangent is not None)
        mask = torch.tensor(inputs[1], device=device) if inputs[1:] else None
        g = None if cotangent is None else tensor(cotangent)

        def run() -> list[torch.Tensor]:
            y = _torch_op(workload, x, mask, g is not None)
            results = [y] if g is None else [y, *torch.autograd.grad(y, x, g)]
            if device == "cuda":
                torch.cuda.synchronize()
            return results

        return Entry(run, to_numpy)

    return [entry(layout) for layout in formats]


def onnx_session(op: str, **attributes: Any) -> onnxruntime.InferenceSession:
    """A session that maps the float32 input "x" through one operator."""
    x, y = (onnx.helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, None) for name in "xy")
    node = onnx.helper.make_node(op, ["x"], ["y"], **attributes)
    model = onnx.helper.make_model(
        onnx.helper.make_graph([node], op, [x], [y]),
        opset_imports=[onnx.helper.make_opsetid("", 19)],
        ir_version=9,
    )
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = os.cpu_count()
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    return onnxruntime.InferenceSession(model.SerializeToString(), options)


def onnx_entries(workload: Workload, inputs: list[np.ndarray]) -> list[Entry]:
    op = {"max": "MaxPool", "avg": "AveragePool", "l2": "LpPool"}.get(workload.op)
    if op is None:
        return []
    rank = len(workload.spatial_axes)
    session = onnx_session(
        op,
        kernel_shape=[workload.size] * rank,
        strides=[workload.stride] * rank,
        pads=[workload.padding] * 2 * rank,
        ceil_mode=int(workload.ceil_mode),
    )
    feed = {"x": _channels_first(workload, inputs[0])}
    return [Entry(lambda: session.run(None, feed), lambda ys: [_restored(workload, ys[0])])]
