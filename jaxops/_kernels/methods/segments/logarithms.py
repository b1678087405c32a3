"""Products of floats over segments, as sums of integers, which a scatter can add.

The integers hold logarithms in fixed point. Their sum is the same in any order, so a GPU gives the
same product each time. All of this needs 64-bit mode.
"""

from collections.abc import Callable

import jax.numpy as jnp
import numpy as np

from jaxops._kernels.core.monoids import Parts
from jaxops._kernels.statistics.products import (
    FAR,
    INFINITE,
    SEVERAL,
    ZERO,
    Factors,
    Product,
    flagged,
)

# The first integer has the sign in its top bit, where two negative factors cancel. The bits below
# hold the logarithm, whose whole part is at most 2 ** 7 for each factor.
SIGN, ROOM = np.int64(-(2**63)), 62 - 7
# A double has no more digits of the logarithm than this.
MOST_DIGITS = 44
# The second integer counts the zeros and the infinities in fields of this many bits. NaN counts as
# both, and is also counted in the two bits that are left.
FIELD = 31


def merged_factors(
    add_each: Callable[[Parts], Parts], monoid: Factors, parts: Parts, most: int
) -> Parts:
    """What merging the lifted `parts` gives, for groups of at most so many factors."""
    regular, flags = (parts[0], parts[2]) if monoid.has_flags else flagged(parts[0])
    digits = min(ROOM - most.bit_length(), MOST_DIGITS)
    logarithm = jnp.round(jnp.log2(abs(regular).astype(np.float64)) * 2.0**digits).astype(np.int64)
    kinds = flags & ZERO > 0, flags & INFINITE > 0, flags == ZERO | INFINITE
    counts = sum(kind.astype(np.int64) << FIELD * number for number, kind in enumerate(kinds))
    total, counts = add_each((logarithm + jnp.where(regular < 0, SIGN, 0), jnp.asarray(counts)))

    logarithm = total << 1 >> 1
    fraction = (logarithm & (2**digits - 1)).astype(np.float64) * 2.0**-digits
    mantissa = jnp.where(total == logarithm, 1.0, -1.0) * jnp.exp2(fraction)
    exponent = jnp.clip(logarithm >> digits, -FAR, FAR).astype(np.int32)
    zeros, infinities, nans = (counts >> FIELD * number & (2**FIELD - 1) for number in range(3))
    are_several = (zeros > 1) | (infinities > 1) | ((zeros + infinities == 2) & (nans == 0))
    found = zip((zeros > 0, infinities > 0, are_several), (ZERO, INFINITE, SEVERAL), strict=True)
    flags = jnp.asarray(sum(is_set.astype(flags.dtype) * flag for is_set, flag in found))

    mantissa, rough = mantissa.astype(np.float32), exponent.astype(np.float32)
    if monoid.has_flags:
        return (mantissa, exponent, flags, rough)[: len(parts)]
    return (Product.with_specials(mantissa, flags), exponent, rough)[: len(parts)]
