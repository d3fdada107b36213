"""Adds our fusions to Inductor's passes over the functional graph.

Each matches one of our operators and only gains speed, so without the hook there is a warning.
"""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch.fx import Node
from torch.utils._pytree import tree_flatten, tree_unflatten

from torch_ext._compat import private

_NOT_FUSED = "compiled code calls its kernels where it would fuse them"

_waiting: list[tuple[Any, Callable[..., None]]] = []


def fuse_when(op: Any, wanted: Callable[[Node], bool], decomposition: Callable[..., Any]) -> None:
    """Has Inductor trace `decomposition` in place of each call of `op` that is `wanted`."""

    def replace(match: Any, *args: Any, **kwargs: Any) -> None:
        if wanted(match.output_node()):
            _replace(match, functools.partial(decomposition, **kwargs), args)

    _waiting.append((op, replace))


def add_waiting_patterns() -> None:
    while _waiting:
        op, handler = _waiting.pop()
        with private.or_warn(_NOT_FUSED):
            from torch._inductor import pattern_matcher
            from torch._inductor.fx_passes.post_grad import pass_patterns

            pattern = pattern_matcher.CallFunctionVarArgs(op)
            pattern_matcher.register_graph_pattern(pattern, pass_dict=pass_patterns[0])(handler)


def _replace(match: Any, replacement: Callable[..., Any], args: Sequence[Any]) -> None:
    """Inductor's tracer takes only nodes, and those as a flat list."""
    leaves, spec = tree_flatten([list(arg) if isinstance(arg, list) else arg for arg in args])

    def flat_replacement(*traced: Any) -> Any:
        values = iter(traced)
        filled = [next(values) if isinstance(x, torch.fx.Node) else x for x in leaves]
        return replacement(*tree_unflatten(filled, spec))

    with private.or_warn(_NOT_FUSED):
        match.replace_by_example(flat_replacement, [x for x in leaves if isinstance(x, Node)])
