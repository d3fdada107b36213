"""Readies the compiler from the meta kernels, which every call passes before it is compiled.

So a process that compiles none of our operators has no patch of ours, and imports no compiler.
"""

import functools
from collections.abc import Callable
from typing import Any

from torch_ext._compat import cache_key, cuda_graphs, in_place, loops, patterns, private


def readies_compiler(meta_kernel: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(meta_kernel)
    def kernel(*args: Any, **kwargs: Any) -> Any:
        cache_key.tag_compile_caches()
        if private.is_inductor_loaded():
            from torch_ext._compat import generated_cpp  # here, to keep `import torch_ext` light

            generated_cpp.correct_inductor()
            patterns.add_waiting_patterns()
            in_place.add_waiting_lowerings()
            loops.record_writes_of_loops()
            cuda_graphs.keep_host_reads_out_of_cuda_graphs()
        return meta_kernel(*args, **kwargs)

    return kernel
