"""Which nodes of a graph share memory, and whether a write may overwrite that memory.

The graphs are Inductor's: functional, but for the calls that it has already made in place, and
the `copy_` at the end that *writes back* each input which the program changes.
"""

import operator
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch.fx import Node

_aten = torch.ops.aten

_READS_ONLY_THE_LAYOUT = (_aten.sym_size, _aten.sym_stride, _aten.sym_numel)

# On a node that is a write's result: the node whose memory it was written into.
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


def make_room(writes: Sequence[Node], bases_of: Callable[[Node], Sequence[Node]]) -> None:
    """Rewrites a functional graph so that `writes`, in order, can overwrite their bases.

    Inductor sinks each node to its first use, and drops the copies that a program makes before or
    after a write. Either would have the write copy its whole base.
    """
    marked = []
    for write in writes:
        for base, results in _with_results(write, bases_of(write)):
            _copy_views_back(write, base)
            root = root_of(base)
            # A base that is a view may be much smaller than what its readers need.
            is_whole = base is root or _OVERWRITES in base.meta
            is_written_input = is_whole and _changes_input(write, root)
            for old, reader in _later_readers(_sharers(root), write):
                if not _hoist(reader, write) and is_written_input and _hoist(old, write):
                    give_a_copy(reader, old, before=write)
            if not is_written_input:
                continue
            for result in results:
                result.meta[_OVERWRITES] = base
                marked.append(result)
    for result in marked:
        del result.meta[_OVERWRITES]  # later passes may still take the room away


def _copy_views_back(write: Node, base: Node) -> None:
    """For a write through `view(dtype)`, copies its result where that is viewed back.

    Inductor would run a later stock write in place on that view, and convert its values.
    """
    if root_of(base).meta["val"].dtype == base.meta["val"].dtype:
        return
    for view in _sharers(write):
        if view.target is _aten.view.dtype:
            for reader in list(view.users):
                give_a_copy(reader, view, before=view.next)


def _changes_input(write: Node, root: Node) -> bool:
    """If not, the program writes a copy of the input, and an error must leave the input alone."""
    write_back = write_back_of(root)
    return write_back is not None and write in needed_since(write, write_back)


def needed_since(start: Node, node: Node) -> set[Node]:
    """`node` and all that it is computed from, as far back as `start`."""
    needed, waiting = set(), [node]
    while waiting:
        each = waiting.pop()
        if each not in needed and each >= start:
            needed.add(each)
            waiting += each.all_input_nodes
    return needed


def _hoist(node: Node, write: Node) -> bool:
    """Moves `node`, and what it needs, to before `write`, unless it cannot run there."""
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
    if _later_readers(_sharers(root), write):
        return False
    if root.op == "call_function":
        # A loop that does not run hands back what it was given.
        return not any(x.target is torch.ops.higher_order.while_loop for x in root.all_input_nodes)
    write_back = write_back_of(root)
    if write_back is None or not _changes_input(write, root):
        return False
    # The results would be the input's memory, which the write-back changes and the caller keeps.
    sharers = {sharer for result in results for sharer in _sharers(result)}
    source: Any = write_back.args[1]
    if not sharers.isdisjoint(new_outputs):
        return False
    if source in sharers:
        return is_laid_out_like(source, root)
    readers = (user for node in sharers for user in node.users if reads(user, node))
    return not any(reader > write_back and reader.op != "output" for reader in readers)


def is_laid_out_like(node: Node, other: Node) -> bool:
    from torch.fx.experimental.symbolic_shapes import statically_known_true, sym_eq

    first, second = node.meta["val"], other.meta["val"]
    return statically_known_true(
        sym_eq((*first.shape, *first.stride()), (*second.shape, *second.stride()))
    )


def parent_of(node: Node) -> Node | None:
    """The node whose memory this one is, as a view or as the result of a call in place."""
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


def _sharers(node: Node) -> list[Node]:
    """The node, and all that descend from it through `parent_of`."""
    found = [node]
    for sharer in found:
        picks = [x for user in sharer.users for x in user.users if x.target is operator.getitem]
        found += [x for x in dict.fromkeys([*sharer.users, *picks]) if parent_of(x) is sharer]
    return found


def write_back_of(root: Node) -> Node | None:
    if root.op == "call_function":
        return None
    copies = [x for x in root.users if x.target is _aten.copy_.default and x.args[0] is root]
    return max(copies, default=None)


def _later_readers(sharers: Sequence[Node], write: Node) -> list[tuple[Node, Node]]:
    """Each sharer whose old contents a node after `write` needs, with that node."""
    write_back = write_back_of(sharers[0])
    return [
        (sharer, user)
        for sharer in sharers
        for user in sharer.users
        if user > write and reads(user, sharer) and (write_back is None or user <= write_back)
    ]


def reads(user: Node, node: Node) -> bool:
    if user.target is _aten.copy.default or (
        user.target is _aten.copy_.default and user is write_back_of(node)
    ):
        return user.args[1] is node
    is_view = user.target is operator.getitem or getattr(user.target, "is_view", False)
    return not is_view and getattr(user.target, "overloadpacket", 0) not in _READS_ONLY_THE_LAYOUT
