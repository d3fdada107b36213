"""Decides, call by call, whether Inductor gets a decomposition to fuse or keeps our kernel.

An operator that can refuse a value always keeps its kernel, so its error stays an exception.
"""

import operator
from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor
from torch.fx import Node
from torch.fx.experimental.symbolic_shapes import free_unbacked_symbols, statically_known_true

from torch_ext._compat.patterns import fuse_when
from torch_ext._compat.writes import fuse_write_when
from torch_ext._stock import TABLE
from torch_ext.ops.overlap import may_overlap_itself

# Inductor makes a loop for each part, and on a GPU fuses no more than this many with a consumer.
FEW_PARTS = 8

# Below this, calling a kernel from compiled code costs more than even a poor loop.
SMALL_BYTES = 32 << 10

# Compiled code widens other floats as it loads them, which can change a NaN's payload.
_SELECTED_EXACTLY = (
    *(torch.bool, torch.uint8, torch.int8, torch.int16, torch.int32, torch.int64),
    *(torch.float, torch.double),
)

_FUSES_WITH_INPUTS = "ext_fuses_with_inputs"

_ext = torch.ops.ext


def _is_view(node: Node) -> bool:
    return node.target is operator.getitem or getattr(node.target, "is_view", False)


def _is_generated(node: Node) -> bool:
    """Whether Inductor may write this node's code, as opposed to being handed its result."""
    return getattr(node.target, "namespace", None) in ("aten", "prims")


def _is_computed(node: Node) -> bool:
    while _is_view(node):
        node = node.all_input_nodes[0]
    return (
        node.meta.get(_FUSES_WITH_INPUTS, False) if node.target in _RULES else _is_generated(node)
    )


def _consumers(node: Node) -> Iterator[Node]:
    for user in node.users:
        yield from _consumers(user) if _is_view(user) else [user]


def _feeds_only_generated_code(node: Node) -> bool:
    return all(map(_is_generated, _consumers(node)))


def _is_small(tensor: Tensor) -> bool:
    return statically_known_true(tensor.numel() * tensor.element_size() <= SMALL_BYTES)


def _stack_fuses(node: Node, *, ask_consumers: bool = True) -> bool:
    parts: Any = node.args[0]
    result = node.meta["val"]
    if len(parts) == 1:
        return False  # Inductor would drop the copy, and return a view of the input
    if result.is_cpu and result.dtype in (torch.int8, torch.uint8):
        return False  # Inductor would only call ATen's cat
    if 2 * sum(map(_is_computed, parts)) >= len(parts):
        return True
    into_consumers = ask_consumers and not result.is_cpu and _feeds_only_generated_code(node)
    return len(parts) <= FEW_PARTS and (_is_small(result) or into_consumers)


def _unary_fuses(node: Node, *, ask_consumers: bool = True) -> bool:
    if len(node.meta["val"]) == 1:
        return False  # Inductor takes a replacement's list of one for a single tensor
    source = node.all_input_nodes[0]
    if _is_computed(source) or (ask_consumers and _feeds_only_generated_code(node)):
        return True
    return len(node.meta["val"]) <= FEW_PARTS and _is_small(source.meta["val"])


def _shard_range_fuses(node: Node, *, ask_consumers: bool = True) -> bool:
    bounds = [arg.meta["val"] for arg in node.args[1:] if isinstance(arg, Node)]
    if any(map(free_unbacked_symbols, bounds)):
        return False  # only the kernel can check bounds that depend on data
    return _unary_fuses(node, ask_consumers=ask_consumers)


def _slots_fuse(array: Tensor, index: Tensor, *others: Any, out_of_range: str = "error") -> bool:
    # Our kernel transposes better, and torch 2.11 cannot compile an indexed transposition.
    moved = [x for x in (array, *others) if isinstance(x, Tensor) and x.dim() > 0]
    return (
        out_of_range == "drop"
        and array.dtype in _SELECTED_EXACTLY
        and index.device == array.device
        and all(statically_known_true(tensor.stride(-1) == 1) for tensor in moved)
    )


def _write_fuses(array: Tensor, *others: Any, **options: Any) -> bool:
    return _slots_fuse(array, *others, **options) and not may_overlap_itself(array)


def _read_fuses(node: Node, *, ask_consumers: bool = True) -> bool:
    tensors = [arg.meta["val"] for arg in node.args if isinstance(arg, Node)]
    options: Any = node.kwargs
    return _slots_fuse(*tensors, **options)


_RULES: dict[Any, Any] = {
    _ext.stack.default: _stack_fuses,
    _ext.unbind_copy.default: _unary_fuses,
    _ext.shard_range.default: _shard_range_fuses,
    _ext.array_read.default: _read_fuses,
    _ext.array_read_rows.default: _read_fuses,
}


def _fuses(node: Node) -> bool:
    # Inductor meets a consumer before its producers, so those are judged first, in one sweep.
    if _FUSES_WITH_INPUTS not in node.meta:
        for each in node.graph.nodes:
            if each.target in _RULES:
                each.meta[_FUSES_WITH_INPUTS] = _RULES[each.target](each, ask_consumers=False)
    return _RULES[node.target](node)


for _op in _RULES:
    fuse_when(_op, _fuses, TABLE[_op])
for _op in (_ext.array_write.default, _ext.array_write_rows.default):
    fuse_write_when(_op, _write_fuses, TABLE[_op])
