"""Tells which nodes and graphs are ours, so that the patches to Inductor leave all others alone."""

from collections.abc import Callable, Iterator
from typing import Any

import torch.fx.traceback
from torch.fx import GraphModule, Node

from torch_ext._compat.twins import Twin

UNSAFE_WRITES = "its writes cannot be compiled by Inductor"

# The functional variant of each write, by its operator.
TWIN_OF_OP: dict[Any, Twin] = {}

# An annotation on the stock nodes that a fused write becomes.
_FUSED = "ext_fused_write"
_INDEX_PUT = (torch.ops.aten.index_put.default, torch.ops.aten.index_put_.default)


def mark_as_fused(decomposition: Callable[..., None]) -> Callable[..., None]:
    """Has the stock nodes of a write's decomposition count as that write."""

    def marked(*args: Any, **kwargs: Any) -> None:
        with torch.fx.traceback.annotate({_FUSED: True}):
            decomposition(*args, **kwargs)

    return marked


def is_our_write(node: Node) -> bool:
    is_fused = node.target in _INDEX_PUT and _FUSED in node.meta.get("custom", ())
    return is_fused or node.target in TWIN_OF_OP


def holds_our_writes(module: GraphModule) -> bool:
    return any(map(is_our_write, _nodes_of(module)))


def holds_our_operators(module: GraphModule) -> bool:
    return any(
        is_our_write(node) or getattr(node.target, "namespace", None) == "ext"
        for node in _nodes_of(module)
    )


def is_lowering_our_writes(lowering: Any) -> bool:
    """For Inductor's `GraphLowering`."""
    return holds_our_writes(lowering.module)


def _nodes_of(module: GraphModule) -> Iterator[Node]:
    """With those in the bodies of its loops and branches."""
    for each in module.modules():
        if isinstance(each, GraphModule):
            yield from each.graph.nodes
