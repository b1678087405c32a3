"""`resize` beside PyTorch's `interpolate`, alone and in the head of a segmentation network."""

import functools

import generate
import jax
import jax.numpy as jnp
import numpy as np
import pytest
import torch
from compare import training_step
from flax import nnx
from torch.nn import functional

import jaxops
import jaxops.nnx as layers

CALLS = [(mode, rank, {}) for mode in ("nearest", "nearest-exact") for rank in (1, 2, 3)]
CALLS += [
    (mode, rank, {"align_corners": aligned})
    for mode, rank in (("linear", 1), ("bilinear", 2), ("trilinear", 3), ("bicubic", 2))
    for aligned in (False, True)
]
CALLS += [(mode, 2, {"antialias": True}) for mode in ("bilinear", "bicubic")]


@pytest.mark.parametrize(
    "target", [{"size": (13, 3, 1)}, {"size": (1, 9, 8)}, {"scale": (1.7, 0.45, 3.0)}], ids=str
)
@pytest.mark.parametrize(("mode", "rank", "options"), CALLS, ids=str)
def test_values_and_gradients(mode, rank, options, target):
    ((key, amounts),), x = target.items(), generate.normal(2, 3, *(7, 9, 4)[:rank])
    given = torch.tensor(x, requires_grad=True)
    theirs = {key.replace("scale", "scale_factor"): amounts[:rank], "mode": mode, **options}
    expected = functional.interpolate(given, **theirs)
    cotangent = generate.normal(*expected.shape, seed=1)
    expected.backward(torch.tensor(cotangent))
    ours = {key: amounts[:rank], "method": mode, "axes": range(2, 2 + rank), **options}
    y, gradient = training_step(functools.partial(jaxops.resize, **ours))(x, cotangent)
    np.testing.assert_allclose(y, expected.detach(), atol=2e-5)
    np.testing.assert_allclose(gradient, given.grad, atol=5e-5)


BINS = (1, 2, 3, 6)


def their_head(x, branches, classifier):
    def up(y, size):
        return functional.interpolate(y, size, mode="bilinear", align_corners=True)

    pooled = [
        conv(functional.adaptive_avg_pool2d(x, n)) for n, conv in zip(BINS, branches, strict=True)
    ]
    return up(classifier(torch.cat([x, *(up(y.relu(), x.shape[2:]) for y in pooled)], 1)), (81, 97))


def ported(conv):
    ours = nnx.Conv(conv.in_channels, conv.out_channels, conv.kernel_size, rngs=nnx.Rngs(0))
    ours.kernel[...] = jnp.asarray(conv.weight.detach().permute(2, 3, 1, 0).numpy())
    ours.bias[...] = jnp.asarray(conv.bias.detach().numpy())
    return ours


def our_head(x, branches, classifier):
    up = layers.Resize(align_corners=True)
    pooled = [conv(jaxops.adaptive_avg_pool(x, n)) for n, conv in zip(BINS, branches, strict=True)]
    joined = jnp.concatenate([x, *(up(nnx.relu(y), size=x.shape[1:3]) for y in pooled)], -1)
    return up(classifier(joined), size=(81, 97))


def test_a_head_with_a_pooling_pyramid():
    torch.manual_seed(0)
    branches, classifier = (
        [torch.nn.Conv2d(8, 2, 1) for _ in BINS],
        torch.nn.Conv2d(16, 5, 3, padding=1),
    )
    x = generate.normal(2, 11, 13, 8)
    given = torch.tensor(x, requires_grad=True)
    expected = their_head(given.permute(0, 3, 1, 2), branches, classifier).permute(0, 2, 3, 1)
    expected.square().sum().backward()
    head = functools.partial(
        our_head, branches=[*map(ported, branches)], classifier=ported(classifier)
    )
    np.testing.assert_allclose(head(x), expected.detach(), atol=1e-5)
    np.testing.assert_allclose(jax.grad(lambda x: (head(x) ** 2).sum())(x), given.grad, atol=1e-3)
