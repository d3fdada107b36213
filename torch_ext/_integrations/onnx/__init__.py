"""Translates a call to ONNX, by running its decomposition on fake tensors and recording each step.

The exporter could translate the stock operators itself, but it drops assertions, rounds Python
floats to float32, and uses ONNX operators that lose bits or lack dtypes in ONNX Runtime.

`registration.py` imports the rest only when a program exports, since that needs onnxscript.
"""
