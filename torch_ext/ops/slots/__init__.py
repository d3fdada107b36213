"""The operators that read and write the slots of an array, such as a KV cache.

A slot is the slice of the array at one position along `dim`. An operator that indexes "per row"
has a separate index for each position of dim 0.
"""
