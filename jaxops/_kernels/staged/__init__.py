"""The CPU method: short elementwise loops that LLVM vectorises, with a fence between them."""
