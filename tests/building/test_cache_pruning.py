"""The build cache loses what nothing has used for a month, and nothing else."""

import os
import shutil
import time
from pathlib import Path

import pytest

from tests.support.helpers import run_python
from torch_ext._build import pruning
from torch_ext._core.native import direct

DAY = 24 * 3600


def aged(folder, days, *names):
    """A folder, with new files of those names, all last touched that long ago."""
    folder.mkdir(parents=True, exist_ok=True)
    for name in names:
        (folder / name).touch()
    for path in (*folder.iterdir(), folder):
        os.utime(path, (time.time() - days * DAY,) * 2)
    return folder


def test_only_our_unused_folders_go(tmp_path):
    old = [
        aged(tmp_path / "torch-2.11.0+cpu-0123456789ab", 31, "_C.so", "build.json"),
        aged(tmp_path / "torch-2.11.0-0123456789ab", 400),  # of a build that was killed
        aged(tmp_path / "objects/torch-2.11.0-0123456789ab-cuda", 31, "lock", "ops.cpp.o"),
    ]
    kept = [
        aged(tmp_path / "torch-2.12.0-0123456789ab", 29, "_C.so"),
        aged(tmp_path / "torch-notes", 400, "_C.so"),
        read_by_a_server := aged(tmp_path / "torch-2.13.0-0123456789ab", 400, "libtorch_ext.so"),
        building := aged(tmp_path / "objects/torch-2.13.0-0123456789ab", 400, "lock"),
        linked_to := aged(tmp_path / "elsewhere", 400, "_C.so"),
    ]
    os.utime(read_by_a_server / "libtorch_ext.so", (time.time(), 0))
    (building / "lock").write_text("")
    (tmp_path / "torch-2.14.0-0123456789ab").symlink_to(linked_to)
    pruning.prune(tmp_path)
    assert not any(folder.exists() for folder in old)
    assert all(any(folder.iterdir()) for folder in kept)


@pytest.mark.kernel_only
@pytest.mark.slow
def test_import_prunes_and_keeps_its_own_binary_however_old(tmp_path):
    ours = Path(direct.__file__).parent
    used = aged(shutil.copytree(ours, tmp_path / ours.name), 400)
    unused = aged(tmp_path / "torch-2.11.0-0123456789ab", 31, "_C.so")
    assert "building" not in run_python("-c", "import torch_ext", TORCH_EXT_CACHE=tmp_path).stderr
    assert time.time() - used.stat().st_mtime < DAY and not unused.exists()
