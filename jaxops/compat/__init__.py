"""Other frameworks' names, translated onto jaxops: `flax`, `bigdl` and `dl4j`."""

from jaxops.compat import bigdl, dl4j, flax

__all__ = ["bigdl", "dl4j", "flax"]
