"""The driver of `make gpu-check`, with a shell script in the place of every step's program."""

import os
import select
import signal
import subprocess
import sys

import pytest

from benchmarks.__main__ import main
from benchmarks.gpu_check import plan, processes, report
from tests.support.helpers import ROOT, start_python

pytestmark = pytest.mark.slow

FILES = {"build.log", "tests.log", "benchmarks.log", "verdict.txt"}
TEST_STEPS = [*plan.TEST_FILES, *plan.USUAL_SANITIZER_TOOLS]
BUILD_STEPS = ["gpu", "build", "first launch"]

SCRIPT = """#!/bin/sh
case "$*" in
  {}
  *is_available*) echo "A GPU, torch 2, architectures: 8.6 9.0" ;;
  *) echo "built for $TORCH_CUDA_ARCH_LIST: $*"; echo "all is well" ;;
esac
"""


@pytest.fixture
def out(tmp_path, monkeypatch):
    monkeypatch.setenv("OUT", str(tmp_path / "out"))
    return tmp_path / "out"


@pytest.fixture
def program(tmp_path):
    """Takes a branch of the script's `case`, for the steps that should not just pass."""

    def write(branch):
        (tmp_path / "program").write_text(SCRIPT.format(branch))
        (tmp_path / "program").chmod(0o755)
        return str(tmp_path / "program")

    return write


@pytest.fixture
def check(out, program, monkeypatch, capsys):
    def run(*arguments, branch=""):
        monkeypatch.setattr(sys, "executable", program(branch))
        code = main(["gpu-check", f"--sanitizer={sys.executable}", *arguments])
        return code, statuses(capsys.readouterr().out, out)

    return run


def statuses(printed, out):
    """Each step's, from a verdict that must be the last thing printed and fit a screen."""
    verdict = (out / "verdict.txt").read_text()
    lines = verdict.splitlines()
    assert printed.endswith(verdict)
    assert len(lines) <= 24 and max(map(len, lines)) <= 100
    return {x[10:25].strip(): x[:9].strip() for x in lines[1:-1] if not x.startswith(" ")}


def all_ok(*names):
    return dict.fromkeys(names, "ok")


def test_both_halves_build_for_the_gpus_at_hand_and_write_few_files(check, out, monkeypatch):
    monkeypatch.setenv("TORCH_CUDA_ARCH_LIST", "7.5 8.0 12.0")
    assert check("test", "bench") == (0, all_ok(*BUILD_STEPS, *TEST_STEPS, "benchmarks"))
    assert (out / "verdict.txt").read_text().splitlines()[-1].startswith("PASSED")
    # test_tools.py holds the benchmarks to three more.
    assert {path.name for path in out.iterdir()} == FILES
    assert "built for 8.6 9.0: -m torch_ext" in (out / "build.log").read_text()
    assert (out / "tests.log").read_text().count("built for 8.6 9.0") == len(TEST_STEPS)
    assert f"--no-compile --out {out}\n" in (out / "benchmarks.log").read_text()


@pytest.mark.parametrize(
    ("part", "steps"),
    [
        ("test", TEST_STEPS),
        ("bench", ["benchmarks"]),
        ("test_large", ["test_large"]),
        ("initcheck", ["initcheck"]),
    ],
)
def test_a_part_runs_alone(check, part, steps):
    assert check(part) == (0, all_ok(*BUILD_STEPS, *steps))


def test_later_arguments_go_to_the_benchmarks_and_a_rerun_replaces_its_log(check, out):
    check("bench")
    check("bench", "--", "--compile", "-k", "range")
    log = (out / "benchmarks.log").read_text()
    assert log.count("-m benchmarks operators") == 1 and f"{out} --compile -k range\n" in log


@pytest.mark.parametrize(
    ("parts", "seconds"), [(["test"], 300), (["bench"], 300), (["test", "bench"], 600)]
)
def test_limits_add_up_to_less_than_five_minutes_a_half(parts, seconds, out):
    ends = [stage.ends_by for stage in plan.stages_for(parts, plan.HALF_SECONDS, "", [], out)]
    assert ends == sorted(set(ends)) and ends[-1] + processes.GRACE_SECONDS < seconds


