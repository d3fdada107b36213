"""Has Inductor run a twin as the write itself, in place, where no one can tell the difference.

Without the hook the twin stays, which is right but copies its base, so there is a warning.
"""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import torch.fx.traceback
from torch.fx import Node

from torch_ext._compat import aliasing, patterns, private
from torch_ext._compat.twins import Twin, Window

_COPIED = "compiled writes go through a copy of the array"

_HAS_ROOM = "ext_has_room"

# An annotation on the stock nodes that a fused write becomes.
_FUSED = "ext_fused_write"
_INDEX_PUT = torch.ops.aten.index_put.default

_twins: dict[Any, Twin] = {}
_waiting: list[Twin] = []


def lower_in_place(twin: Twin) -> None:
    _twins[twin.op] = twin
    _waiting.append(twin)
    patterns.rewrite_around(twin.op, _make_room)


def mark_as_fused(decomposition: Callable[..., None]) -> Callable[..., None]:
    """Inductor runs a fused write in place by itself, even if a copy of the array is returned.

    The caller would then get the array itself. `aliasing.make_room` prevents that for marked nodes.
    """

    def marked(*args: Any, **kwargs: Any) -> None:
        with torch.fx.traceback.annotate({_FUSED: True}):
            decomposition(*args, **kwargs)

    return marked


def add_waiting_lowerings() -> None:
    while _waiting:
        twin = _waiting.pop()
        with private.or_warn(_COPIED):
            from torch._inductor.lowering import fallback_handler, lowerings

            calls = [fallback_handler(x, add_to_fallback_set=False) for x in (twin.write, twin.op)]
            lowerings.setdefault(twin.op, functools.partial(_lower, twin, *calls))


def _bases(node: Node) -> list[Node]:
    if node.target not in _twins:
        return node.all_input_nodes[:1]
    windows, operands = _twins[node.target].split(node.args)
    return [operands[position] for position in windows]


def _is_our_write(node: Node) -> bool:
    is_fused = node.target is _INDEX_PUT and _FUSED in node.meta.get("custom", ())
    return is_fused or node.target in _twins


def _make_room(node: Node) -> None:
    """Inductor meets the last write first, so all of a graph's are served then."""
    if _HAS_ROOM in node.meta or not _is_our_write(node):
        return
    writes = [each for each in node.graph.nodes if _is_our_write(each)]
    for write in writes:
        write.meta[_HAS_ROOM] = True
    with private.or_warn(_COPIED):
        aliasing.make_room(writes, _bases, _new_outputs(node))


def _lower(twin: Twin, call_write: Any, call_twin: Any, *args: Any, **kwargs: Any) -> Any:
    windows, operands = twin.split(args)
    views: dict[int, Any] = {}
    with private.or_warn(_COPIED):
        from torch._inductor.virtualized import V

        node = V.graph.current_node
        bases = _bases(node)
        for (position, numbers), base in zip(windows.items(), bases, strict=True):
            operands[position], view = _open_window(operands[position], base, numbers)
            views[position] = view
        # All or none, so that an error later in the graph finds them in step.
        if all(views.values()) and aliasing.claim_for_overwriting(node, bases, _new_outputs(node)):
            for view in views.values():
                # Computes what is pending on the old contents. The call would, but after itself.
                V.graph.mark_buffer_mutated(view.get_name())
            call_write(*[views.get(at, operand) for at, operand in enumerate(operands)], **kwargs)
            return twin.results([operands[position] for position in windows])
    return call_twin(*windows.values(), *operands, **kwargs)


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


def _new_outputs(node: Node) -> list[Any]:
    """The graph's outputs, less those that the program itself returns as views of an input."""
    from torch._functorch._aot_autograd.schemas import OutputType
    from torch._guards import TracingContext

    traced = getattr(TracingContext.try_get(), "fw_metadata", None)
    output = node.graph.output_node()
    # That record is of the outermost graph, which alone has outputs that the user sees.
    if traced is None or not output.meta.get("user_visible_output_idxs"):
        return output.all_input_nodes
    listed: Any = output.args[0]
    returned = listed[len(traced.tokens) + traced.num_mutated_inp_runtime_indices :]
    views = (OutputType.alias_of_input, OutputType.is_input)
    # Those after the program's own are saved for the backward pass, and eager code saves views.
    kinds = zip(returned, traced.output_info, strict=False)
    return [each for each, info in kinds if info.output_type not in views]


patterns.rewrite_around(_INDEX_PUT, _make_room)
