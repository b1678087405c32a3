"""A random hunt for wrong answers, which draws an op, its input and its contexts all at once."""
