"""How JAX sees an op: its primitive, its derivative rules, and its compilation and sharding."""
