"""Data-parallel training on the digits, over all the devices of one process or of several.

JAX_NUM_CPU_DEVICES=4 python examples/data_parallel.py

python examples/data_parallel.py --processes 2 --process-id 1 &
python examples/data_parallel.py --processes 2 --process-id 0
"""

import argparse
from typing import Any

import flax.linen as nn
import jax
import numpy as np
import optax
from jax import Array
from jax.sharding import AxisType, NamedSharding, PartitionSpec
from sklearn.datasets import load_digits

import jaxops.linen as layers

BATCH = 128


def train(steps: int) -> float:
    digits = load_digits()
    images = (digits.images[..., None] / 16).astype(np.float32)
    model = nn.Sequential(
        [
            layers.Pad(1, mode="reflect"),
            nn.Conv(16, (3, 3), padding="VALID"),
            nn.relu,
            layers.MaxPool(3, strides=2, padding="same"),
            nn.Conv(32, (3, 3)),
            nn.relu,
            layers.GeMPool(),
            nn.Dense(10),
        ]
    )
    adam = optax.adam(1e-2)

    @jax.jit
    def step(parameters: Any, state: Any, x: Array, labels: Array) -> Any:
        def loss(parameters: Any) -> Array:
            logits: Any = model.apply(parameters, x)
            return optax.softmax_cross_entropy_with_integer_labels(logits, labels).mean()

        value, gradients = jax.value_and_grad(loss)(parameters)
        updates, state = adam.update(gradients, state)
        return optax.apply_updates(parameters, updates), state, value

    mesh = jax.make_mesh((jax.device_count(),), ("batch",), (AxisType.Auto,))
    split, copied = (
        NamedSharding(mesh, PartitionSpec("batch")),
        NamedSharding(mesh, PartitionSpec()),
    )
    parameters = jax.jit(model.init, out_shardings=copied)(jax.random.key(0), images[:1])
    state = jax.jit(adam.init, out_shardings=copied)(parameters)

    rng = np.random.default_rng(0)  # every process draws the same batches, and keeps its share
    for _ in range(steps):
        at = rng.choice(len(images), BATCH, replace=False)
        batch = [
            jax.make_array_from_callback(a.shape, split, a.__getitem__)
            for a in (images[at], digits.target[at])
        ]
        parameters, state, loss = jax.block_until_ready(step(parameters, state, *batch))
    return float(loss)


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("--steps", type=int, default=200)
    parser.add_argument("--processes", type=int, default=1)
    parser.add_argument("--process-id", type=int, default=0)
    parser.add_argument("--coordinator", default="127.0.0.1:29500")
    options = parser.parse_args()
    if options.processes > 1:
        address = options.coordinator
        jax.distributed.initialize(
            address, options.processes, options.process_id, coordinator_bind_address=address
        )
    loss = train(options.steps)
    print(f"processes: {jax.process_count()}, devices: {jax.device_count()}, loss: {loss:.6f}")


if __name__ == "__main__":
    main()
