"""The most frequent value of each group, and the smallest among equally frequent ones."""

from jaxops._kernels.core.dtypes import own_dtype
from jaxops._kernels.groups.modes import mode
from jaxops._kernels.reductions.record import direct

MODE = direct(mode, dtype=own_dtype, has_running_form=False)
