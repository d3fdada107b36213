"""Raises if our operators mutate a module's buffer, since an ONNX model would drop the update."""

import torch
from torch.export import ExportedProgram
from torch.export.graph_signature import OutputKind
from torch.fx import Node
from torch.utils._pytree import tree_leaves

from torch_ext._compiler.writes import aliasing, our_nodes
from torch_ext._core.registry import Kind, operators_of


def check_no_stateful_writes(program: ExportedProgram) -> None:
    signature, nodes = program.graph_signature, {x.name: x for x in program.graph.nodes}
    inputs = {spec.target: nodes.get(spec.arg.name) for spec in signature.input_specs}
    writes = [*our_nodes.VARIANT_OF_OP, *(x.op for x in operators_of(Kind.WRITE, Kind.OUT_VARIANT))]
    origins = {f"OpOverload.{op.__name__}" for op in writes}

    def is_write(node: Node) -> bool:
        """Whether it is one of our writes, part of its decomposition, or a subgraph with one."""
        if node.op == "get_attr":
            return our_nodes.holds_our_writes(program.graph_module.get_submodule(str(node.target)))
        return our_nodes.is_our_write(node) or node.meta.get("torch_fn", ("", ""))[1] in origins

    for spec in signature.output_specs:
        if spec.target is None or spec.kind is OutputKind.USER_INPUT_MUTATION:
            continue
        old = inputs.get(spec.target)
        sources = aliasing.needed_since(next(iter(program.graph.nodes)), nodes[spec.arg.name])
        if old is not None and _is_read(old) and any(map(is_write, sources)):
            raise RuntimeError(
                f"torch_ext: the module writes its buffer '{spec.target}', but an ONNX model keeps "
                "nothing from one run to the next; pass the array in as an input and return it as "
                "an output"
            )


def _is_read(buffer: Node) -> bool:
    """Whether the program uses the buffer's old contents.

    It does not if the buffer is only overwritten whole, as the `out` of a call or the target of a
    copy. Such a scratch buffer carries no state between runs.
    """
    for user in buffer.users:
        variant = our_nodes.VARIANT_OF_OP.get(user.target)
        if variant is None:
            if user.target is not torch.ops.aten.copy.default or user.args[1] is buffer:
                return True
            continue
        views, (*operands, out) = variant.split(user.args)
        is_out = variant.write._schema.arguments[-1].name == "out" and out is buffer
        if not is_out or any(views.values()) or buffer in tree_leaves(operands):
            return True
    return False
