"""Turns a lack of memory for a batch into an error that says so.

Linux grants shared memory page by page, and kills a process when the pages run out. So the room is
checked before a large segment is made.
"""

import contextlib
import errno
import math
from collections.abc import Iterator
from pathlib import Path

import torch

from torch_ext.collation.errors import OP

# The check reads several files, which would be a noticeable part of making a smaller segment.
_LEAST_BYTES_TO_CHECK = 1 << 20

# This much must remain, so that the processes can still report the error.
_MARGIN_BYTES = 16 << 20

# For versions 2 and 1 of control groups, by their name in /proc/self/cgroup: the folder, the file
# with the limit, and the prefix of the counts in memory.stat that include the groups below.
_CONTROL_GROUPS = {
    "": ("sys/fs/cgroup", "memory.max", ""),
    "memory": ("sys/fs/cgroup/memory", "memory.limit_in_bytes", "total_"),
}

# The pages that the kernel cannot reclaim without swap. These counts include shared memory, and
# leave out what the arena of `accelerate` has offered back.
_UNRECLAIMABLE = ("active_anon", "inactive_anon", "unevictable")


@contextlib.contextmanager
def making_room_for(nbytes: int | None) -> Iterator[None]:
    """Guards a block that allocates `nbytes`, or that only maps memory if that is None."""
    if nbytes and nbytes >= _LEAST_BYTES_TO_CHECK:
        available = max(0, available_bytes() - _MARGIN_BYTES)
        if nbytes > available:
            raise _out_of_memory(nbytes, f"{available:,.0f} are available")
    try:
        yield
    except OSError as error:
        if error.errno not in (errno.ENOMEM, errno.ENOSPC, errno.EFBIG):
            raise
        raise _out_of_memory(nbytes, f"the system said: {error.strerror}") from error


def _out_of_memory(nbytes: int | None, reason: str) -> Exception:
    batch = f"a batch of {nbytes:,} bytes" if nbytes else "a worker's batch"
    return torch.OutOfMemoryError(
        f"{OP}: out of memory for {batch}; {reason}. Keep fewer batches, or lower batch_size, "
        "num_workers or prefetch_factor"
    )


def available_bytes(root: Path = Path("/")) -> float:
    """What the machine, and every control group that holds this process, can still give."""
    rooms, swap = [math.inf], 0
    with contextlib.suppress(OSError, KeyError):  # a sandbox may hide these files
        machine = _read_counts(root / "proc/meminfo")
        swap = machine["SwapFree:"] << 10
        rooms.append(machine["MemAvailable:"] << 10)
        for line in (root / "proc/self/cgroup").read_text().splitlines():
            _, controller, group = line.split(":", 2)
            if controller in _CONTROL_GROUPS:
                rooms += _rooms_in_groups(root, controller, Path(group.lstrip("/")))
    return min(rooms) + swap


def _rooms_in_groups(root: Path, controller: str, group: Path) -> Iterator[int]:
    top, limit_file, prefix = _CONTROL_GROUPS[controller]
    for folder in (root / top / each for each in (group, *group.parents)):
        # A container sees only some of these folders, and "max" means that there is no limit.
        with contextlib.suppress(OSError, KeyError, ValueError):
            limit = int((folder / limit_file).read_text())
            used = _read_counts(folder / "memory.stat")
            yield limit - sum(used[prefix + name] for name in _UNRECLAIMABLE)


def _read_counts(path: Path) -> dict[str, int]:
    return {words[0]: int(words[1]) for words in map(str.split, path.read_text().splitlines())}
