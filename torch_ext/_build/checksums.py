"""Tells whether a finished library is intact, since loading half of one kills the process.

Its checksum lies beside it, and covers the bytes that the dynamic linker reads: the ELF header and
the loadable segments. `strip` removes only what lies outside them, so the checksum still holds.
"""

import hashlib
import struct
from collections.abc import Iterator
from pathlib import Path

SUFFIX = ".checksum"

_ELF_64_LITTLE_ENDIAN = b"\x7fELF\x02\x01"
_HEADER_SIZE = 64
# From the ELF header: where the table of segments starts, the size of an entry, and their number.
_SEGMENT_TABLE = struct.Struct("<32xQ14xHH")
# From an entry of that table: the segment's type, and its offset and size in the file.
_SEGMENT = struct.Struct("<I4xQ16xQ")
_PT_LOAD = 1


def path_for(file: Path) -> Path:
    return file.with_name(file.name + SUFFIX)


def record(file: Path) -> None:
    path_for(file).write_bytes(_digest(file))


def is_intact(file: Path) -> bool:
    """False also if the file or its checksum is missing."""
    try:
        return path_for(file).read_bytes() == _digest(file)
    except (OSError, OverflowError, struct.error):  # a damaged header may point anywhere
        return False


def _digest(file: Path) -> bytes:
    digest = hashlib.sha256()
    for part in _loaded_parts(memoryview(file.read_bytes())):
        digest.update(part)
    return digest.hexdigest().encode()


def _loaded_parts(content: memoryview) -> Iterator[memoryview]:
    """A file of another format is taken whole."""
    if content[: len(_ELF_64_LITTLE_ENDIAN)] != _ELF_64_LITTLE_ENDIAN:
        yield content
        return
    # The fields that are left out describe the table of sections, which `strip` rewrites.
    yield from (content[:40], content[48:58])
    table, entry_size, count = _SEGMENT_TABLE.unpack_from(content)
    for index in range(count):
        kind, offset, size = _SEGMENT.unpack_from(content, table + index * entry_size)
        if kind == _PT_LOAD:  # the first of these starts with the header, and holds the table
            yield content[max(offset, _HEADER_SIZE) : offset + size]
