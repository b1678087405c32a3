"""Arrays from other libraries and from files give the results of JAX's own."""

import jax.numpy as jnp
import numpy as np
import pytest

import jaxops


class Series:
    """What a pandas Series and a PyTorch tensor have in common."""

    def __init__(self, values):
        self.values = np.array(values)

    def __array__(self, dtype=None, copy=None):
        return np.asarray(self.values, dtype)

    def tolist(self):
        return self.values.tolist()


def big_endian(values):
    values = np.array(values)
    return values.astype(values.dtype.newbyteorder(">"))


each_container = pytest.mark.parametrize("wrap", [Series, big_endian, list, np.array])


@each_container
def test_wide_integers_do_not_wrap_into_range(wrap):
    x, wide = np.float32([1, 2, 4, 8]), wrap([0, 2**32, 1, 2**32 + 1])
    assert jaxops.segment_sum(x, wrap([0, -(2**32), 1, 1 - 2**32]), 2).tolist() == [1, 4]
    with pytest.raises(ValueError, match="-1"):
        jaxops.segment_sum(x, wide, 2)
    assert jaxops.max_unpool(x, wide, 2).tolist() == [1, 4]
    assert jaxops.reduce_sum(x, mask=wide) == 14
    for call in (jaxops.reduce_var, lambda lengths: jaxops.pool_lengths(lengths, 2)):
        with pytest.raises(ValueError, match="integers beyond int32"):
            call(wide)


@each_container
def test_every_array_argument(wrap):
    assert jaxops.avg_pool(wrap([1.0, 4.0]), 2, weights=wrap([2, 1]), mask=wrap([1, 1])) == 2
    padded = jaxops.pad(jnp.zeros((1, 1, 2)), [(1, 0)], value=wrap([3.0, 4.0]))
    assert padded.tolist() == [[[3, 4], [0, 0]]]
    means = jaxops.gem_pool(jnp.array([[[1.0, 1.0], [7.0, 7.0]]]), p=wrap([1, 2]))
    np.testing.assert_allclose(means, [[4, 5]], rtol=1e-6)
    assert jaxops.roi_align(jnp.ones((1, 4, 4, 1)), wrap([[0, 0, 0, 2, 2]]), 1) == 1


def test_a_masked_array_does_not_lose_its_mask():
    x, plain = np.ma.masked_array([1, 2, 1e20], [0, 0, 1]), np.ones(3)
    for call in (
        lambda: jaxops.reduce_mean(x),
        lambda: jaxops.reduce_mean([x, x]),
        lambda: jaxops.reduce_mean(x, mask=[0, 1, 1]),
        lambda: jaxops.pad(x, 1),
    ):
        with pytest.raises(TypeError, match=r"masked array.*x.data with mask="):
            call()
    for key in ("weights", "mask"):
        with pytest.raises(TypeError, match=f"{key} is a NumPy masked array"):
            jaxops.reduce_mean(plain, **{key: x > 0})
    assert jaxops.reduce_mean(x, mask=~x.mask) == jaxops.reduce_mean(x[:2]) == 1.5
