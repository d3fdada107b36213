"""Helpers for the registry's `fuses` rules, which decide whether Inductor gets a decomposition.

A rule takes a node of Inductor's graph and `ask_consumers`. If that is false, the rule ignores the
node's consumers and says whether the node fuses in any case. The consumers' own rules use that
answer, so that two rules never depend on each other.
"""

import operator
from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor
from torch.fx import Node

from torch_ext._core.symbols import statically_known_true

# Inductor generates a loop for each joined tensor, and on a GPU fuses at most this many of them
# with a consumer.
FEW_PARTS = 8

# Up to this size, calling our kernel from compiled code costs more than even a slow loop.
SMALL_BYTES = 32 << 10

# The key in `Node.meta` that holds the rule's answer for `ask_consumers=False`.
FUSES_WITH_INPUTS = "ext_fuses_with_inputs"


def is_computed(node: Node) -> bool:
    """Whether Inductor generates the code that fills the node's memory."""
    while _is_view(node):
        node = node.all_input_nodes[0]
    return _is_aten_or_prim(node) or node.meta.get(FUSES_WITH_INPUTS, False)


def feeds_only_generated_code(node: Node) -> bool:
    return all(map(_is_aten_or_prim, _consumers(node)))


def is_small(tensor: Tensor) -> bool:
    return statically_known_true(tensor.numel() * tensor.element_size() <= SMALL_BYTES)


def many_to_one_fuses(node: Node, *, ask_consumers: bool) -> bool:
    """The rule of an operator that joins a list of tensors."""
    parts: Any = node.args[0]
    result = node.meta["val"]
    if sum(not statically_known_true(part.meta["val"].numel() == 0) for part in parts) < 2:
        return False  # Inductor would drop the copy, and return a view of the input
    if result.is_cpu and result.dtype in (torch.int8, torch.uint8):
        return False  # Inductor would only call ATen's cat
    if 2 * sum(map(is_computed, parts)) >= len(parts):
        return True
    into_consumers = ask_consumers and not result.is_cpu and feeds_only_generated_code(node)
    return len(parts) <= FEW_PARTS and (is_small(result) or into_consumers)


def one_to_many_fuses(node: Node, *, ask_consumers: bool) -> bool:
    """The rule of an operator that reads one tensor, and returns a list or a tuple."""
    if len(node.meta["val"]) == 1:
        return False  # Inductor takes a replacement's list of one for a single tensor
    source = node.all_input_nodes[0]
    if is_computed(source) or (ask_consumers and feeds_only_generated_code(node)):
        return True
    return len(node.meta["val"]) <= FEW_PARTS and is_small(source.meta["val"])


def _is_view(node: Node) -> bool:
    return node.target is operator.getitem or getattr(node.target, "is_view", False)


def _is_aten_or_prim(node: Node) -> bool:
    return getattr(node.target, "namespace", None) in ("aten", "prims")


def _consumers(node: Node) -> Iterator[Node]:
    for user in node.users:
        yield from _consumers(user) if _is_view(user) else [user]
