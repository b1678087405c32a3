"""Pool one long signal whose parts lie in several processes, and check the result with NumPy.

JAX_NUM_CPU_DEVICES=4 python examples/long_signal.py

python examples/long_signal.py --processes 2 --process-id 1 &
python examples/long_signal.py --processes 2 --process-id 0
"""

import argparse

import jax
import numpy as np
from jax import Array
from jax.sharding import AxisType, NamedSharding, PartitionSpec
from numpy.lib.stride_tricks import sliding_window_view

import jaxops

LENGTH, WINDOW, STRIDE = 2**22, 100, 16
REDUCTIONS = ("mean", "max", "std")


def signal(start: int, stop: int) -> np.ndarray:
    """A stretch of the signal, as a process would read its own from a file."""
    time = np.arange(start, stop)
    return (np.sin(time / 40) + np.cos(time**2 / LENGTH)).astype(np.float32)


@jax.jit
def rolling(x: Array) -> dict[str, Array]:
    return {r: jaxops.pool(x, r, WINDOW, strides=STRIDE, padding="causal") for r in REDUCTIONS}


def check(reduction: str, pooled: Array) -> None:
    """Compare this process's outputs with NumPy's. The first read the previous device's part."""
    for shard in pooled.addressable_shards:
        first, stop, _ = shard.index[0].indices(len(pooled))
        start = first * STRIDE - (WINDOW - 1)
        stretch = np.where(
            np.arange(start, stop * STRIDE) < 0, np.nan, signal(start, stop * STRIDE)
        )
        windows = sliding_window_view(stretch, WINDOW)[::STRIDE]
        expected = getattr(np, f"nan{reduction}")(windows, axis=1)
        np.testing.assert_allclose(shard.data, expected, atol=1e-5)


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("--processes", type=int, default=1)
    parser.add_argument("--process-id", type=int, default=0)
    parser.add_argument("--coordinator", default="127.0.0.1:29500")
    options = parser.parse_args()
    if options.processes > 1:
        address = options.coordinator
        jax.distributed.initialize(
            address, options.processes, options.process_id, coordinator_bind_address=address
        )

    # With an explicit axis, the array's type tells jaxops that the pooled axis is sharded.
    mesh = jax.make_mesh((jax.device_count(),), ("time",), (AxisType.Explicit,))
    x = jax.make_array_from_callback(
        (LENGTH,),
        NamedSharding(mesh, PartitionSpec("time")),
        lambda index: signal(*index[0].indices(LENGTH)[:2]),  # type: ignore[index]
    )
    for reduction, pooled in rolling(x).items():
        check(reduction, pooled)
    held = sum(shard.data.size for shard in x.addressable_shards)
    print(f"This process holds {held} of {LENGTH} samples, and its results agree with NumPy.")


if __name__ == "__main__":
    main()
