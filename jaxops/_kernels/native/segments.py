"""The maxima of segments by scatters alone, on every platform that can store an array."""

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxops._kernels.algebra import NOWHERE, Op, widened
from jaxops._kernels.portable.base import Winners
from jaxops._kernels.portable.segments import Segments


class NativeSegments(Segments):
    extremes = Segments._folded_extremes

    def contest(self, op: Op, x: Array, mask: Array | None) -> tuple[Array, Winners]:
        # A scatter has one operand, so the winner is found by a second read. That must be of the
        # very same numbers.
        return self.store.reading(lambda x: self._by_matching(op, x, mask), x)

    def _by_matching(self, op: Op, x: Array, mask: Array | None) -> tuple[Array, Winners]:
        y = self.extremes(op, x, mask)
        (best,) = self.spread(op, (y,))
        ties = ~op.beats(widened(best), widened(x))
        ties = ties if mask is None else ties & mask
        first = self.scatter(Op.MIN, jnp.where(ties, self._positions(), NOWHERE))
        return y, (self.store(jnp.where(first == NOWHERE, np.int32(-1), first)),)
