"""Builds and loads the native library."""
