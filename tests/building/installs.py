"""Real installs with pip, each into a fresh environment outside the checkout.

`make install-check` runs these. They download torch, and build the library once from nothing.
"""

import itertools
import os
import shutil
import signal
import subprocess
from pathlib import Path

import pytest
import torch

from tests.support.helpers import ROOT, run_python, run_tool, start_python

WHERE = "import torch_ext; print(torch_ext._core.native.direct.__file__)"


class Machine:
    """A venv with torch and a cache. The venv keeps its path, so object files stay valid."""

    def __init__(self, folder):
        self.folder, self.venv, self.cache = folder, folder / "venv", folder / "cache"
        self.settings = {
            "python": self.venv / "bin/python",
            "cwd": folder,
            "PYTHONPATH": "",
            "TORCH_EXT_CACHE": self.cache,
        }
        run_python("-m", "venv", self.venv)
        self.pip("install", f"torch=={torch.__version__.split('+')[0]}", "numpy")
        self.venv.rename(folder / "pristine")

    def reset(self):
        for folder in (self.venv, *self.cache.glob("torch-*")):
            shutil.rmtree(folder, ignore_errors=True)
        shutil.copytree(self.folder / "pristine", self.venv, symlinks=True, copy_function=os.link)

    def run(self, *args, **options):
        return run_python(*args, **{**self.settings, **options})

    def pip(self, *args):
        return self.run("-m", "pip", "--no-cache-dir", *args).stdout

    def torch_files(self):
        return {
            path: path.stat().st_ino
            for path in self.venv.glob("lib/*/site-packages/torch*/*")
            if "torch_ext" not in path.parent.name and path.is_file()
        }


@pytest.fixture(scope="module")
def shared_machine(tmp_path_factory):
    return Machine(tmp_path_factory.mktemp("machine"))


@pytest.fixture
def machine(shared_machine):
    shared_machine.reset()
    return shared_machine


@pytest.fixture(scope="module")
def clone(tmp_path_factory):
    """Of what is committed."""
    folder = tmp_path_factory.mktemp("clone")
    subprocess.run(["git", "clone", "--quiet", ROOT, folder], check=True)
    return folder


def test_cold_cache_survives_a_killed_build_and_four_imports_at_once(machine, clone):
    machine.pip("install", clone)
    shutil.rmtree(machine.cache, ignore_errors=True)
    victim = start_python("-c", WHERE, **machine.settings)
    assert len(list(itertools.islice((x for x in victim.stderr if ".cpp.o" in x), 8))) == 8
    os.killpg(victim.pid, signal.SIGKILL)
    victim.wait()
    ranks = [start_python("-c", WHERE, **machine.settings) for _ in range(4)]
    outputs, logs = zip(*(rank.communicate() for rank in ranks), strict=True)
    assert len(set(outputs)) == 1 and outputs[0].startswith(str(machine.cache))
    assert sum(".cpp.o" in log for log in logs) == 1


@pytest.mark.parametrize("isolated", [True, False], ids=["isolated", "not isolated"])
@pytest.mark.parametrize("source", ["wheel", "sdist", "git"])
def test_demo_runs_and_torch_is_left_alone(machine, clone, tmp_path, source, isolated):
    torch_before, flags = machine.torch_files(), []
    if not isolated:
        machine.pip("install", "ninja", "setuptools>=77")
        flags = ["--no-build-isolation"]
    if source == "wheel":
        machine.pip("wheel", *flags, "--no-deps", "--wheel-dir", tmp_path, clone)
    elif source == "sdist":
        run_python(
            "-c", f"import setuptools.build_meta as m; m.build_sdist('{tmp_path}')", cwd=clone
        )
    machine.pip(
        "install", *flags, f"git+file://{clone}" if source == "git" else next(tmp_path.iterdir())
    )

    # A binary that was built while installing needs no compiler afterwards.
    compiler = {} if isolated else {"CXX": "missing"}
    binary = Path(machine.run("-c", WHERE, **compiler).stdout.strip())
    assert binary.is_relative_to(machine.cache if isolated else machine.venv)
    demo = shutil.copy(clone / "examples/demo.py", tmp_path)
    assert "identical to stock" in machine.run(demo).stdout
    assert torch_before and machine.torch_files() == torch_before


def test_binary_wheel_runs_the_demo_with_no_compiler(machine, clone, tmp_path, monkeypatch):
    torch_before = machine.torch_files()
    builder = [f"PYTHON={machine.settings['python']}", f"VENV={tmp_path / 'builder'}"]
    builder += ["TORCH_VERSION=", "ARGS="]  # or those of `make install-check` would be inherited
    run_tool("make", "-C", clone, "wheel", *builder, TORCH_EXT_CACHE=str(machine.cache))
    (wheel,) = clone.glob("dist/*.whl")
    demo = shutil.copy(clone / "examples/demo.py", tmp_path)

    monkeypatch.setenv("PATH", str(machine.venv / "bin"))
    monkeypatch.delenv("CXX", raising=False)
    assert not any(map(shutil.which, ["g++", "c++", "clang++", "nvcc", "ninja"]))
    machine.pip("install", "--no-index", wheel)
    unused = {"TORCH_EXT_CACHE": tmp_path / "cache", "TORCHINDUCTOR_CACHE_DIR": tmp_path / "graphs"}
    assert Path(machine.run("-c", WHERE, **unused).stdout.strip()).is_relative_to(machine.venv)
    assert "identical to stock" in machine.run(demo, **unused).stdout
    assert not (tmp_path / "cache").exists() and machine.torch_files() == torch_before
