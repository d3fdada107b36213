"""Translates our operators to ONNX, by running each call's decomposition on fake tensors.

Each ATen operator that the decomposition calls is recorded as ONNX nodes, by a rule of ours. The
exporter could translate those operators itself, but it drops assertions, rounds Python floats to
float32, and uses ONNX operators that lose bits or lack dtypes in ONNX Runtime.

- `registration` and `exporter` hook into the exporter. The other modules need onnxscript, so they
  are imported only when a program is exported.
- `translation` records one call, on the fake tensors from `arguments`, into a `graph.Graph`.
- `rules` maps ATen operators to ONNX nodes, and `stand_ins` rewrites those without a direct rule.
- `writes` handles the in-place operators, and `state` raises if they mutate a module's buffer.
"""
