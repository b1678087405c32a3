"""Train an NNX network that uses jaxops padding and pooling on handwritten digits."""

import numpy as np
import optax
from flax import nnx
from jax import Array
from jax.typing import ArrayLike
from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split
from tqdm import trange

import jaxops.nnx as layers

EPOCHS, BATCH = 30, 64


def load() -> list[np.ndarray]:
    """Training images, test images, training labels and test labels."""
    digits = load_digits()
    images = (digits.images[..., None] / 16).astype(np.float32)
    return train_test_split(images, digits.target, random_state=0, stratify=digits.target)


def flatten(x: Array) -> Array:
    return x.reshape(len(x), -1)


def make_model(rngs: nnx.Rngs) -> nnx.Sequential:
    return nnx.Sequential(
        layers.Pad(2, mode="edge"),
        nnx.Conv(1, 32, (3, 3), padding="VALID", rngs=rngs),
        nnx.relu,
        layers.MaxPool(3, strides=2, ceil_mode=True),
        nnx.Conv(32, 64, (3, 3), rngs=rngs),
        nnx.relu,
        layers.AvgPool(2, strides=1),
        layers.LpPool(2, p=2.0, learn_p=True),
        flatten,
        nnx.Linear(256, 10, rngs=rngs),
    )


@nnx.jit
def train_step(
    model: nnx.Sequential, optimizer: nnx.Optimizer, x: ArrayLike, labels: ArrayLike
) -> Array:
    def loss(model: nnx.Sequential) -> Array:
        return optax.softmax_cross_entropy_with_integer_labels(model(x), labels).mean()

    value, gradients = nnx.value_and_grad(loss)(model)
    optimizer.update(model, gradients)
    return value


def main() -> None:
    train_x, test_x, train_y, test_y = load()
    model, steps = make_model(nnx.Rngs(0)), len(train_x) // BATCH
    adam = optax.adamw(optax.cosine_decay_schedule(5e-3, EPOCHS * steps))
    print(layers.summary(model, (BATCH, 8, 8, 1), optimizer=adam), flush=True)

    optimizer, rng = nnx.Optimizer(model, adam, wrt=nnx.Param), np.random.default_rng(0)
    for _ in (progress := trange(EPOCHS, unit="epoch")):
        batches = rng.permutation(len(train_x))[: steps * BATCH].reshape(steps, BATCH)
        losses = [train_step(model, optimizer, train_x[at], train_y[at]) for at in batches]
        progress.set_postfix(loss=f"{np.mean(losses):.4f}")

    print(f"test accuracy: {np.mean(model(test_x).argmax(-1) == test_y):.3f}")


if __name__ == "__main__":
    main()
