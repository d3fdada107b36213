"""Has Inductor run a twin as the write itself, in place, where no one can tell the difference.

Without the lowering the twin stays, which is right but copies its base, so there is a warning.
Without the pass that prepares a graph, its results could be wrong, so compiling it raises.
"""

import functools
from collections.abc import Sequence
from typing import Any

from torch.fx import Graph, Node

from torch_ext._compat import aliasing, dropped_copies, lazy_operands, marks, outputs, private
from torch_ext._compat.twins import Twin, Window

_COPIED = "compiled writes go through a copy of the array"


def add_lowerings() -> None:
    for twin in marks.TWIN_OF_OP.values():
        with private.or_warn(_COPIED):
            from torch._inductor.lowering import fallback_handler, lowerings

            calls = [fallback_handler(x, add_to_fallback_set=False) for x in (twin.write, twin.op)]
            lowerings.setdefault(twin.op, functools.partial(_lower, twin, *calls))


def prepare_graphs_for_mutation() -> None:
    """Our pass runs last on the functional graph, so that no other can drop its copies again."""
    with private.or_refuse_graphs(marks.UNSAFE_WRITES, marks.is_lowering_our_writes):
        from torch._inductor.fx_passes import post_grad

        reinplace = post_grad.reinplace_inplaceable_ops  # type: ignore[attr-defined]

        def prepare_and_reinplace(*args: Any, **kwargs: Any) -> Any:
            (graph,) = (arg for arg in args if isinstance(arg, Graph))
            if not (graph.owning_module and marks.holds_our_writes(graph.owning_module)):
                return reinplace(*args, **kwargs)
            with private.or_refuse(marks.UNSAFE_WRITES):
                outputs.view_the_inputs_themselves(graph)
                dropped_copies.restore(graph, _bases, outputs.new_outputs(graph))
                aliasing.make_room(list(filter(marks.is_our_write, graph.nodes)), _bases)
            result = reinplace(*args, **kwargs)
            with private.or_refuse(marks.UNSAFE_WRITES):
                lazy_operands.compute_before_mutations(graph, _bases)
            return result

        post_grad.reinplace_inplaceable_ops = prepare_and_reinplace  # type: ignore[attr-defined]


def _bases(node: Node) -> list[Node]:
    """The nodes that one of our writes may overwrite. Any other node has none."""
    if node.target not in marks.TWIN_OF_OP:
        return node.all_input_nodes[:1] if marks.is_our_write(node) else []
    windows, operands = marks.TWIN_OF_OP[node.target].split(node.args)
    return [operands[position] for position in windows]


def _lower(twin: Twin, call_write: Any, call_twin: Any, *args: Any, **kwargs: Any) -> Any:
    windows, operands = twin.split(args)
    views: dict[int, Any] = {}
    is_in_place = False
    with private.or_warn(_COPIED):
        from torch._inductor.virtualized import V

        node = V.graph.current_node
        bases, new_outputs = _bases(node), outputs.new_outputs(node.graph)
        for (position, numbers), base in zip(windows.items(), bases, strict=True):
            operands[position], view = _open_window(operands[position], base, numbers)
            views[position] = view
        # All or none, so that an error later in the graph finds them in step.
        if all(views.values()) and aliasing.claim_for_overwriting(node, bases, new_outputs):
            for view in views.values():
                # Realize pending reads of the buffer, which would otherwise run after the write.
                V.graph.mark_buffer_mutated(view.get_name())
            is_in_place = True
    if not is_in_place:
        return call_twin(*windows.values(), *operands, **kwargs)
    call_write(*[views.get(at, operand) for at, operand in enumerate(operands)], **kwargs)
    return twin.results([operands[position] for position in windows])


def _open_window(box: Any, base: Node, numbers: Sequence[Any]) -> tuple[Any, Any]:
    """The base in memory as it was traced, and the view to write, if that memory is its own."""
    from torch._inductor import ir
    from torch._inductor.utils import convert_shape_to_inductor as to_expressions

    traced = base.meta["val"]
    window = Window.unpack(numbers, traced)
    (offset,), base_strides, sizes, strides = map(to_expressions, ([window.offset], *window[1:]))
    box = ir.ExternKernel.require_exact_strides(box, base_strides)
    if not ir.is_storage_and_layout(box):  # one element has no strides to require
        box = ir.ExternKernel.copy_input(box)
    box = box if isinstance(box, ir.TensorBox) else ir.TensorBox(box)
    storage, layout = ir.as_storage_and_layout(box)
    # Inductor may have computed the base straight into a concatenation.
    is_shared = isinstance(storage.data.get_output_spec(), ir.NonOwningLayout)
    if is_shared or traced.is_neg() or storage.get_dtype() != traced.dtype:
        return box, None
    within = ir.FixedLayout(layout.device, layout.dtype, sizes, strides, layout.offset + offset)
    return box, ir.TensorBox(ir.ReinterpretView(data=storage, layout=within))
