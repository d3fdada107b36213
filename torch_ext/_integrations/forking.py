"""Lets a forked child use torch's threads.

GCC's OpenMP runtime keeps a team of threads for each thread that has run a parallel region. A child
inherits the team without its threads, and so waits for ever in its first region. Our kernels use
threads for some calls that stock's do not, so they would bring that hang to programs without it.

The team is ended just before each fork. Both processes then start a new one when they need it.
"""

import ctypes
import os

import torch

_SOFT_PAUSE = 1  # omp_pause_soft, which keeps settings such as the number of threads


def end_threads_before_each_fork() -> None:
    if not hasattr(os, "register_at_fork"):
        return
    # A symbol is also looked for in what the library links, so this finds torch's own runtime.
    pause = getattr(ctypes.CDLL(torch._C.__file__), "omp_pause_resource_all", None)
    if pause is not None:  # a build of torch need not use OpenMP
        os.register_at_fork(before=lambda: pause(_SOFT_PAUSE))
