"""Wheels, and a loader that never takes a binary built for another torch.

Builds reuse the object files of the one that `import torch_ext` made, so they take seconds.
"""

import importlib.metadata
import json
import os
import shutil
import signal
import subprocess
import sys
import sysconfig
import tarfile
import zipfile

import pytest

import torch_ext
from tests.building.packages import USE, cache_of_objects, copy_checkout
from tests.support.helpers import run_python, start_python
from torch_ext._build import recipe, rules

# These build in the real cache, or copy it, so they must not overlap.
pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("real cache")]

HIDE_TORCH = "import sys; sys.modules['torch'] = None; "


def package(project, kind, destination, prelude=""):
    code = (
        f"{prelude}from setuptools import build_meta; build_meta.build_{kind}({str(destination)!r})"
    )
    run_python("-c", code, cwd=project)
    (archive,) = destination.iterdir()
    return archive


@pytest.fixture(scope="module")
def unpacked_sdist(tmp_path_factory):
    work = tmp_path_factory.mktemp("sdist")
    copy_checkout(work / "checkout")
    with tarfile.open(package(work / "checkout", "sdist", work / "dist", HIDE_TORCH)) as archive:
        archive.extraction_filter = getattr(tarfile, "data_filter", None)
        archive.extractall(work / "unpacked")
    (project,) = (work / "unpacked").iterdir()
    return project


@pytest.fixture
def install(unpacked_sdist, tmp_path):
    def unpack_wheel(*, torch_at_build):
        wheel = package(
            unpacked_sdist, "wheel", tmp_path / "dist", "" if torch_at_build else HIDE_TORCH
        )
        assert wheel.name.endswith("-none-any.whl") != torch_at_build
        with zipfile.ZipFile(wheel) as archive:
            archive.extractall(tmp_path / "site")
        return tmp_path / "site"

    return unpack_wheel


@pytest.fixture
def cache(tmp_path):
    return cache_of_objects(tmp_path / "cache")


def test_wheel_built_with_torch_needs_no_compiler(install, tmp_path):
    site = install(torch_at_build=True)
    finished = run_python("-c", USE, cwd=site, CXX="missing", TORCH_EXT_CACHE=tmp_path / "empty")
    assert finished.stdout.strip() == f"[0, 1, 2] {site}/torch_ext/_binary/_C.so"
    # It was built for this environment alone, which may change its torch later.
    (installed,) = importlib.metadata.distributions(path=[str(site)])
    assert installed.version == torch_ext.__version__
    assert installed.requires[:2] == [f"torch>={recipe.OLDEST_TORCH}", "ninja"]


def test_wheel_built_without_torch_builds_once(install, cache):
    site = install(torch_at_build=False)
    assert not list(site.rglob("*.so"))
    first, second = (run_python("-c", USE, cwd=site, TORCH_EXT_CACHE=cache) for _ in range(2))
    assert "building one, once" in first.stderr and "building" not in second.stderr
    assert first.stdout == second.stdout and first.stdout.startswith(f"[0, 1, 2] {cache}")


@pytest.mark.parametrize("field", ["torch", "cuda"])
def test_binary_for_another_torch_is_never_loaded(install, cache, field):
    site = install(torch_at_build=True)
    binary = site / "torch_ext/_binary"
    record = json.loads((binary / recipe.RECORD).read_text())
    (binary / recipe.RECORD).write_text(json.dumps({**record, field: "1.0"}))
    (binary / recipe.LIBRARY).write_text("loading this would fail")
    finished = run_python("-c", USE, cwd=site, TORCH_EXT_CACHE=cache)
    assert f"the installed binary is for {field} 1.0, not {record[field]}" in finished.stderr
    assert finished.stdout.startswith(f"[0, 1, 2] {cache}")


def test_many_processes_may_import_at_once(cache):
    ranks = [start_python("-c", USE, TORCH_EXT_CACHE=cache) for _ in range(4)]
    (output,) = {rank.communicate()[0] for rank in ranks}
    assert output.startswith(f"[0, 1, 2] {cache}")


@pytest.mark.parametrize("kill", [os.kill, os.killpg], ids=["python", "all"])
def test_build_that_was_killed_is_finished_by_the_next(tmp_path, kill):
    for workspace in recipe.cache_root().glob(
        f"objects/{recipe.folder_name(recipe.environment())}*"
    ):
        copy = shutil.copytree(workspace, tmp_path / "objects" / workspace.name)
        (copy / "cpu/copy/slices.cpp.o").unlink()
    victim = start_python("-c", USE, TORCH_EXT_CACHE=tmp_path)
    assert any("cpu/copy/slices.cpp.o" in line for line in victim.stderr)
    kill(victim.pid, signal.SIGKILL)
    assert victim.wait() == -signal.SIGKILL and not list(tmp_path.glob(f"*/{recipe.RECORD}"))
    finished = run_python("-c", USE, TORCH_EXT_CACHE=tmp_path)
    assert finished.stdout.startswith(f"[0, 1, 2] {tmp_path}")


def test_read_only_install_builds_elsewhere(install, cache):
    def listing():
        return {path: path.stat().st_mtime_ns for path in site.rglob("*")}

    site = install(torch_at_build=False)
    before = listing()  # root may write whatever the mode
    subprocess.run(["chmod", "-R", "a-w", site], check=True)
    finished = run_python("-B", "-c", USE, cwd=site, TORCH_EXT_CACHE=cache)
    subprocess.run(["chmod", "-R", "u+w", site], check=True)
    assert finished.stdout.startswith(f"[0, 1, 2] {cache}") and listing() == before


def test_only_a_conda_prefix_is_searched_for_headers(monkeypatch, tmp_path):
    sysconfig.get_paths()  # read before the prefix changes
    monkeypatch.setattr(sys, "base_prefix", str(tmp_path))
    monkeypatch.setattr(sys, "prefix", "/usr")
    assert not {"-isystem/usr/include", f"-isystem{tmp_path}/include"} & set(
        rules.include_flags(None)
    )
    (tmp_path / "conda-meta").mkdir()
    assert f"-isystem{tmp_path}/include" in rules.include_flags(None)


def test_extra_flags_come_last_and_get_a_binary_of_their_own(monkeypatch):
    usual = recipe.folder_name(recipe.environment())
    monkeypatch.setenv("TORCH_EXT_CXXFLAGS", "-O1 '-DA=$b c'")
    assert recipe.folder_name(recipe.environment()) != usual
    assert "$flags -O1 '-DA=$$b c' -MMD" in rules.ninja_file(["cpu/range.cpp"], None)


def test_what_is_missing_is_explained(tmp_path):
    def error(prelude="", **environment):
        return run_python("-c", prelude + USE, check=False, **environment).stderr

    assert "Install g++, or set CXX" in error(CXX="missing", TORCH_EXT_CACHE=tmp_path)
    assert "failed to build for torch" in error(CXX="false", TORCH_EXT_CACHE=tmp_path)
    (tmp_path / "file").touch()
    assert "a folder you can write to" in error(TORCH_EXT_CACHE=tmp_path / "file")
    older = "import torch; torch.__version__ = type(torch.__version__)('2.10.0'); "
    assert "needs torch 2.11 or later, and this is 2.10.0" in error(older)
    headless = "import sysconfig, torch; sysconfig.get_path = lambda *_: '/none'; "
    assert "there is no /none/Python.h" in error(headless, TORCH_EXT_CACHE=tmp_path)
