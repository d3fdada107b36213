"""Tells which nodes and graphs are ours, so that the patches to Inductor leave all others alone."""

from collections.abc import Callable, Iterator
from typing import Any

import torch.fx.traceback
from torch.fx import GraphModule, Node

from torch_ext._compiler.writes.variants import FunctionalVariant

# The functional variant of each write, by the variant's own overload.
VARIANT_OF_OP: dict[Any, FunctionalVariant] = {}

# An annotation on the stock nodes that a fused write becomes.
_FUSED = "ext_fused_write"
_INDEX_PUT = (torch.ops.aten.index_put.default, torch.ops.aten.index_put_.default)


def mark_as_fused(decomposition: Callable[..., None]) -> Callable[..., None]:
    """Annotates the stock nodes of a write's decomposition, so that they count as that write."""

    def marked(*args: Any, **kwargs: Any) -> None:
        with torch.fx.traceback.annotate({_FUSED: True}):
            decomposition(*args, **kwargs)

    return marked


def is_our_write(node: Node) -> bool:
    is_fused = node.target in _INDEX_PUT and _FUSED in node.meta.get("custom", ())
    return is_fused or node.target in VARIANT_OF_OP


def holds_our_writes(module: GraphModule) -> bool:
    return any(map(is_our_write, _nodes_of(module)))


def holds_our_operators(module: GraphModule) -> bool:
    return any(
        is_our_write(node) or getattr(node.target, "namespace", None) == "ext"
        for node in _nodes_of(module)
    )


def is_lowering_our_writes(lowering: Any) -> bool:
    """`lowering` is Inductor's `GraphLowering`."""
    return holds_our_writes(lowering.module)


def _nodes_of(module: GraphModule) -> Iterator[Node]:
    """Yields the graph's nodes, and those in the bodies of its loops and branches."""
    for each in module.modules():
        if isinstance(each, GraphModule):
            yield from each.graph.nodes


def bases_of(node: Node) -> list[Node]:
    """Returns the nodes that one of our writes may overwrite, and none for any other node."""
    if node.target not in VARIANT_OF_OP:
        return node.all_input_nodes[:1] if is_our_write(node) else []
    views, operands = VARIANT_OF_OP[node.target].split(node.args)
    return [operands[position] for position in views]
