"""For eager calls: puts our callable behind `torch.ops.ext.*`, and lets them follow a fork."""

from torch_ext._core.registry import OPERATORS
from torch_ext._integrations.forking import end_threads_before_each_fork
from torch_ext._integrations.operator_calls import use_direct_entries

for _packet in dict.fromkeys(op.overloadpacket for op in OPERATORS):
    use_direct_entries(_packet)
end_threads_before_each_fork()
