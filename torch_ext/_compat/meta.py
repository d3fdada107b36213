"""Readies the compiler from the meta kernels, which every call passes before it is compiled.

So a process that compiles none of our operators has no patch of ours, and imports no compiler.
"""

import functools
from collections.abc import Callable
from typing import Any

from torch_ext._compat import (
    cache_key,
    checked_calls,
    cuda_graphs,
    encoded_calls,
    in_place,
    list_of_one,
    loops,
    patterns,
    plain_scalars,
    private,
    stable_calls,
    written_buffers,
)


def readies_compiler(meta_kernel: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(meta_kernel)
    def kernel(*args: Any, **kwargs: Any) -> Any:
        cache_key.tag_compile_caches()
        if private.is_inductor_loaded():
            patterns.add_waiting_patterns()
            in_place.add_waiting_lowerings()
            loops.record_writes_of_loops()
            cuda_graphs.keep_host_reads_out_of_cuda_graphs()
            encoded_calls.encode_calls_that_cannot_be_passed()
            plain_scalars.pass_scalars_explicitly()
            stable_calls.avoid_the_stable_dispatcher()
            checked_calls.check_the_status_of_calls()
            list_of_one.unpack_lists_of_one()
            written_buffers.keep_written_buffers_variable()
        return meta_kernel(*args, **kwargs)

    return kernel
