"""What the package needs from PyTorch's private API, one workaround to a file.

Each says which fault it mends, and what happens without it. None is needed by an eager call.
"""
