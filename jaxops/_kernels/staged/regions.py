"""Boxes on CPU, one at a time: each pays for its own size alone, and stays in the cache."""

from typing import Any

import jax
from jax import Array, lax

from jaxops._kernels.native.regions import NativeRegions
from jaxops._kernels.portable.regions import Boxes, Slopes


def _one_by_one(arrays: Any) -> Any:
    return jax.tree.map(lambda a: a[:, None], arrays)


class StagedRegions(NativeRegions):
    def blend(self, x: Array, boxes: Boxes, slopes: Slopes) -> Array:
        flat, taps = lax.collapse(x, 0, 3), self.taps(boxes, slopes)
        if taps[0].tiles is None:  # one loop over all the boxes runs on every core
            return self.blend_some(flat, boxes.image, *taps)
        return lax.map(
            lambda box: self.blend_some(flat, *box)[0], _one_by_one((boxes.image, *taps))
        )

    def unblend(self, g: Array, boxes: Boxes, slopes: Slopes) -> Array:
        each = _one_by_one((g, boxes.image, *self.taps(boxes, slopes)))
        flat, _ = lax.scan(
            lambda flat, box: (self.unblend_some(flat, *box), None), self.blank(g), each
        )
        return flat.reshape(self.plan.shape)
