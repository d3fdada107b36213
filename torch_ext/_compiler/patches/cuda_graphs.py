"""Keeps our calls that synchronize, or that read a CPU tensor, out of Inductor's CUDA graphs.

Inductor would capture a call that reads a CPU tensor, and replay it with the old value. The
`cudagraph_unsafe` tag would bar every call of the operator, so this patch decides call by call.
"""

import functools

import torch

from torch_ext._compiler.patch_table import CUDA_GRAPHS
from torch_ext._core.registry import OPERATORS


def install() -> None:
    """Runs for each traced call, since its failure matters only while CUDA graphs are on."""
    if torch.version.cuda is None or not CUDA_GRAPHS.is_needed:
        return
    with CUDA_GRAPHS.guard():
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
