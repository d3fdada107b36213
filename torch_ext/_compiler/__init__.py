"""What `torch.compile` and `torch.export` need beyond meta kernels. No eager call runs this code.

`writes/` and `fusion.py` are permanent passes. `patches/` and `aoti/` work around PyTorch's faults.
"""
