"""Keeps Inductor from fusing a loop that mutates a buffer with one that reads it elsewhere.

The scheduler allows that fusion only if both loops use the same index. But it looks for the reads
under the buffer's first name, and each mutation renames the buffer. So after one of our writes,
`cache.copy_(cache[beams])` would overwrite rows that it has yet to read.

Needed before torch 2.16. Only graphs that hold our writes are changed.
"""

from typing import Any

import torch

from torch_ext._compat import marks, private


def check_reads_under_every_name() -> None:
    if torch.__version__ >= "2.16":
        return
    with private.or_refuse_graphs(marks.UNSAFE_WRITES, marks.is_lowering_our_writes):
        from torch._inductor.scheduler import Scheduler
        from torch._inductor.virtualized import V

        is_fusable = Scheduler.fusable_weak_dep

        def is_safely_fusable(scheduler: Any, dependency: Any, reader: Any, writer: Any) -> bool:
            if not is_fusable(scheduler, dependency, reader, writer):
                return False
            with private.or_refuse(marks.UNSAFE_WRITES):
                is_safe = _reads_only_what_it_writes(scheduler, dependency, reader, writer)
                return is_safe or not marks.is_lowering_our_writes(V.graph)

        Scheduler.fusable_weak_dep = is_safely_fusable  # type: ignore[method-assign,assignment]


def _reads_only_what_it_writes(scheduler: Any, dependency: Any, reader: Any, writer: Any) -> bool:
    first_names, mutation = scheduler.mutation_real_name, dependency.mutating_buf
    (write,) = (x for x in writer.read_writes.writes if x.name == mutation)
    return all(
        type(read) is type(write) and (read.index, read.size) == (write.index, write.size)
        for read in reader.read_writes.reads
        if first_names.get(read.name, read.name) == first_names[mutation]
        and type(read) is not type(dependency)  # which orders two loops, and reads nothing
    )
