"""One module per operator family: its typed functions and meta kernels."""
