"""What the CPU's windows, bins and borders share."""

from collections.abc import Callable
from typing import Any

import jax

from jaxops._kernels.portable.base import Method


class StoresItsResult(Method):
    def run(self, body: Callable[..., Any], *arrays: Any) -> Any:
        # Left open, it is computed again inside each of its readers, in whatever order those read.
        # Behind a transpose, as in a convolution's gradient, that is ten times slower.
        results = body(self, *arrays)
        first = jax.tree.leaves(results)[0]
        stored = self.store(first)  # for each of its uses, or the fence would copy it
        return jax.tree.map(lambda result: stored if result is first else result, results)
