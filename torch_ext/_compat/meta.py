"""Readies the compiler from the meta kernels, which every call passes before it is compiled.

So a process that compiles none of our operators has no patch of ours, and imports no compiler.
"""

import functools
from collections.abc import Callable
from typing import Any

from torch.utils._pytree import tree_leaves

from torch_ext._compat import (
    cache_key,
    cuda_graphs,
    in_place,
    loop_fusion,
    loops,
    patterns,
    private,
)
from torch_ext._compat.scopes import is_fake
from torch_ext._compat.signed_zeros import keep_sign_of_zeros


def ready_compiler() -> None:
    cache_key.tag_compile_caches()
    if private.is_inductor_loaded():
        _patch_inductor()
        cuda_graphs.keep_host_reads_out_of_cuda_graphs()
        private.check_graph_has_its_patches()


def readies_compiler(meta_kernel: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(meta_kernel)
    def kernel(*args: Any, **kwargs: Any) -> Any:
        # An eager call on meta tensors comes here too, and is part of no graph.
        leaves = tree_leaves((args, kwargs))
        if any(map(is_fake, leaves)):
            keep_sign_of_zeros(leaves)
            ready_compiler()
        return meta_kernel(*args, **kwargs)

    return kernel


@functools.cache
def _patch_inductor() -> None:
    from torch_ext._compat import generated_cpp  # here, to keep `import torch_ext` light

    generated_cpp.correct_inductor()
    patterns.add_waiting_patterns()
    in_place.add_lowerings()
    in_place.prepare_graphs_for_mutation()
    loop_fusion.check_reads_under_every_name()
    loops.record_writes_of_loops()
