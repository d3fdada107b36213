"""Runs steps side by side under a time limit, and leaves none of their processes behind."""

import contextlib
import enum
import os
import signal
import subprocess
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from time import monotonic, sleep
from typing import IO

ROOT = Path(__file__).parents[2]

# The time between SIGINT and SIGKILL, in which pytest and the benchmarks report their results.
GRACE_SECONDS = 8

POLL_SECONDS = 0.05


@dataclass(frozen=True)
class Step:
    name: str
    command: Sequence[str]
    environment: Mapping[str, str] = field(default_factory=dict)


class Status(enum.Enum):
    PASSED = "ok"
    FAILED = "FAILED"
    TIMED_OUT = "TIMED OUT"
    NO_RESULT = "no result"  # not started, or cut short by an interrupt


@dataclass(frozen=True)
class Outcome:
    name: str
    status: Status
    seconds: float = 0
    output: str = ""  # stdout and stderr


def run_side_by_side(
    steps: Sequence[Step], deadline: float, environment: Mapping[str, str]
) -> Iterator[Outcome]:
    """Yields outcomes as steps end. `deadline` is a reading of `time.monotonic`."""
    started = monotonic()
    running: dict[subprocess.Popen[bytes], tuple[Step, IO[bytes]]] = {}

    def collect(process: subprocess.Popen[bytes], status: Status) -> Outcome:
        step, log = running.pop(process)
        log.seek(0)
        output = log.read().decode(errors="replace")
        if status is Status.FAILED and process.returncode < 0:
            output += f"\nEnded by a signal: {signal.strsignal(-process.returncode)}\n"
        return Outcome(step.name, status, monotonic() - started, output)

    with contextlib.ExitStack() as cleanup:
        cleanup.callback(lambda: _stop(list(running)))  # when this process is interrupted
        for step in steps:
            # Output goes to a file, because a pipe would stay open while any child is alive.
            log = cleanup.enter_context(tempfile.TemporaryFile())
            try:
                running[_start(step, log, environment)] = step, log
            except OSError as error:
                yield Outcome(step.name, Status.FAILED, output=str(error))
        while running and monotonic() < deadline:
            sleep(POLL_SECONDS)
            for process in [x for x in running if x.poll() is not None]:
                _stop([process])
                yield collect(process, Status.FAILED if process.returncode else Status.PASSED)
        late = list(running)
        _stop(late)
        for process in late:
            yield collect(process, Status.TIMED_OUT)


def _start(step: Step, log: IO[bytes], environment: Mapping[str, str]) -> subprocess.Popen[bytes]:
    return subprocess.Popen(
        step.command,
        cwd=ROOT,
        env={**os.environ, "PYTHONUNBUFFERED": "1", **environment, **step.environment},
        stdin=subprocess.DEVNULL,
        stdout=log,
        stderr=log,
        start_new_session=True,
        # A background job of a shell script ignores SIGINT, and the step would inherit that.
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    )


def _stop(processes: Sequence[subprocess.Popen[bytes]]) -> None:
    """Interrupts the processes, and then kills survivors, which would disturb the benchmarks."""
    groups = {group for process in processes for group in _process_groups(process.pid)}
    for process in processes:
        _signal_group(process.pid, signal.SIGINT)
    end_of_grace = monotonic() + GRACE_SECONDS
    while any(process.poll() is None for process in processes) and monotonic() < end_of_grace:
        sleep(POLL_SECONDS)
    for group in groups:
        _signal_group(group, signal.SIGKILL)


def _signal_group(group: int, number: signal.Signals) -> None:
    with contextlib.suppress(ProcessLookupError):
        os.killpg(group, number)


def _process_groups(leader: int) -> set[int]:
    """The groups of `leader` and its descendants: ninja and some tests start their own."""
    children: dict[int, list[tuple[int, int]]] = {}
    for entry in filter(str.isdigit, os.listdir("/proc")):
        with contextlib.suppress(OSError):  # the process has ended since it was listed
            stat = Path("/proc", entry, "stat").read_bytes()
            _, parent, group, *_ = stat.rpartition(b")")[2].split()
            children.setdefault(int(parent), []).append((int(entry), int(group)))
    family = [(leader, leader)]
    for pid, _ in family:  # the list grows as it is walked
        family += children.pop(pid, [])
    return {group for _, group in family}
