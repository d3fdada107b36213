"""Runs our passes around Inductor's `reinplace_inplaceable_ops`, which brings mutation back.

Those that come before it are the last to see the functional graph, so no other pass can drop the
copies that they add.
"""

from typing import Any

from torch.fx import Graph

from torch_ext._compiler.patch_table import REINPLACING
from torch_ext._compiler.writes import aliasing, dropped_copies, lazy_operands, our_nodes, outputs


@REINPLACING.installer(needed_by=our_nodes.is_lowering_our_writes)
def install() -> None:
    from torch._inductor.fx_passes import post_grad

    reinplace = post_grad.reinplace_inplaceable_ops  # type: ignore[attr-defined]

    def prepare_and_reinplace(*args: Any, **kwargs: Any) -> Any:
        (graph,) = (arg for arg in args if isinstance(arg, Graph))
        if not (graph.owning_module and our_nodes.holds_our_writes(graph.owning_module)):
            return reinplace(*args, **kwargs)
        with REINPLACING.guard():
            outputs.view_the_inputs_themselves(graph)
            dropped_copies.restore(graph, outputs.new_outputs(graph))
            aliasing.move_reads_before_writes(graph)
        result = reinplace(*args, **kwargs)
        with REINPLACING.guard():
            lazy_operands.compute_before_mutations(graph)
        return result

    post_grad.reinplace_inplaceable_ops = prepare_and_reinplace  # type: ignore[attr-defined]
