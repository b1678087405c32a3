"""The plain method: standard primitives only. The others override it, and are held to it."""
