"""The benchmark of each operator, on the cases in `benchmarks/cases/`."""
