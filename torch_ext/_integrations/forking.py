"""Keeps a forked child from hanging in its first OpenMP parallel region.

GCC's OpenMP runtime keeps a team of threads for each thread that has run a parallel region. A child
inherits the record of that team but not its threads, so it waits for them for ever. Our kernels are
parallel for some calls where PyTorch's are serial, so they could bring that hang to programs that
did not have it.

The team is shut down just before each fork. Each process starts a new one when it needs it.
"""

import ctypes
import os

import torch

_SOFT_PAUSE = 1  # omp_pause_soft, which keeps settings such as the number of threads


def end_threads_before_each_fork() -> None:
    if not hasattr(os, "register_at_fork"):
        return
    # `dlsym` also searches a library's dependencies, so this finds the runtime that torch uses.
    pause = getattr(ctypes.CDLL(torch._C.__file__), "omp_pause_resource_all", None)
    if pause is not None:  # a build of torch need not use OpenMP
        os.register_at_fork(before=lambda: pause(_SOFT_PAUSE))
