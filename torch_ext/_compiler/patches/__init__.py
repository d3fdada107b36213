"""Workarounds for faults in Dynamo and Inductor, one to a file. `patch_table.py` lists them all."""
