"""Installs our passes and patches the first time that one of our operators is traced.

Every call runs its meta kernel before it is compiled, so that is where this happens. A process that
compiles none of our operators gets no patch, and never imports the compiler on our account.
"""

import functools
import sys
from collections.abc import Callable
from typing import Any

from torch.utils._pytree import tree_leaves

from torch_ext._compiler import cache_key, patch_table
from torch_ext._compiler.patches import cuda_graphs
from torch_ext._compiler.patches.signed_zeros import keep_sign_of_zeros
from torch_ext._compiler.scopes import is_fake


def prepare_compiler() -> None:
    cache_key.tag_compile_caches()
    # If Inductor is not loaded then it is not compiling, and importing it would take seconds.
    if "torch._inductor.compile_fx" in sys.modules:
        _patch_inductor()
        cuda_graphs.install()
        patch_table.check_graph_has_its_patches()


def prepares_compiler(meta_kernel: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(meta_kernel)
    def kernel(*args: Any, **kwargs: Any) -> Any:
        # An eager call on meta tensors comes here too, and is part of no graph.
        leaves = tree_leaves((args, kwargs))
        if any(map(is_fake, leaves)):
            keep_sign_of_zeros(leaves)
            prepare_compiler()
        return meta_kernel(*args, **kwargs)

    return kernel


@functools.cache
def _patch_inductor() -> None:
    # These are imported here to keep `import torch_ext` quick.
    from torch_ext._compiler import fusion
    from torch_ext._compiler.aoti import (
        checked_calls,
        encoded_calls,
        list_of_one,
        plain_scalars,
        stable_calls,
        written_buffers,
    )
    from torch_ext._compiler.patches import loop_fusion, while_loop
    from torch_ext._compiler.writes import lowering, reinplacing

    for module in (
        *(checked_calls, encoded_calls, list_of_one, plain_scalars, stable_calls, written_buffers),
        *(fusion, lowering, reinplacing, loop_fusion, while_loop),
    ):
        module.install()
