"""Keeps Inductor from fusing a loop that mutates a buffer with one that reads it at other indices.

The scheduler allows that fusion only if both loops use the same index. But it looks for the reads
under the buffer's original name, and each mutation renames the buffer. So after one of our writes,
`cache.copy_(cache[beams])` would overwrite rows that it has yet to read.
"""

from typing import Any

from torch_ext._compiler.patch_table import LOOP_FUSION
from torch_ext._compiler.writes import our_nodes


@LOOP_FUSION.installer(needed_by=our_nodes.is_lowering_our_writes)
def install() -> None:
    from torch._inductor.scheduler import Scheduler
    from torch._inductor.virtualized import V

    is_fusable = Scheduler.fusable_weak_dep

    def is_safely_fusable(scheduler: Any, dependency: Any, reader: Any, writer: Any) -> bool:
        if not is_fusable(scheduler, dependency, reader, writer):
            return False
        with LOOP_FUSION.guard():
            is_safe = _reads_only_what_it_writes(scheduler, dependency, reader, writer)
            return is_safe or not our_nodes.is_lowering_our_writes(V.graph)

    Scheduler.fusable_weak_dep = is_safely_fusable  # type: ignore[method-assign,assignment]


def _reads_only_what_it_writes(scheduler: Any, dependency: Any, reader: Any, writer: Any) -> bool:
    first_names, mutation = scheduler.mutation_real_name, dependency.mutating_buf
    (write,) = (x for x in writer.read_writes.writes if x.name == mutation)
    return all(
        type(read) is type(write) and (read.index, read.size) == (write.index, write.size)
        for read in reader.read_writes.reads
        if first_names.get(read.name, read.name) == first_names[mutation]
        and type(read) is not type(dependency)  # a WeakDep only orders two loops
    )
