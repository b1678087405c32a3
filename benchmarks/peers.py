"""The workloads in PyTorch and ONNX Runtime, each in the layout that suits it."""

import functools
import os
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import onnx
import onnxruntime
import torch
from torch.nn import functional

from benchmarks.steps import Entry
from benchmarks.workloads import Workload

REDUCTIONS = ("masked_mean", "reduce_max", "product")


def _channels_first(workload: Workload, x: np.ndarray) -> np.ndarray:
    if workload.op in REDUCTIONS or workload.channels_first:
        return x
    return np.ascontiguousarray(np.moveaxis(x, -1, 1))


def _restored(workload: Workload, y: np.ndarray) -> np.ndarray:
    return y if workload.op in REDUCTIONS or workload.channels_first else np.moveaxis(y, 1, -1)


def _torch_op(w: Workload, mask: Any, x: torch.Tensor) -> torch.Tensor:
    match w.op:
        case "masked_mean":
            weights = mask[..., None].to(x.dtype)
            return (x * weights).sum(w.size) / weights.sum(w.size)
        case "reduce_max":
            return x.max(w.size).values if x.requires_grad else x.amax(w.size)
        case "product":
            return x.prod(w.size)
        case "adaptive":
            return functional.adaptive_avg_pool2d(x, w.size)
        case "constant" | "reflect":
            return functional.pad(x, (w.size,) * 4, w.op)
    size, stride, padding = (
        (unit, value) if x.ndim > len(w.shape) else value
        for unit, value in ((1, w.size), (1, w.stride), (0, w.padding))
    )
    pool = getattr(functional, f"{w.op.replace('l2', 'lp')}_pool{x.ndim - 2}d")
    if w.op == "l2":
        return pool(x, 2, size, stride)
    divisor = {"count_include_pad": False} if w.op == "avg" else {}
    return pool(x, size, stride, padding, ceil_mode=w.ceil_mode, **divisor)


def torch_entry(
    function: Callable[[torch.Tensor], torch.Tensor],
    x: np.ndarray,
    cotangent: np.ndarray | None = None,
    lay_out: Callable[[torch.Tensor], torch.Tensor] = torch.Tensor.contiguous,
) -> Entry:
    """The forward pass, or given a cotangent, a training step."""
    tensor = lay_out(torch.tensor(x)).requires_grad_(cotangent is not None)
    g = None if cotangent is None else lay_out(torch.tensor(cotangent))

    def run() -> list[torch.Tensor]:
        y = function(tensor)
        results = [y] if g is None else [y, *torch.autograd.grad(y, tensor, g)]
        if tensor.is_cuda:
            torch.cuda.synchronize()
        return results

    return Entry(run, lambda results: [result.detach().cpu().numpy() for result in results])


def torch_entries(
    workload: Workload, inputs: list[np.ndarray], cotangent: np.ndarray | None, device: str
) -> list[Entry]:
    """One entry per memory format. One pooled axis is also given as two, which can be faster."""
    rank, spatial = len(workload.shape), workload.op not in REDUCTIONS
    forms = [(False, torch.contiguous_format)]
    if spatial and rank == 3:
        forms.append((True, torch.contiguous_format))
    if spatial and not workload.channels_first:
        forms.append((rank == 3, torch.channels_last_3d if rank == 5 else torch.channels_last))
    mask = torch.tensor(inputs[1], device=device) if inputs[1:] else None
    x = _channels_first(workload, inputs[0])
    g = None if cotangent is None else _channels_first(workload, cotangent)

    def entry(lifted: bool, layout: torch.memory_format) -> Entry:
        def lay_out(t: torch.Tensor) -> torch.Tensor:
            return (t.unsqueeze(2) if lifted else t).to(device).contiguous(memory_format=layout)

        run, to_numpy = torch_entry(functools.partial(_torch_op, workload, mask), x, g, lay_out)
        return Entry(
            run,
            lambda ys: [_restored(workload, y.squeeze(2) if lifted else y) for y in to_numpy(ys)],
        )

    return [entry(*form) for form in forms]


def onnx_session(
    op: str, feed: Mapping[str, np.ndarray], **attributes: Any
) -> onnxruntime.InferenceSession:
    """A session that maps inputs like `feed` through one operator."""
    helper = onnx.helper
    inputs = [
        helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(a.dtype), a.shape)
        for name, a in feed.items()
    ]
    y = helper.make_tensor_value_info("y", onnx.TensorProto.FLOAT, None)
    model = helper.make_model(
        helper.make_graph([helper.make_node(op, list(feed), ["y"], **attributes)], op, inputs, [y]),
        opset_imports=[helper.make_opsetid("", 19)],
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
    rank, feed = len(workload.spatial_axes), {"x": _channels_first(workload, inputs[0])}
    session = onnx_session(
        op,
        feed,
        kernel_shape=[workload.size] * rank,
        strides=[workload.stride] * rank,
        pads=[workload.padding] * 2 * rank,
        ceil_mode=int(workload.ceil_mode),
    )
    return [Entry(lambda: session.run(None, feed), lambda ys: [_restored(workload, ys[0])])]
