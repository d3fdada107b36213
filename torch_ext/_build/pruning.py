"""Removes from the cache what nothing has used for a month."""

import contextlib
import os
import re
import shutil
import time
from pathlib import Path

UNUSED_SECONDS = 30 * 24 * 3600

# As `recipe.folder_name` makes them. The cache may be a folder that holds the user's files too.
_OURS = re.compile(r"torch-.+-[0-9a-f]{12}(-cuda)?")


def mark_as_used(folder: Path) -> None:
    with contextlib.suppress(OSError):  # the cache may be another user's, or read-only
        os.utime(folder)


def prune(cache: Path) -> None:
    """Takes binaries and object files. A process that has one loaded is not disturbed."""
    for folder in (*cache.glob("torch-*"), *cache.glob("objects/torch-*")):
        with contextlib.suppress(OSError):  # another process may be removing it too
            if _OURS.fullmatch(folder.name) and time.time() - _last_use(folder) > UNUSED_SECONDS:
                shutil.rmtree(folder)


def _last_use(folder: Path) -> float:
    """A C++ program marks nothing, but reads the library. A build writes its lock."""
    files = [path.stat() for path in (*folder.glob("*.so"), *folder.glob("lock"))]
    return max([folder.stat().st_mtime, *(max(each.st_atime, each.st_mtime) for each in files)])
