"""The GPU method: as few kernels as can be, since each costs a pass over memory."""
