"""Tells whether a finished library is intact, since loading half of one kills the process.

Its checksum lies beside it, in the format of `sha256sum`.
"""

import hashlib
from pathlib import Path

SUFFIX = ".sha256"


def path_for(file: Path) -> Path:
    return file.with_name(file.name + SUFFIX)


def record(file: Path) -> None:
    path_for(file).write_bytes(_digest(file) + f"  {file.name}\n".encode())


def is_intact(file: Path) -> bool:
    """False also if the file or its checksum is missing."""
    try:
        return path_for(file).read_bytes().startswith(_digest(file))
    except OSError:
        return False


def _digest(file: Path) -> bytes:
    return hashlib.sha256(file.read_bytes()).hexdigest().encode()
