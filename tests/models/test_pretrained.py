"""Pretrained models from Hugging Face."""

import numpy as np
import torch
from torch.nn import functional

import jaxops.nnx
from examples import resnet18, sentence_embeddings


def resnet18_in_pytorch(weights, x):
    w = {name: torch.tensor(array) for name, array in weights.items()}

    def conv_norm(x, conv, norm, stride):
        kernel = w[f"{conv}.weight"]
        x = functional.conv2d(x, kernel, stride=stride, padding=kernel.shape[-1] // 2)
        parts = ("running_mean", "running_var", "weight", "bias")
        return functional.batch_norm(x, *(w[f"{norm}.{part}"] for part in parts))

    x = functional.max_pool2d(conv_norm(x, "conv1", "bn1", 2).relu(), 3, 2, 1)
    for b in (f"layer{layer}.{block}" for layer in range(1, 5) for block in range(2)):
        stride = 2 if f"{b}.downsample.0.weight" in w else 1
        y = conv_norm(x, f"{b}.conv1", f"{b}.bn1", stride).relu()
        y = conv_norm(y, f"{b}.conv2", f"{b}.bn2", 1)
        x = (
            y + (conv_norm(x, f"{b}.downsample.0", f"{b}.downsample.1", 2) if stride > 1 else x)
        ).relu()
    return functional.linear(
        functional.adaptive_avg_pool2d(x, 1).flatten(1), w["fc.weight"], w["fc.bias"]
    )


def test_resnet18_gives_the_logits_of_pytorch():
    weights, image = resnet18.download_weights(), resnet18.load_photograph()
    expected = resnet18_in_pytorch(weights, torch.tensor(image).permute(0, 3, 1, 2))
    np.testing.assert_allclose(resnet18.load_model(weights)(image), expected, rtol=0, atol=1e-3)


def test_padding_does_not_change_an_embedding():
    embed, sentences = sentence_embeddings.Embedder(), sentence_embeddings.SENTENCES
    batch = embed(sentences)
    np.testing.assert_allclose(batch, [embed([sentence])[0] for sentence in sentences], atol=1e-5)
    assert (batch @ embed([sentence_embeddings.QUERY])[0]).argmax() == 1


def test_the_summary_of_resnet18():
    weights = resnet18.download_weights()
    summary = jaxops.nnx.summary(resnet18.load_model(weights), (None, 224, 224, 3))
    learned = [array for name, array in weights.items() if name.endswith(("weight", "bias"))]
    assert summary.parameters == sum(array.size for array in learned) == 11_689_512
    # Along the longest path, each window widens the field by its size less one, in steps.
    windows = [(7, 2), (3, 2), *[(3, 1)] * 4, *[(3, 2), (3, 1), (3, 1), (3, 1)] * 3]
    size = step = 1
    for window, stride in windows:
        size, step = size + (window - 1) * step, step * stride
    field = next(row for row in summary.layers if row.path == "layer4.1.bn2").receptive_field
    assert (field.size, field.step) == ((size, size), (step, step)) == ((435, 435), (32, 32))
    assert max(map(len, str(summary).splitlines())) <= 80
