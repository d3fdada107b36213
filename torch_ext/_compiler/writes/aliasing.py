"""Tells which nodes of a graph share memory, and whether a write may overwrite that memory.

The graphs are Inductor's post-grad graphs. They are functional, apart from calls that reinplacing
has made in place, and from the *write-backs*: the `copy_` nodes at the end, which store the new
contents of each input that the program mutates. A node's *root* is the node that owns its memory.
"""

import operator
from collections.abc import Sequence
from typing import Any

import torch
from torch.fx import Graph, Node

from torch_ext._compiler.writes.our_nodes import bases_of, is_our_write

_aten = torch.ops.aten

_READS_ONLY_THE_LAYOUT = (_aten.sym_size, _aten.sym_stride, _aten.sym_numel)

# A key of `Node.meta`. For a write's result, it gives the node whose memory was overwritten.
_OVERWRITES = "ext_overwrites"


def claim_for_overwriting(write: Node, bases: Sequence[Node], new_outputs: Sequence[Any]) -> bool:
    """Whether `write` may put its results in `bases`. If so, later questions assume that it did.

    `new_outputs` are the graph's outputs that must not share an input's memory.
    """
    pairs = _with_results(write, bases)
    if len(set(map(root_of, bases))) < len(bases):
        return False
    if not all(_may_overwrite(write, base, results, new_outputs) for base, results in pairs):
        return False
    for base, results in pairs:
        for result in results:
            result.meta[_OVERWRITES] = base
    return True


def move_reads_before_writes(graph: Graph) -> None:
    """Rewrites a functional graph so that our writes can overwrite their bases.

    Inductor sinks each node to its first use, and drops the copies that a program makes around a
    write. Either leaves a read of the old contents after the write, which would then have to copy
    its whole base. Such a read is moved ahead of the write, or is given a copy of what it reads.
    """
    marked = []
    for write in list(filter(is_our_write, graph.nodes)):
        for base, results in _with_results(write, bases_of(write)):
            _copy_views_back(write, base)
            root = root_of(base)
            # If the base is only a view, copying it may be cheaper than copying for its readers.
            is_whole = base is root or _OVERWRITES in base.meta
            is_written_input = is_whole and _changes_input(write, root)
            for old, reader in _later_readers(_aliases(root), write):
                if not _hoist(reader, write) and is_written_input and _hoist(old, write):
                    give_a_copy(reader, old, before=write)
            if not is_written_input:
                continue
            for result in results:
                result.meta[_OVERWRITES] = base
                marked.append(result)
    for result in marked:
        del result.meta[_OVERWRITES]  # the lowering decides, after the later passes


def _copy_views_back(write: Node, base: Node) -> None:
    """After a write through `view(dtype)`, copies the result where it gets its dtype back.

    Otherwise Inductor would run a later stock write in place on that view, and cast its values.
    """
    if root_of(base).meta["val"].dtype == base.meta["val"].dtype:
        return
    for view in _aliases(write):
        if view.target is _aten.view.dtype:
            for reader in list(view.users):
                give_a_copy(reader, view, before=view.next)


def _changes_input(write: Node, root: Node) -> bool:
    """Whether the write reaches the input. If not, it is to a copy that Inductor has dropped."""
    write_back = write_back_of(root)
    return write_back is not None and write in needed_since(write, write_back)


def needed_since(start: Node, node: Node) -> set[Node]:
    """Returns `node` and all that it is computed from, as far back as `start`."""
    needed, waiting = set(), [node]
    while waiting:
        each = waiting.pop()
        if each not in needed and each >= start:
            needed.add(each)
            waiting += each.all_input_nodes
    return needed


def _hoist(node: Node, write: Node) -> bool:
    """Moves `node` and its inputs before `write`. Returns False if they cannot run there."""
    needed = needed_since(write, node)
    if write in needed or any(each.is_impure() for each in needed):
        return False
    passed = write
    while passed < node:
        if getattr(getattr(passed.target, "_schema", None), "is_mutable", False):
            return False
        passed = passed.next
    for each in sorted(needed):
        write.prepend(each)
    return True


