"""Eager calls of `torch.ops.ext.*` take the direct entries."""

from torch_ext._compat.operator_calls import use_direct_entries
from torch_ext._native import HAS_KERNELS
from torch_ext.ops.support.registry import OPERATORS

if HAS_KERNELS:
    for _packet in dict.fromkeys(op.overloadpacket for op in OPERATORS):
        use_direct_entries(_packet)
