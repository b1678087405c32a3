"""Classify a photograph with timm's pretrained ResNet-18, in NNX with jaxops pooling.

    python examples/resnet18.py [photograph]

The weights and the class names are downloaded from Hugging Face.
"""

import argparse
import json
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx
from huggingface_hub import hf_hub_download
from jax import Array
from PIL import Image, ImageOps
from safetensors.numpy import load_file
from sklearn.datasets import load_sample_image

import jaxops.nnx as layers

WEIGHTS = "timm/resnet18.a1_in1k"
CLASS_NAMES = "microsoft/resnet-50"  # timm's repository does not list ImageNet's classes


def conv(inputs: int, outputs: int, size: int, stride: int, rngs: nnx.Rngs) -> nnx.Conv:
    return nnx.Conv(
        inputs, outputs, (size, size), stride, padding=size // 2, use_bias=False, rngs=rngs
    )


def norm(features: int, rngs: nnx.Rngs) -> nnx.BatchNorm:
    return nnx.BatchNorm(features, use_running_average=True, rngs=rngs)


class Block(nnx.Module):
    def __init__(self, inputs: int, outputs: int, rngs: nnx.Rngs) -> None:
        stride = outputs // inputs
        self.conv1, self.bn1 = conv(inputs, outputs, 3, stride, rngs), norm(outputs, rngs)
        self.conv2, self.bn2 = conv(outputs, outputs, 3, 1, rngs), norm(outputs, rngs)
        shortcut = (
            [conv(inputs, outputs, 1, stride, rngs), norm(outputs, rngs)] if stride > 1 else []
        )
        self.downsample = nnx.Sequential(*shortcut)

    def __call__(self, x: Array) -> Array:
        y = self.bn2(self.conv2(nnx.relu(self.bn1(self.conv1(x)))))
        return nnx.relu(y + self.downsample(x))


class ResNet18(nnx.Module):
    def __init__(self, rngs: nnx.Rngs) -> None:
        self.conv1, self.bn1 = conv(3, 64, 7, 2, rngs), norm(64, rngs)
        # PyTorch pads both sides. "same" would give the same shape, and other numbers.
        self.maxpool = layers.MaxPool(3, strides=2, padding=1)
        self.layer1, self.layer2, self.layer3, self.layer4 = (
            nnx.Sequential(Block(max(width // 2, 64), width, rngs), Block(width, width, rngs))
            for width in (64, 128, 256, 512)
        )
        self.avgpool = layers.GlobalAvgPool()
        self.fc = nnx.Linear(512, 1000, rngs=rngs)

    def __call__(self, x: Array) -> Array:
        x = self.maxpool(nnx.relu(self.bn1(self.conv1(x))))
        return self.fc(self.avgpool(self.layer4(self.layer3(self.layer2(self.layer1(x))))))


def download_weights() -> dict[str, np.ndarray]:
    return load_file(hf_hub_download(WEIGHTS, "model.safetensors"))


def load_model(weights: dict[str, np.ndarray]) -> ResNet18:
    names = {"kernel": "weight", "scale": "weight", "mean": "running_mean", "var": "running_var"}

    def weight(path: Any, _: Any) -> Array:
        *modules, leaf = (str(step.key) for step in path[:-1] if step.key != "layers")
        array = weights[".".join([*modules, names.get(leaf, leaf)])]
        return jnp.asarray(array.transpose(2, 3, 1, 0) if array.ndim == 4 else array.T)

    graph, state = nnx.split(nnx.eval_shape(lambda: ResNet18(nnx.Rngs(0))))
    return nnx.merge(graph, jax.tree.map_with_path(weight, state))


def load_photograph(path: Path | None = None) -> np.ndarray:
    """A normalised batch of one 224x224 image. The default is scikit-learn's pagoda."""
    image = Image.open(path) if path else Image.fromarray(load_sample_image("china.jpg"))
    pixels = np.asarray(ImageOps.fit(image.convert("RGB"), (224, 224))) / 255
    return np.asarray((pixels[None] - [0.485, 0.456, 0.406]) / [0.229, 0.224, 0.225], np.float32)


def main() -> None:
    parser = argparse.ArgumentParser(description="Classify a photograph with ResNet-18.")
    parser.add_argument("photograph", nargs="?", type=Path)
    image = jnp.asarray(load_photograph(parser.parse_args().photograph))
    classes = json.loads(Path(hf_hub_download(CLASS_NAMES, "config.json")).read_text())["id2label"]
    model = load_model(download_weights())
    print(layers.summary(model, (None, 224, 224, 3), depth=2), end="\n\n")
    probabilities = nnx.softmax(nnx.jit(ResNet18.__call__)(model, image))
    for probability, index in zip(*jax.lax.top_k(probabilities[0], 5), strict=True):
        print(f"{probability:6.1%}  {classes[str(index)]}")


if __name__ == "__main__":
    main()
