"""What acts on the whole process: `accelerate`, `python -m torch_ext run` and `empty_cache`.

This file imports nothing, because `run.py` has to start before torch is imported.
"""
