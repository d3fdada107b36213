"""Tells Inductor that a `torch.while_loop` with one of our writes mutates the tensors it captures.

Inductor records only mutations of carried inputs, and so may drop the loop, or read a captured
array before the loop has written it. From 2.15 it records the mutation, but a read of the old
contents may still run after the loop.
"""

from collections.abc import Sequence
from typing import Any

import torch

from torch_ext._compiler.patch_table import WHILE_LOOP
from torch_ext._compiler.writes import our_nodes


def _is_writing_loop_body(lowering: Any) -> bool:
    """Also true for a branch within such a body. Only a subgraph's lowering has a parent."""
    parent = getattr(lowering, "parent", None)
    if parent is None or not our_nodes.is_lowering_our_writes(lowering):
        return False
    return "while_loop" in str(parent.current_node.target) or _is_writing_loop_body(parent)


@WHILE_LOOP.installer(needed_by=_is_writing_loop_body)
def install() -> None:
    from torch._inductor import ir

    create = ir.WhileLoop.create

    def create_with_writes(*args: Any, **kwargs: Any) -> Any:
        bodies = [arg.graph_module for arg in args if isinstance(arg, ir.Subgraph)]
        if not any(map(our_nodes.holds_our_operators, bodies)):
            return create(*args, **kwargs)
        with WHILE_LOOP.guard():
            written = _written_captures(bodies[1], *args[2:4])
        outputs = create(*args, **kwargs)
        with WHILE_LOOP.guard():
            _record(written)
        return outputs

    ir.WhileLoop.create = staticmethod(create_with_writes)  # type: ignore[method-assign]


def _written_captures(body: Any, carried: Sequence[Any], captured: Sequence[Any]) -> list[int]:
    """Returns the positions of the captured inputs that `body` mutates."""
    from torch._higher_order_ops.utils import check_input_alias_and_mutation
    from torch._inductor.virtualized import V

    groups: Any = V.graph.current_node.args[-2:]
    nodes = [node for group in groups for node in group]
    fakes: Any = [x.meta["val"] if isinstance(x, torch.fx.Node) else x for x in nodes]
    positions = check_input_alias_and_mutation(body, fakes)[3]
    written = [position - len(carried) for position in positions if position >= len(carried)]
    for position in written:  # realize pending reads of the old contents before the loop
        captured[position].realize()
        V.graph.mark_buffer_mutated(captured[position].get_name())
    return written


def _record(written: Sequence[int]) -> None:
    from torch._inductor import ir
    from torch._inductor.virtualized import V

    loop = next(x for x in reversed(V.graph.operations) if isinstance(x, ir.WhileLoop))
    recorded = {name for output in loop.mutation_outputs for name in output.get_mutation_names()}
    for position in written:
        buffer: Any = list(loop.additional_inputs or ())[position]
        if buffer.get_name() not in recorded:
            layout = ir.NoneLayout(device=buffer.get_device())
            loop.mutation_outputs.append(ir.MutationOutput(layout, buffer, loop))
