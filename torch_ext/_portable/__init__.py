"""Stands in for the native library, where it cannot be built or `TORCH_EXT_NATIVE` is 0."""