def give_a_copy(reader: Node, source: Node, before: Node) -> None:
    with source.graph.inserting_before(before):
        copy = source.graph.call_function(_aten.clone.default, (source,))
    copy.meta["val"] = source.meta["val"].clone()
    reader.replace_input_with(source, copy)


def _with_results(write: Node, bases: Sequence[Node]) -> list[tuple[Node, list[Node]]]:
    if len(bases) == 1:
        return [(bases[0], [write])]
    return [(base, [x for x in write.users if x.args[1] == at]) for at, base in enumerate(bases)]


def _may_overwrite(
    write: Node, base: Node, results: Sequence[Node], new_outputs: Sequence[Any]
) -> bool:
    root = root_of(base)
    if _later_readers(_aliases(root), write):
        return False
    if root.op == "call_function":
        # A loop with no iterations returns its own inputs, which others may still read.
        return not any(x.target is torch.ops.higher_order.while_loop for x in root.all_input_nodes)
    write_back = write_back_of(root)
    if write_back is None or not _changes_input(write, root):
        return False
    # The results would alias the input, which the write-back changes and the caller keeps.
    aliases = {alias for result in results for alias in _aliases(result)}
    source: Any = write_back.args[1]
    if not aliases.isdisjoint(new_outputs):
        return False
    if source in aliases:
        return is_laid_out_like(source, root)
    readers = (user for node in aliases for user in node.users if reads(user, node))
    return not any(reader > write_back and reader.op != "output" for reader in readers)


def is_laid_out_like(node: Node, other: Node) -> bool:
    from torch.fx.experimental.symbolic_shapes import statically_known_true, sym_eq

    first, second = node.meta["val"], other.meta["val"]
    return statically_known_true(
        sym_eq((*first.shape, *first.stride()), (*second.shape, *second.stride()))
    )


def parent_of(node: Node) -> Node | None:
    """Returns the node that this one aliases, as a view or as an in-place call's result."""
    if _OVERWRITES in node.meta:
        return node.meta[_OVERWRITES]
    first: Any = node.args[0] if node.args else None
    if node.target is operator.getitem:
        return first if _returns_an_alias(first) else None
    return first if _returns_an_alias(node) else None


def _returns_an_alias(node: Node) -> bool:
    returns = getattr(getattr(node.target, "_schema", None), "returns", ())
    return node.target is _aten._unsafe_view.default or any(x.alias_info for x in returns)


def root_of(node: Node) -> Node:
    while (parent := parent_of(node)) is not None:
        node = parent
    return node


def _aliases(node: Node) -> list[Node]:
    """Returns the node, and every later node that aliases it."""
    found = [node]
    for alias in found:
        picks = [x for user in alias.users for x in user.users if x.target is operator.getitem]
        found += [x for x in dict.fromkeys([*alias.users, *picks]) if parent_of(x) is alias]
    return found


def write_back_of(root: Node) -> Node | None:
    if root.op == "call_function":
        return None
    copies = [x for x in root.users if x.target is _aten.copy_.default and x.args[0] is root]
    return max(copies, default=None)


def _later_readers(aliases: Sequence[Node], write: Node) -> list[tuple[Node, Node]]:
    """Returns a pair of an alias and its user for each read of old contents after `write`."""
    write_back = write_back_of(aliases[0])
    return [
        (alias, user)
        for alias in aliases
        for user in alias.users
        if user > write and reads(user, alias) and (write_back is None or user <= write_back)
    ]


def reads(user: Node, node: Node) -> bool:
    if user.target is _aten.copy.default or (
        user.target is _aten.copy_.default and user is write_back_of(node)
    ):
        return user.args[1] is node
    is_view = user.target is operator.getitem or getattr(user.target, "is_view", False)
    return not is_view and getattr(user.target, "overloadpacket", 0) not in _READS_ONLY_THE_LAYOUT
