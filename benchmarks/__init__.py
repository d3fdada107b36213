"""Measures torch_ext beside its peers: `python -m benchmarks --help`."""
