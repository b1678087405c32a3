"""The ways to carry out each kind of plan: a plain one, and those that a platform runs faster."""
