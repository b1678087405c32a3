"""The arithmetic. Kernels take arrays and a plan, never a user's raw arguments."""
