"""Axes, geometry, shapes and errors, in plain Python. Nothing here imports JAX.

Each op has an options class, parsed from the user's arguments alone, and a plan, made from the
options and an input shape. Both are hashable: a plan is its program's static argument.
"""
