"""The reductions, each written once for every kind of group."""
