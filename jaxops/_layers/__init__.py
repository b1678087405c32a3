"""What the NNX and linen layers share. Nothing here imports Flax."""
