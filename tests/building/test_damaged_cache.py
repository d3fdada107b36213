"""Whatever is damaged in a cache or an installed binary is built again.

These build both libraries from a few small files, by the real recipe.
"""

import ctypes
import itertools
import os
import shutil

import pytest

from tests.support.helpers import run_python
from torch_ext._build import checksums, loader, recipe, rules

pytestmark = pytest.mark.slow

DAMAGE = {
    "halved": lambda data: data[: len(data) // 2],
    "one bit": lambda data: data[:16] + bytes([data[16] ^ 1]) + data[17:],
    "emptied": lambda data: b"",
    "other JSON": lambda data: b"[1]",
}


@pytest.fixture
def sources(tmp_path, monkeypatch):
    sources = tmp_path / "csrc"
    (sources / rules.HOT_LOOPS).parent.mkdir(parents=True)
    (sources / rules.HOT_LOOPS).touch()
    (sources / "answer.h").write_text("#define ANSWER 1  // to begin with\n")
    (sources / "answer.cpp").write_text(
        '#include "answer.h"\n'
        'extern "C" [[gnu::visibility("default")]] int answer() { return ANSWER; }\n'
    )
    (sources / rules.PYTHON_FOLDER).mkdir()
    (sources / rules.PYTHON_FOLDER / "module.cpp").touch()
    monkeypatch.setattr(rules, "TORCH_LIBRARIES", "")
    monkeypatch.setattr(rules, "PYTHON_LIBRARIES", "")
    monkeypatch.setattr(loader, "find_sources", lambda: sources)
    monkeypatch.setattr(loader, "SHIPPED", tmp_path / "shipped")
    monkeypatch.setenv("TORCH_EXT_CACHE", str(tmp_path / "cache"))
    monkeypatch.setenv("TORCH_EXT_CUDA", "0")
    return sources


def damage(file, kind):
    """The file keeps its time, as it does when a disk loses data."""
    before = file.stat()
    file.write_bytes(DAMAGE[kind](file.read_bytes()))
    os.utime(file, ns=(before.st_atime_ns, before.st_mtime_ns))


def read_binary(folder):
    return [(folder / name).read_bytes() for name in recipe.LIBRARIES]


def workspace():
    (folder,) = recipe.cache_root().glob("objects/*")
    return folder


@pytest.mark.parametrize("kind", DAMAGE)
@pytest.mark.parametrize("place", ["cached", "installed"])
def test_binary_or_its_record(sources, capfd, place, kind):
    cached = loader.find_or_build()
    binary = read_binary(cached)
    sums = [name + checksums.SUFFIX for name in recipe.LIBRARIES]
    for name in (*recipe.LIBRARIES, *sums, recipe.RECORD):
        if place == "installed":
            shutil.rmtree(loader.SHIPPED, ignore_errors=True)
            cached.rename(loader.SHIPPED)
            assert loader.find_or_build() == loader.SHIPPED
        damage((cached if place == "cached" else loader.SHIPPED) / name, kind)
        capfd.readouterr()
        assert loader.find_or_build() == cached
        assert f"the {place} binary is " in capfd.readouterr().err
        assert read_binary(cached) == binary


@pytest.mark.parametrize(
    ("name", "kind"),
    [
        *itertools.product(
            [*recipe.LIBRARIES, "build.ninja", "csrc/answer.h"], ["halved", "one bit"]
        ),
        *itertools.product(["answer.cpp.o", ".ninja_log", ".ninja_deps"], ["emptied"]),
        *itertools.product([".ninja_log", ".ninja_deps"], ["halved"]),
    ],
)
def test_file_that_a_later_build_would_reuse(sources, name, kind):
    cached = loader.find_or_build()
    binary = read_binary(cached)
    shutil.rmtree(cached)
    damage(workspace() / name, kind)
    assert read_binary(loader.find_or_build()) == binary

    (sources / "answer.h").write_text("#define ANSWER 2\n")  # ninja must still know who reads it
    assert ctypes.CDLL(str(loader.find_or_build() / recipe.OPERATORS_LIBRARY)).answer() == 2


def test_truncated_object_file_is_never_linked(sources):
    shutil.rmtree(loader.find_or_build())
    damage(workspace() / "answer.cpp.o", "halved")
    with pytest.raises(recipe.BuildError, match="is damaged, delete the folder"):
        loader.find_or_build()


def test_finished_objects_are_reused_after_a_killed_build(sources, capfd):
    shutil.rmtree(loader.find_or_build())
    damage(workspace() / "answer.cpp.o", "emptied")
    capfd.readouterr()
    loader.find_or_build()
    log = capfd.readouterr().err
    assert "answer.cpp.o" in log and rules.HOT_LOOPS not in log


@pytest.mark.xdist_group("real cache")
def test_import_survives_the_real_library_cut_in_half(tmp_path):
    found = loader.find_or_build()
    copy = shutil.copytree(found, tmp_path / recipe.folder_name(recipe.read_record(found)))
    (tmp_path / "objects").symlink_to(recipe.cache_root() / "objects")
    damage(copy / recipe.OPERATORS_LIBRARY, "halved")
    use = "import torch_ext; print(torch_ext.range(3).tolist())"
    finished = run_python("-c", use, TORCH_EXT_CACHE=tmp_path)
    assert "the cached binary is damaged" in finished.stderr and finished.stdout == "[0, 1, 2]\n"
