"""Restores the copies that Inductor has dropped but that a graph with mutations needs.

Inductor removes a `clone` or a `copy` as if the graph were functional, and afterwards runs some
operators in place. A node that read the copy then reads memory that has changed. For example,
`backup.copy_(cache)` before a write to `cache` ends up reading `cache` after that write.

A restored copy is lazy, so Inductor materializes it only if its source is about to be mutated.
"""

import operator
from collections.abc import Sequence
from typing import Any

import torch
from torch.fx import Graph, Node, map_arg

from torch_ext._compiler.writes.aliasing import (
    give_a_copy,
    is_laid_out_like,
    needed_since,
    parent_of,
    reads,
    root_of,
    write_back_of,
)
from torch_ext._compiler.writes.our_nodes import bases_of

_aten = torch.ops.aten

# Inductor may run these in place on their first argument.
_REINPLACED = (
    *(_aten.index_put.default, _aten._unsafe_index_put.default),
    *(_aten.slice_scatter.default, _aten.select_scatter.default),
    *(_aten.diagonal_scatter.default, _aten.as_strided_scatter.default),
)


def restore(graph: Graph, new_outputs: Sequence[Any]) -> None:
    """`new_outputs` are the graph's outputs that must not share an input's memory."""
    _copy_overlapping_operands(graph)
    memory = _memory_of_each(graph)
    for output in dict.fromkeys(x for x in new_outputs if isinstance(x, Node)):
        if write_back_of(memory[output]) is not None:
            give_a_copy(graph.output_node(), output, before=output.next)
    for node in graph.find_nodes(op="call_function", target=_aten.copy_.default):
        if write_back_of(node.args[0]) == node:
            _copy_for_later_readers(node, memory)


def _copy_overlapping_operands(graph: Graph) -> None:
    """Handles a shift such as `x[1:] = x[:-1].clone()`, which would read what it has written."""
    for node in [x for x in graph.nodes if x.target in _REINPLACED]:
        destination: Any = node.args[0]
        operands: list[Node] = []
        map_arg(node.args[1:], operands.append)
        for operand in dict.fromkeys(operands):
            if root_of(operand) is root_of(destination):
                give_a_copy(node, operand, before=node)
        node.update_arg(0, destination)  # the loop replaces it if it is an operand too


def _memory_of_each(graph: Graph) -> dict[Node, Node]:
    """Maps each node to the one whose buffer it would use if every operator ran in place."""
    memory: dict[Node, Node] = {}
    for node in graph.nodes:
        first: Any = node.args[0] if node.args else None
        if node.target is _aten.copy_.default:
            parent = node  # whoever reads a write-back wants the input's new contents
        elif node.target in _REINPLACED:
            parent = first
        elif node.target is operator.getitem and (bases := bases_of(first)):
            parent = bases[node.args[1]]
        elif node.target is operator.getitem and (bases := first.kwargs.get("_all_bases")):
            # `auto_functionalized_v2` returns the bases that it mutates after its own results.
            from_end = node.args[1] - len(first.meta["val"])
            parent = bases[from_end] if -from_end <= len(bases) else node
        elif len(bases := bases_of(node)) == 1:
            parent = bases[0]
        else:
            parent = parent_of(node) or node
        memory[node] = memory.get(parent, node)
    return memory


def _copy_for_later_readers(write_back: Node, memory: dict[Node, Node]) -> None:
    """Gives a copy to each node that runs after the write-back and needs the old contents."""
    changed: Any = write_back.args[0]
    source: Any = write_back.args[1]
    # A node that reads the write-back's own source sees the same values before and after it.
    final = root_of(source) if is_laid_out_like(source, changed) else None
    for old in [node for node, owner in memory.items() if owner is changed]:
        readers = [x for x in old.users if x > write_back and x.op != "output" and reads(x, old)]
        if not readers or root_of(old) is final:
            continue
        for view in sorted(needed_since(write_back, old) - {write_back}):
            write_back.prepend(view)
        for reader in readers:
            give_a_copy(reader, old, before=write_back)
