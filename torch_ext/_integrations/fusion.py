"""Has Inductor ask, call by call, whether it gets a decomposition to fuse or keeps our kernel."""

from torch.fx import Node

from torch_ext._compat.patterns import fuse_when
from torch_ext._compat.writes import fuse_write_when
from torch_ext.ops.support.fusing import FUSES_WITH_INPUTS
from torch_ext.ops.support.registry import OPERATORS

_RULES = {op: operator.fuses for op, operator in OPERATORS.items() if operator.fuses}


def _fuses(node: Node) -> bool:
    # Inductor meets a consumer before its producers, so those are judged first, in one sweep.
    if FUSES_WITH_INPUTS not in node.meta:
        for each in node.graph.nodes:
            if each.target in _RULES:
                each.meta[FUSES_WITH_INPUTS] = _RULES[each.target](each, ask_consumers=False)
    return _RULES[node.target](node, ask_consumers=True)


for _operator in OPERATORS.values():
    if _operator.fuses:
        fuse_when(_operator.op, _fuses, _operator.decomposition)
    if _operator.write_fuses:
        fuse_write_when(_operator.op, _operator.write_fuses, _operator.decomposition)
