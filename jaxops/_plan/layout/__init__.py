"""The plans of the ops that move elements about, and reduce none."""
