"""With explicit sharding along a pooled axis, CPU devices receive only borders and results."""

import borders
import jax
import pytest
from jax.sharding import AxisType

pytestmark = pytest.mark.usefixtures("unoptimised")


@pytest.mark.parametrize("name", borders.CASES)
def test_what_a_device_receives(name):
    borders.check(name, jax.devices("cpu"), AxisType.Explicit)
