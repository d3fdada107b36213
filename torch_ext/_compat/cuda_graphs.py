"""Keeps our calls that need the host out of Inductor's CUDA graphs.

Inductor would capture a call that reads a CPU tensor, and replay it with the old value. The
`cudagraph_unsafe` tag would bar every call of the operator. Inductor's own answer comes first, and
is changed only for our operators. Without the hook, CUDA graphs are refused.
"""

import functools

import torch

from torch_ext._compat import private
from torch_ext.ops.support.registry import OPERATORS


def keep_host_reads_out_of_cuda_graphs() -> None:
    if torch.version.cuda is None:
        return
    with private.or_refuse("its operators cannot be compiled into CUDA graphs"):
        try:
            _mark_host_reads_as_unsafe()
        except AttributeError:
            if torch._inductor.config.triton.cudagraphs:
                raise


def _needs_the_host(node: torch.fx.Node) -> bool:
    if getattr(node.target, "namespace", None) != "ext":
        return False
    operator = OPERATORS.get(node.target)
    if operator and operator.needs_host and operator.needs_host(node):
        return True
    return any(getattr(each.meta.get("val"), "is_cpu", False) for each in node.all_input_nodes)


@functools.cache
def _mark_host_reads_as_unsafe() -> None:
    from torch._inductor import utils

    is_unsafe = utils.is_cudagraph_unsafe_fx_node
    utils.is_cudagraph_unsafe_fx_node = lambda fx_node: (
        is_unsafe(fx_node) or _needs_the_host(fx_node)
    )
