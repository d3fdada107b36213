"""Tells which outputs of Inductor's graph are views of an input, and which must be new tensors."""

from typing import Any

import torch
from torch.fx import Graph, Node

from torch_ext._compiler.writes.aliasing import is_laid_out_like, parent_of, write_back_of


def new_outputs(graph: Graph) -> list[Any]:
    """Returns the outputs that must not share an input's memory."""
    viewed = _viewed_inputs(graph)
    if viewed is None:
        return graph.output_node().all_input_nodes
    listed: Any = graph.output_node().args[0]
    return [listed[position] for position, base in viewed.items() if base is None]


def view_the_inputs_themselves(graph: Graph) -> None:
    """Makes a returned view of a mutated input a view of the input, and not of a temporary.

    Under dynamic shapes, AOTAutograd rebuilds such an output from the input, at the storage offset
    of the tensor that the graph returned. A view of a temporary lacks the input's own offset.
    """
    output = graph.output_node()
    for position, base in (_viewed_inputs(graph) or {}).items():
        if base is None or (write_back := write_back_of(base)) is None:
            continue
        listed: Any = output.args[0]
        source: Any = write_back.args[1]
        views = _views_between(source, listed[position])
        if not views or not is_laid_out_like(source, base):
            continue
        copies = {source: write_back}
        with graph.inserting_before(output):
            for view in views:
                copies[view] = graph.node_copy(view, lambda x, known=copies: known.get(x, x))  # type: ignore[misc]
        output.update_arg(0, (*listed[:position], copies[views[-1]], *listed[position + 1 :]))


def _views_between(base: Node, last: Any) -> list[Node]:
    """Returns the chain of views from `base` to `last`, or none if it has an `as_strided`."""
    views = []
    while last is not base:
        if last is None or last.target is torch.ops.aten.as_strided.default:
            return []
        views.append(last)
        last = parent_of(last)
    return views[::-1]


def _viewed_inputs(graph: Graph) -> dict[int, Any] | None:
    """Maps the position of each of the program's outputs to the input that it views, or None."""
    from torch._functorch._aot_autograd.schemas import OutputType
    from torch._guards import TracingContext

    traced = getattr(TracingContext.try_get(), "fw_metadata", None)
    output = graph.output_node()
    # `fw_metadata` describes the outermost graph, which alone has outputs that the user sees.
    if traced is None or not output.meta.get("user_visible_output_idxs"):
        return None
    listed: Any = output.args[0]
    inputs = dict(enumerate(graph.find_nodes(op="placeholder"), -len(traced.tokens)))
    # Later outputs are saved for the backward pass. They may alias an input, as in eager code.
    positions = range(len(traced.tokens) + traced.num_mutated_inp_runtime_indices, len(listed))
    views = (OutputType.alias_of_input, OutputType.is_input)
    # Freezing removes inputs. For a missing one, the output node is a stand-in with no write-back.
    return {
        position: inputs.get(info.base_idx, output) if info.output_type in views else None
        for position, info in zip(positions, traced.output_info, strict=False)
    }
