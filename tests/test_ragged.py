"""Each sequence of a padded batch gets what it would alone."""

import itertools

import jax
import numpy as np
import pytest
import reference

import jaxops


@pytest.mark.parametrize("padding", ["valid", "same", "causal", (0, 1), (2, 7)])
def test_lengths_are_those_of_each_sequence_alone(padding):
    lengths = np.arange(12, dtype=np.uint8).reshape(3, 4)
    for k, s, d, ceil_mode in itertools.product((1, 4), (1, 3), (1, 3), (False, True)):
        found = jaxops.pool_lengths(
            lengths, k, strides=s, dilation=d, padding=padding, ceil_mode=ceil_mode
        )
        expected = [
            n and len(reference.window_taps(n, k, s, d, padding, ceil_mode)) for n in range(12)
        ]
        assert found.ravel().tolist() == expected


def test_lengths_may_be_traced_and_as_long_as_int32_allows():
    halved = jax.jit(lambda lengths: jaxops.pool_lengths(lengths, [2], padding="same"))
    assert halved(np.int32([2**31 - 1, 7, -3])).tolist() == [2**30, 4, 0]
    assert jaxops.pool_lengths(7, 3, strides=2) == 3


@pytest.mark.parametrize(
    ("lengths", "window", "message"),
    [([7.0], 3, "lengths has dtype float32"), ([7], (3, 3), "2 entries")],
)
def test_bad_lengths_and_windows(lengths, window, message):
    with pytest.raises((ValueError, TypeError), match=f"^pool_lengths: .*{message}"):
        jaxops.pool_lengths(lengths, window)


def test_a_mask_with_a_least_count():
    mask = np.arange(9) < np.array([[7], [9]])
    counts = [jaxops.pool_mask(mask, (2, 9, 5), 3, strides=2, min_count=n).sum(1) for n in (1, 3)]
    assert np.array(counts).tolist() == [[4, 4], [3, 4]]
