"""A library's checksum survives `strip`, and no change to what the dynamic linker reads."""

import random
import re
import shutil
from pathlib import Path

import pytest

from tests.support.helpers import run_tool
from torch_ext._build import checksums, recipe
from torch_ext._core.native import direct

# In the ELF header: the offset of the table of sections, and the three fields that describe it.
SECTION_FIELDS = {*range(40, 48), *range(58, 64)}


@pytest.fixture
def binary(tmp_path):
    return shutil.copytree(Path(direct.__file__).parent, tmp_path / "binary")


def loaded_ranges(library):
    rows = re.findall(r"LOAD +(\w+) \w+ \w+ (\w+)", run_tool("readelf", "-lW", library).stdout)
    return [range(int(offset, 16), int(offset, 16) + int(size, 16)) for offset, size in rows]


@pytest.mark.parametrize(
    "command",
    ["strip", "strip --strip-unneeded", "strip -R .comment", "llvm-strip --strip-sections"],
)
def test_stripped_library_is_intact(binary, command):
    if not shutil.which(program := command.split()[0]):
        pytest.skip(f"needs {program}")
    for library in (binary / name for name in recipe.LIBRARIES):
        size = library.stat().st_size
        run_tool(*command.split(), library)
        assert library.stat().st_size < size and checksums.is_intact(library)


def test_any_flipped_bit_that_would_be_loaded_is_noticed(binary):
    library, draw = binary / recipe.LIBRARY, random.Random(0)
    content = library.read_bytes()
    places = set(range(64 + 4 * 56))  # the header, and the first entries of the table of segments
    for segment in loaded_ranges(library):
        places |= {segment[0], segment[-1], *draw.sample(segment, 10)}
    with library.open("r+b", buffering=0) as file:
        for place in sorted(places):
            for byte in (content[place] ^ 1 << draw.randrange(8), content[place]):
                file.seek(place)
                file.write(bytes([byte]))
                is_harmless = byte == content[place] or place in SECTION_FIELDS
                assert checksums.is_intact(library) == is_harmless, place


def test_library_that_is_cut_short_is_noticed(binary):
    library = binary / recipe.LIBRARY
    content = library.read_bytes()
    for size in (0, 5, 6, 63, 64, 100, *(segment[-1] for segment in loaded_ranges(library))):
        library.write_bytes(content[:size])
        assert not checksums.is_intact(library), size


def test_header_that_points_anywhere_is_noticed(binary):
    library = binary / recipe.LIBRARY
    content = library.read_bytes()
    library.write_bytes(content[:8] + b"\xff" * 56 + content[64:])
    assert not checksums.is_intact(library)
