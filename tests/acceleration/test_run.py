"""`python -m torch_ext run` runs a program as `python` does."""

import pickle

import pytest

from tests.support.helpers import ROOT, run_python, slow

pytestmark = pytest.mark.slow

PROGRAM = """
import atexit, os, pickle, sys

os.environ["OMP_NUM_THREADS"] = os.environ["MKL_NUM_THREADS"] = "1"
import torch

class Checkpoint:
    pass

def save():
    with open(checkpoint, "wb") as file:
        pickle.dump(Checkpoint(), file)

checkpoint = os.path.abspath("checkpoint.pkl")
atexit.register(save)
print(sorted(name for name in globals() if name.startswith("__")), type(__builtins__))
print(sys.argv, sys.path[0], __spec__ and __spec__.name, __package__, torch.get_num_threads())
if "__file__" in globals():
    print(__file__, type(__loader__))
    os.chdir(os.path.dirname(__file__))
torch.cat([torch.ones(2)])
sys.exit(3)
"""


@pytest.mark.parametrize(
    "command",
    [["package/__main__.py"], ["-m", "package"], slow(["package"]), slow(["-c", PROGRAM])],
    ids=["script", "module", "folder", "code"],
)
def test_program_cannot_tell_run_from_python(command, tmp_path):
    (tmp_path / "package").mkdir()
    (tmp_path / "package/__init__.py").touch()
    (tmp_path / "package/__main__.py").write_text(PROGRAM)
    options = {"cwd": tmp_path, "check": False, "PYTHONPATH": ROOT}
    plain = run_python(*command, "-m", "--", **options)
    (tmp_path / "checkpoint.pkl").unlink()
    ours = run_python("-m", "torch_ext", "run", *command, "-m", "--", **options)
    assert (ours.returncode, ours.stdout) == (3, plain.stdout), ours.stderr
    assert ["cat", "1"] in [line.split()[:2] for line in ours.stderr.splitlines()]
    saved = (tmp_path / "checkpoint.pkl").read_bytes()
    assert b"Checkpoint" in saved and saved.endswith(pickle.STOP)


def test_program_may_import_the_package_before_torch():
    code = "import torch_ext, torch; torch.cat([torch.ones(2)]); raise KeyError('mine')"
    finished = run_python("-m", "torch_ext", "run", "-c", code, check=False)
    assert finished.returncode == 1 and "KeyError: 'mine'" in finished.stderr
    assert ["cat", "1"] in [line.split()[:2] for line in finished.stderr.splitlines()]


@pytest.mark.parametrize(
    ("command", "text"), [([], "is required"), (["-m"], "is required"), (["no.py"], "is 'no.py'")]
)
def test_bad_command_is_refused(command, text):
    finished = run_python("-m", "torch_ext", "run", *command, check=False)
    assert finished.returncode == 2 and text in finished.stderr
