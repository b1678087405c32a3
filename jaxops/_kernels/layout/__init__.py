"""The ops that move elements about, and do not reduce them."""
