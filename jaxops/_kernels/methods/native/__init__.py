"""The CPU's methods with compiled kernels, whose C++ is in `src`."""
