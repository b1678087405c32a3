"""Classify handwritten digits as clouds of inked pixels, packed end to end and pooled by segment.

Each batch is one array of points with the number of its cloud beside each. No cloud is padded.
Only the batch is, to a round length, with an id that takes no part.
"""

import jax.numpy as jnp
import numpy as np
import optax
from flax import nnx
from jax import Array
from jax.typing import ArrayLike
from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split
from tqdm import trange

import jaxops

EPOCHS, BATCH, WIDTH = 40, 64, 64


def cloud(image: np.ndarray) -> np.ndarray:
    """A row of (y, x, ink) for each pixel that has ink."""
    rows, columns = np.nonzero(image)
    return np.array(
        [rows / 2 - 1.75, columns / 2 - 1.75, image[rows, columns] / 8 - 1], "float32"
    ).T


def pack(clouds: list[np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
    """The points, and the cloud of each. Rounding the length up keeps compilations few."""
    ids = np.repeat(np.arange(len(clouds)), [len(points) for points in clouds])
    spare = -len(ids) % 256
    points = np.pad(np.concatenate(clouds), [(0, spare), (0, 0)])
    return points, np.pad(ids, (0, spare), constant_values=-1)


class PointNet(nnx.Module):
    def __init__(self, rngs: nnx.Rngs) -> None:
        def linear(inputs: int, outputs: int) -> nnx.Linear:
            return nnx.Linear(inputs, outputs, rngs=rngs)

        self.per_point = nnx.Sequential(linear(3, WIDTH), jnp.sin, linear(WIDTH, WIDTH), nnx.relu)
        self.head = nnx.Sequential(
            nnx.BatchNorm(2 * WIDTH, momentum=0.9, rngs=rngs),
            linear(2 * WIDTH, 2 * WIDTH),
            nnx.relu,
            linear(2 * WIDTH, 10),
        )

    def __call__(self, points: ArrayLike, ids: ArrayLike, count: int) -> Array:
        features = self.per_point(points)
        pooled = [jaxops.segment_reduce(features, name, ids, count) for name in ("max", "mean")]
        return self.head(jnp.concatenate(pooled, -1))


@nnx.jit
def train_step(
    model: PointNet, optimizer: nnx.Optimizer, points: ArrayLike, ids: ArrayLike, labels: Array
) -> Array:
    def loss(model: PointNet) -> Array:
        logits = model(points, ids, len(labels))
        return optax.softmax_cross_entropy_with_integer_labels(logits, labels).mean()

    value, gradients = nnx.value_and_grad(loss)(model)
    optimizer.update(model, gradients)
    return value


def main() -> None:
    digits = load_digits()
    train, test, train_y, test_y = train_test_split(
        [cloud(image) for image in digits.images], digits.target, random_state=0
    )
    model, steps, rng = PointNet(nnx.Rngs(0)), len(train) // BATCH, np.random.default_rng(0)
    adam = optax.adamw(optax.cosine_decay_schedule(1e-2, EPOCHS * steps))
    optimizer = nnx.Optimizer(model, adam, wrt=nnx.Param)
    for _ in (progress := trange(EPOCHS, unit="epoch")):
        batches = rng.permutation(len(train))[: steps * BATCH].reshape(steps, BATCH)
        losses = [
            train_step(model, optimizer, *pack([train[i] for i in at]), train_y[at])
            for at in batches
        ]
        progress.set_postfix(loss=f"{np.mean(losses):.4f}")

    model.eval()
    print(f"test accuracy: {np.mean(model(*pack(test), len(test)).argmax(-1) == test_y):.3f}")


if __name__ == "__main__":
    main()
