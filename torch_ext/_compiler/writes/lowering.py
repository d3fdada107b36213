"""Lowers a functional variant to the in-place operator, where nothing can observe the difference.

Elsewhere the variant stays, which is correct but copies its base.
"""

import functools
from collections.abc import Sequence
from typing import Any

from torch.fx import Node

from torch_ext._compiler.patch_table import IN_PLACE_LOWERING
from torch_ext._compiler.writes import aliasing, our_nodes, outputs
from torch_ext._compiler.writes.variants import FunctionalVariant, ViewMetadata


@IN_PLACE_LOWERING.installer()
def install() -> None:
    from torch._inductor.lowering import fallback_handler, lowerings

    for variant in our_nodes.VARIANT_OF_OP.values():
        calls = [
            fallback_handler(x, add_to_fallback_set=False) for x in (variant.write, variant.op)
        ]
        lowerings.setdefault(variant.op, functools.partial(_lower, variant, *calls))


def _lower(
    variant: FunctionalVariant, call_write: Any, call_variant: Any, *args: Any, **kwargs: Any
) -> Any:
    packed, operands = variant.split(args)
    views: dict[int, Any] = {}
    is_in_place = False
    with IN_PLACE_LOWERING.guard():
        from torch._inductor.virtualized import V

        node = V.graph.current_node
        bases, new_outputs = our_nodes.bases_of(node), outputs.new_outputs(node.graph)
        for (position, numbers), base in zip(packed.items(), bases, strict=True):
            operands[position], view = _realize_view(operands[position], base, numbers)
            views[position] = view
        # Mutate all bases or none, so that a later error leaves an array and its length in step.
        if all(views.values()) and aliasing.claim_for_overwriting(node, bases, new_outputs):
            for view in views.values():
                # Realize pending reads of the buffer, which would otherwise run after the write.
                V.graph.mark_buffer_mutated(view.get_name())
            is_in_place = True
    if not is_in_place:
        return call_variant(*packed.values(), *operands, **kwargs)
    call_write(*[views.get(at, operand) for at, operand in enumerate(operands)], **kwargs)
    return variant.results([operands[position] for position in packed])


def _realize_view(box: Any, base: Node, numbers: Sequence[Any]) -> tuple[Any, Any]:
    """Realizes the base with its traced strides, and returns it with the view to write.

    The view is None if the base's buffer cannot be written in place.
    """
    from torch._inductor import ir
    from torch._inductor.utils import convert_shape_to_inductor as to_expressions

    traced = base.meta["val"]
    metadata = ViewMetadata.unpack(numbers, traced)
    (offset,), base_strides, sizes, strides = map(
        to_expressions, ([metadata.offset], *metadata[1:])
    )
    box = ir.ExternKernel.require_exact_strides(box, base_strides)
    if not ir.is_storage_and_layout(box):  # one element has no strides to require
        box = ir.ExternKernel.copy_input(box)
    box = box if isinstance(box, ir.TensorBox) else ir.TensorBox(box)
    storage, layout = ir.as_storage_and_layout(box)
    # Inductor may have computed the base straight into a slice of a concatenation's buffer.
    is_shared = isinstance(storage.data.get_output_spec(), ir.NonOwningLayout)
    if is_shared or traced.is_neg() or storage.get_dtype() != traced.dtype:
        return box, None
    within = ir.FixedLayout(layout.device, layout.dtype, sizes, strides, layout.offset + offset)
    return box, ir.TensorBox(ir.ReinterpretView(data=storage, layout=within))
