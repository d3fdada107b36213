"""Sets up eager calls: a faster path behind `torch.ops.ext.*`, and OpenMP after a fork."""

from torch_ext._core.registry import OPERATORS
from torch_ext._integrations.forking import end_threads_before_each_fork
from torch_ext._integrations.operator_calls import use_direct_entries

for _packet in dict.fromkeys(op.overloadpacket for op in OPERATORS):
    use_direct_entries(_packet)
end_threads_before_each_fork()
