"""Keeps AOTInductor from treating a module's buffer as a constant if the graph mutates it.

Constant folding replaces any buffer of one element, such as a cursor or a `TensorArray`'s length,
by its first value, so that later calls are silently wrong.
"""

from typing import Any

import torch
from torch.fx import Node

from torch_ext._compiler.patch_table import WRITTEN_BUFFERS
from torch_ext._compiler.writes import our_nodes


def _changes_a_buffer(lowering: Any) -> bool:
    if parent := getattr(lowering, "parent", None):  # only a subgraph's lowering has one
        return _changes_a_buffer(parent)
    return any(map(_is_written_buffer, lowering.module.graph.nodes))


def _is_written_buffer(node: Node) -> bool:
    copy = torch.ops.aten.copy_.default
    return node.op == "get_attr" and any(x.target is copy and x.args[0] is node for x in node.users)


@WRITTEN_BUFFERS.installer(needed_by=_changes_a_buffer)
def install() -> None:
    from torch._inductor.fx_passes.joint_graph import UniformValueConstantFolder as Folder

    deduce = Folder._deduce_value

    def deduce_unless_written(folder: Any, node: Node) -> Any:
        if _is_written_buffer(node) and our_nodes.holds_our_operators(folder.module):
            return folder.unknown_value
        return deduce(folder, node)

    Folder._deduce_value = deduce_unless_written  # type: ignore[method-assign,assignment]
