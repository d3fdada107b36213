"""The operators: their public functions, checks, meta kernels, decompositions and rules."""
