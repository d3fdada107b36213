"""What every other folder builds on: the loaded library, the registry and the shared checks.

This file imports nothing, because `reimport.py` has to run before the library is loaded.
"""
