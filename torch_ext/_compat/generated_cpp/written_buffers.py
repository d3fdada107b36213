"""Keeps AOTInductor from taking a module's buffer for a constant, if the graph changes it.

It folds any buffer of one element, such as a cursor or a `TensorArray`'s length, into its first
value, so that later calls are silently wrong. Only graphs that hold our operators are changed.

Needed on torch 2.11 and 2.13, and not on 2.16. To tell, run `tests/contract/test_aoti.py` without
it. Without the hook, compiling such a graph with AOTInductor raises.
"""

from typing import Any

import torch
from torch.fx import Node

from torch_ext._compat import marks, private

_REFUSAL = "its operators cannot be compiled by AOTInductor beside a write to a module's buffer"


def keep_written_buffers_variable() -> None:
    with private.or_refuse_graphs(_REFUSAL, _changes_a_buffer):
        from torch._inductor.fx_passes.joint_graph import UniformValueConstantFolder as Folder

        deduce = Folder._deduce_value

        def deduce_unless_written(folder: Any, node: Node) -> Any:
            if _is_written_buffer(node) and marks.holds_our_operators(folder.module):
                return folder.unknown_value
            return deduce(folder, node)

        Folder._deduce_value = deduce_unless_written  # type: ignore[method-assign,assignment]


def _changes_a_buffer(lowering: Any) -> bool:
    if parent := getattr(lowering, "parent", None):  # only a subgraph's lowering has one
        return _changes_a_buffer(parent)
    return any(map(_is_written_buffer, lowering.module.graph.nodes))


def _is_written_buffer(node: Node) -> bool:
    copy = torch.ops.aten.copy_.default
    return node.op == "get_attr" and any(x.target is copy and x.args[0] is node for x in node.users)
