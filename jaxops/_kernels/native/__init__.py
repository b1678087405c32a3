"""The TPU method: the windows and reductions that XLA has instructions for."""
