"""How JAX sees a kernel: its primitive, its derivative rules, and its compilation and sharding."""
