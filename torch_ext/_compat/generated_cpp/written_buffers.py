"""Keeps AOTInductor from taking a module's buffer for a constant, if the graph changes it.

It folds any buffer of one element, such as a cursor or a `TensorArray`'s length, into its first
value, so that later calls are silently wrong. Only graphs that hold our operators are changed.

Needed on torch 2.11 and 2.13, and not on 2.16. To tell, run `tests/contract/test_aoti.py` without
it. Without the hook there is a warning.
"""

from typing import Any

import torch
from torch.fx import Node

from torch_ext._compat import loops, private


def keep_written_buffers_variable() -> None:
    with private.or_warn("AOTInductor may ignore writes to a module's buffer of one element"):
        from torch._inductor.fx_passes.joint_graph import UniformValueConstantFolder as Folder

        deduce = Folder._deduce_value

        def deduce_unless_written(folder: Any, node: Node) -> Any:
            if _is_written_buffer(node) and loops.holds_our_operators(folder.module):
                return folder.unknown_value
            return deduce(folder, node)

        Folder._deduce_value = deduce_unless_written  # type: ignore[method-assign,assignment]


def _is_written_buffer(node: Node) -> bool:
    copy = torch.ops.aten.copy_.default
    return node.op == "get_attr" and any(x.target is copy and x.args[0] is node for x in node.users)
