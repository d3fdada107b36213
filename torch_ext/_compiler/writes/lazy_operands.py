"""Makes Inductor compute an operand before the mutation that would change what the operand reads.

Inductor inlines a pointwise operand into the loop that mutates. It realizes the operand first if it
sees that it reads the destination, but it misses the two cases here. This runs after reinplacing.
"""

import operator
from typing import Any

import torch
from torch.fx import Graph, Node

from torch_ext._compiler.writes.aliasing import give_a_copy, needed_since, root_of
from torch_ext._compiler.writes.our_nodes import bases_of

_aten = torch.ops.aten


def compute_before_mutations(graph: Graph) -> None:
    for node in list(graph.nodes):
        if node.target is _aten.copy_.default:
            _copy_viewed_source(node)
        elif node.target is _aten.index_put_.default:
            _realize_indices(node)


def _copy_viewed_source(copy: Node) -> None:
    """Handles a view of a pending computation, as in `x.copy_(x.flatten()[order].view_as(x))`."""
    source: Any = copy.args[1]
    root = root_of(source)
    writer = root.all_input_nodes[0] if root.target is operator.getitem else root
    if root is not source and root.op == "call_function" and not bases_of(writer):
        give_a_copy(copy, source, before=copy)


def _realize_indices(index_put: Node) -> None:
    """Handles an index that is computed from the tensor that is being written."""
    destination: Any = index_put.args[0]
    indices: Any = index_put.args[1]
    root, graph = root_of(destination), index_put.graph

    def realized(index: Node | None) -> Node | None:
        if index is None or root not in needed_since(root, index):
            return index
        with graph.inserting_before(index_put):
            node = graph.call_function(torch.ops._inductor_test.realize.default, (index,))
        node.meta["val"] = index.meta["val"].clone()
        return node

    index_put.update_arg(1, list(map(realized, indices)))
