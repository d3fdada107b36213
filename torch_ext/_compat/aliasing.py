"""Which nodes of a graph share memory, and whether a write may overwrite that memory.

The graphs are Inductor's: functional, but for the calls that it has already made in place, and
the `copy_` at the end that *writes back* each input which the program changes.
"""

import operator
from collections.abc import Sequence
from typing import Any

import torch
from torch.fx import Node
from torch.fx.experimental.symbolic_shapes import statically_known_true, sym_eq

_aten = torch.ops.aten

_READS_ONLY_THE_LAYOUT = (_aten.sym_size, _aten.sym_stride, _aten.sym_numel)

# On a node that is a write's result: the node whose memory it was written into.
_OVERWRITES = "ext_overwrites"


def claim_for_overwriting(write: Node, bases: Sequence[Node], new_outputs: Sequence[Any]) -> bool:
    """Whether `write` may put its results in `bases`. If so, later questions assume that it did.

    `new_outputs` are the graph's outputs that must not share an input's memory.
    """
    results = [[write]] if len(bases) == 1 else [_picks(write, at) for at in range(len(bases))]
    pairs = list(zip(bases, results, strict=True))
    if len(set(map(_root, bases))) < len(bases):
        return False
    if not all(_may_overwrite(write, base, nodes, new_outputs) for base, nodes in pairs):
        return False
    for base, nodes in pairs:
        for node in nodes:
            node.meta[_OVERWRITES] = base
    return True


def hoist_readers(base: Node, write: Node) -> None:
    """Moves what reads the old contents of `base` to before `write`, if it does not depend on it.

    Inductor sinks each node to its first use, which would make the write copy its base.
    """
    for reader in _later_readers(_sharers(_root(base)), write):
        needed, waiting = set(), [reader]
        while waiting:
            node = waiting.pop()
            if node not in needed and node >= write:
                needed.add(node)
                waiting += node.all_input_nodes
        if write not in needed and not any(node.is_impure() for node in needed):
            for node in sorted(needed):
                write.prepend(node)


def _may_overwrite(
    write: Node, base: Node, results: Sequence[Node], new_outputs: Sequence[Any]
) -> bool:
    root = _root(base)
    if _later_readers(_sharers(root), write):
        return False
    if root.op == "call_function":
        # A loop that does not run hands back what it was given.
        return not any(x.target is torch.ops.higher_order.while_loop for x in root.all_input_nodes)
    write_back = _write_back(root)
    if write_back is None or write_back < write:
        return False
    # The results would be the input's memory, which the write-back changes and the caller keeps.
    sharers = {sharer for result in results for sharer in _sharers(result)}
    source: Any = write_back.args[1]
    return (
        sharers.isdisjoint(new_outputs)
        and not any(x > write_back and x.op != "output" for node in sharers for x in node.users)
        and (source not in sharers or _is_laid_out_like(source, root))
    )


def _is_laid_out_like(node: Node, other: Node) -> bool:
    first, second = node.meta["val"], other.meta["val"]
    return statically_known_true(
        sym_eq((*first.shape, *first.stride()), (*second.shape, *second.stride()))
    )


def _picks(node: Node, position: int) -> list[Node]:
    return [user for user in node.users if user.args[1] == position]


def _parent(node: Node) -> Node | None:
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


def _root(node: Node) -> Node:
    while (parent := _parent(node)) is not None:
        node = parent
    return node


def _sharers(node: Node) -> list[Node]:
    """The node, and all that descend from it through `_parent`."""
    found = [node]
    for sharer in found:
        picks = [x for user in sharer.users for x in user.users if x.target is operator.getitem]
        found += [x for x in dict.fromkeys([*sharer.users, *picks]) if _parent(x) is sharer]
    return found


def _write_back(root: Node) -> Node | None:
    if root.op == "call_function":
        return None
    copies = [x for x in root.users if x.target is _aten.copy_.default and x.args[0] is root]
    return max(copies, default=None)


def _later_readers(sharers: Sequence[Node], write: Node) -> list[Node]:
    """The nodes after `write` that need the old contents."""
    write_back = _write_back(sharers[0])
    return [
        user
        for sharer in sharers
        for user in sharer.users
        if user > write and _reads(user, sharer) and (write_back is None or user <= write_back)
    ]


def _reads(user: Node, node: Node) -> bool:
    if user.target is _aten.copy.default or user is _write_back(node):
        return user.args[1] is node
    is_view = user.target is operator.getitem or getattr(user.target, "is_view", False)
    return not is_view and getattr(user.target, "overloadpacket", 0) not in _READS_ONLY_THE_LAYOUT
