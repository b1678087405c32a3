"""The TPU and GPU compilers, run with no device. Import this before JAX starts a backend."""

import functools
import math
import os
import time
from collections.abc import Callable
from typing import Any, NamedTuple

# Without the first, libtpu asks a cloud metadata server what machine it is on.
os.environ["TPU_SKIP_MDS_QUERY"] = "1"
os.environ["TPU_ACCELERATOR_TYPE"] = "v5litepod-1"
os.environ["TPU_WORKER_HOSTNAMES"] = "localhost"

import jax
from jax.experimental.topologies import get_topology_desc
from jax.sharding import make_single_device_sharding

from benchmarks.gpu_model import Program

jax.config.update("jax_platforms", "cpu")

TARGETS = {"tpu": "TPU v5e", "gpu": "H100"}

# An H100 with 80 GB, in the terms of XLA's GpuTargetConfigProto.
H100 = """
platform_name: "CUDA"
device_description_str: "NVIDIA H100 80GB HBM3"
dnn_version_info { major: 9 minor: 10 }
gpu_device_info {
  cuda_compute_capability { major: 9 }
  core_count: 132  fpus_per_core: 128  clock_rate_ghz: 1.98
  device_memory_size: 84942979072  memory_bandwidth: 3352320000000  l2_cache_size: 52428800
  shared_memory_per_core: 233472
  shared_memory_per_block: 49152  shared_memory_per_block_optin: 232448
  registers_per_core_limit: 65536  registers_per_block_limit: 65536
  threads_per_warp: 32  threads_per_core_limit: 2048  threads_per_block_limit: 1024
  thread_dim_limit_x: 1024  thread_dim_limit_y: 1024  thread_dim_limit_z: 64
  block_dim_limit_x: 2147483647  block_dim_limit_y: 65535  block_dim_limit_z: 65535
}
"""


class Cost(NamedTuple):
    traffic: int  # bytes read and written
    temporary: int
    seconds: float  # to compile
    modelled: float  # the seconds that it would take, which only the GPU has a model for


@functools.cache
def devices(target: str, count: int = 1) -> Any:
    if target == "gpu":
        layout = f"1x1x{count}"
        return get_topology_desc(platform="cuda", target_config=H100, topology=layout).devices
    return get_topology_desc("v5e:2x2", "tpu").devices[:count]


def compile_for(target: str, function: Callable[..., Any], *arguments: Any) -> Any:
    """`arguments` need only have shapes and dtypes."""
    sharding = make_single_device_sharding(devices(target)[0])
    specs = jax.tree.map(
        lambda a: jax.ShapeDtypeStruct(a.shape, a.dtype, sharding=sharding), arguments
    )
    return jax.jit(function).lower(*specs).compile()


def cost(target: str, function: Callable[..., Any], *arguments: Any) -> Cost:
    start = time.perf_counter()
    compiled = compile_for(target, function, *arguments)
    seconds = time.perf_counter() - start
    if target == "gpu":
        program = Program(compiled.as_text())
        traffic, modelled = program.traffic(), program.seconds()
    else:
        traffic, modelled = int(compiled.cost_analysis()["bytes accessed"]), math.nan
    return Cost(traffic, compiled.memory_analysis().temp_size_in_bytes, seconds, modelled)