def test_failing_tests_are_named_and_stop_nothing_else(check, out):
    code, found = check(
        "test",
        "bench",
        branch="""*test_compile*) seq -f 'FAILED test_%g' 200000; exit 1 ;;
                  *test_streams*) echo "FAILED test_replay"; kill -SEGV $$ ;;""",
    )
    expected = all_ok(*BUILD_STEPS, *TEST_STEPS, "benchmarks")
    assert (code, found) == (1, expected | {"test_compile": "FAILED", "test_streams": "FAILED"})
    verdict, log = (out / "verdict.txt").read_text(), (out / "tests.log").read_text()
    assert "test_streams: FAILED test_replay" in verdict and "Segmentation fault" in verdict
    assert "test_1\n" in log and "test_200000\n" in log and len(log) < 2 * report.LOGGED_CHARACTERS


def test_failed_build_ends_the_check(check):
    code, found = check("bench", branch='"-m torch_ext") exit 1 ;;')
    skipped = dict.fromkeys(["first launch", "benchmarks"], "no result")
    assert (code, found) == (1, {"gpu": "ok", "build": "FAILED", **skipped})


def test_missing_sanitizer_fails_only_its_steps(check, tmp_path):
    code, found = check("test", f"--sanitizer={tmp_path}/absent")
    failed = dict.fromkeys(plan.USUAL_SANITIZER_TOOLS, "FAILED")
    assert (code, found) == (1, all_ok(*BUILD_STEPS, *plan.TEST_FILES) | failed)


class Children:
    """A step that hangs, with a child in its process group and one outside. Both hold a pipe."""

    def __init__(self, folder):
        os.mkfifo(folder / "pipe")
        self._pipe = os.open(folder / "pipe", os.O_RDONLY | os.O_NONBLOCK)
        # A shell has its background jobs ignore an interrupt, so only a kill ends these.
        self.script = (
            f"exec 3> {folder}/pipe; sleep 600 & setsid sh -c 'echo >&3; exec sleep 600' & wait"
        )

    def have_started(self, patience=0):
        return bool(select.select([self._pipe], [], [], patience)[0])

    def have_ended(self):
        os.read(self._pipe, 1)
        ended = self.have_started(patience=60) and os.read(self._pipe, 1) == b""
        os.close(self._pipe)
        return ended


@pytest.mark.parametrize(
    ("on_interrupt", "last_words"), [("'echo 7 passed; exit 2'", True), ("''", False)]
)
def test_late_step_is_stopped_with_its_children(
    check, out, tmp_path, monkeypatch, on_interrupt, last_words
):
    children, clock = Children(tmp_path), processes.monotonic
    # The clock jumps past the tests' limit once the step hangs.
    late = 1.5 * plan.HALF_SECONDS
    monkeypatch.setattr(processes, "monotonic", lambda: clock() + late * children.have_started())
    monkeypatch.setattr(processes, "GRACE_SECONDS", 60 if last_words else 0)
    branch = f"*test_large*) trap {on_interrupt} INT; {children.script} ;;"
    code, found = check("test_large", "bench", branch=branch)
    assert (code, found) == (1, all_ok(*BUILD_STEPS, "benchmarks") | {"test_large": "TIMED OUT"})
    assert ("7 passed" in (out / "verdict.txt").read_text()) == last_words
    assert children.have_ended()


def test_terminated_check_stops_its_steps_and_gives_a_verdict(out, program, tmp_path):
    children = Children(tmp_path)
    python = program(f"*benchmarks*) {children.script} ;;")
    launcher = (
        f"import runpy, sys; sys.executable = {python!r}; "
        "runpy.run_module('benchmarks', run_name='__main__')"
    )
    driver = start_python("-c", launcher, "gpu-check", "bench")
    assert children.have_started(patience=60)
    driver.send_signal(signal.SIGTERM)
    found = statuses(driver.communicate()[0], out)
    assert (driver.returncode, found) == (1, all_ok(*BUILD_STEPS) | {"benchmarks": "no result"})
    assert children.have_ended()


def test_make_says_when_there_is_no_gpu(out):
    command = ["make", "--silent", "gpu-check", f"PYTHON={sys.executable}", "ARGS=-k range"]
    environment = {**os.environ, "CUDA_VISIBLE_DEVICES": "", "MAKEFLAGS": ""}
    finished = subprocess.run(
        command, cwd=ROOT, env=environment, capture_output=True, text=True, check=False
    )
    skipped = dict.fromkeys([*BUILD_STEPS, *TEST_STEPS, "benchmarks"], "no result")
    assert finished.returncode != 0
    assert statuses(finished.stdout, out) == skipped | {"gpu": "FAILED"}
    assert "sees no GPU" in (out / "verdict.txt").read_text()
