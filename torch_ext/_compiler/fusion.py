"""Lets Inductor fuse our operators, by replacing a call with its decomposition where that pays.

Each operator's `fuses` rule in the registry decides, call by call. Other calls keep our kernel.
"""

import functools
from collections.abc import Callable, Sequence
from typing import Any

from torch.fx import Node
from torch.utils._pytree import tree_flatten, tree_unflatten

from torch_ext._compiler.patch_table import FUSION
from torch_ext._core.registry import OPERATORS
from torch_ext._core.rules.fusing import FUSES_WITH_INPUTS


@FUSION.installer()
def install() -> None:
    from torch._inductor import pattern_matcher
    from torch._inductor.fx_passes.post_grad import pass_patterns

    for op, operator in OPERATORS.items():
        if operator.fuses:
            pattern = pattern_matcher.CallFunctionVarArgs(op)
            pattern_matcher.register_graph_pattern(pattern, pass_dict=pass_patterns[0])(_on_match)


def _on_match(match: Any, *args: Any, **kwargs: Any) -> None:
    node = match.output_node()
    if _fuses(node):
        _replace(match, functools.partial(OPERATORS[node.target].decomposition, **kwargs), args)


def _fuses(node: Node) -> bool:
    # Inductor matches a consumer before its producers, but a rule needs to know whether those fuse.
    # So the first match answers that for the whole graph, in order.
    if FUSES_WITH_INPUTS not in node.meta:
        for each in node.graph.nodes:
            if (operator := OPERATORS.get(each.target)) and operator.fuses:
                each.meta[FUSES_WITH_INPUTS] = operator.fuses(each, ask_consumers=False)
    rule = OPERATORS[node.target].fuses
    return rule is not None and rule(node, ask_consumers=True)


def _replace(match: Any, replacement: Callable[..., Any], args: Sequence[Any]) -> None:
    """`replace_by_example` takes only nodes, as a flat list, so the rest are closed over."""
    leaves, spec = tree_flatten([list(arg) if isinstance(arg, list) else arg for arg in args])

    def flat_replacement(*traced: Any) -> Any:
        values = iter(traced)
        filled = [next(values) if isinstance(x, Node) else x for x in leaves]
        return replacement(*tree_unflatten(filled, spec))

    with FUSION.guard():
        match.replace_by_example(flat_replacement, [x for x in leaves if isinstance(x, Node)])
