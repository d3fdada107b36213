"""Runs each whole program in fresh processes: on stock, on stock with tcmalloc, and accelerated."""

import ctypes.util
import json
import os
import random
import statistics
import subprocess
import sys
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

from benchmarks import measure, report
from benchmarks.programs import SMALL
from benchmarks.timings import DIRECT, EAGER, Timings

TCMALLOC = "tcmalloc"
MEAN_TARGETS = {EAGER: 1.7, TCMALLOC: 1.2}
MIN_SPEEDUP, MIN_SMALL_SPEEDUP, MAX_MEMORY = 0.95, 0.98, 1.1


class Measured(NamedTuple):
    name: str
    work: Timings  # from after the imports: torch's, the model library's and ours
    process: Timings  # of the whole process
    peak_mib: dict[str, float]

    @property
    def memory_ratio(self) -> float:
        return self.peak_mib[DIRECT] / self.peak_mib[EAGER]


def run_once(name: str, contender: str, threads: int, preloaded: str) -> dict[str, Any]:
    command = [sys.executable, "-m", "benchmarks.programs", name]
    settings = {"OMP_NUM_THREADS": str(threads), "LD_PRELOAD": preloaded}
    start = time.perf_counter()
    printed = subprocess.check_output(
        command + ["--accelerate"] * (contender == DIRECT),
        cwd=Path(__file__).parents[2],
        env=os.environ | settings,
    )
    return json.loads(printed.splitlines()[-1]) | {"process": time.perf_counter() - start}


def measure_program(name: str, threads: int, rounds: int, preloads: dict[str, str]) -> Measured:
    print(f"Running {name} on {threads} thread(s)", file=sys.stderr)
    runs: dict[str, list[dict[str, Any]]] = {contender: [] for contender in preloads}
    shuffler = random.Random(f"{name} {threads}")
    for _ in range(rounds):
        for contender in shuffler.sample(list(runs), len(runs)):
            runs[contender].append(run_once(name, contender, threads, preloads[contender]))
    if len({run["bits"] for each in runs.values() for run in each}) > 1:
        raise AssertionError(f"{name} gives different results: {runs}")

    def column(key: str) -> dict[str, list[float]]:
        return {contender: [run[key] for run in each] for contender, each in runs.items()}

    peaks = {contender: max(each) for contender, each in column("peak_mib").items()}
    return Measured(name, Timings(column("seconds")), Timings(column("process")), peaks)


def markdown(programs: Sequence[Measured]) -> str:
    peers = [peer for peer in MEAN_TARGETS if peer in programs[0].peak_mib]
    rows: list[list[Any]] = []
    for each in programs:
        floor = MIN_SMALL_SPEEDUP if each.name == SMALL else MIN_SPEEDUP
        missed = ["speed"] * (each.work.speedup() < floor)
        missed += ["memory"] * (each.memory_ratio > MAX_MEMORY)
        times = [*map(each.work.median, (EAGER, DIRECT)), *map(each.work.speedup, peers)]
        memory = [round(each.peak_mib[EAGER]), each.memory_ratio]
        rows.append([each.name, *times, *memory, ", ".join(missed)])
    if large := [each for each in programs if each.name != SMALL]:
        mean = statistics.geometric_mean
        work = {peer: mean(x.work.speedup(peer) for x in large) for peer in peers}
        missed = [f"over {peer}" for peer in peers if work[peer] < MEAN_TARGETS[peer]]
        ratio = mean(x.memory_ratio for x in large)
        rows.append(["Geometric mean", "", "", *work.values(), "", ratio, ", ".join(missed)])
        whole = [mean(x.process.speedup(peer) for x in large) for peer in peers]
        rows.append(["The same with the imports", "", "", *whole, "", "", ""])
    header = ["Program", "Stock, s", "Ours, s", *(f"Over {peer}" for peer in peers)]
    return report.table([*header, "Stock's peak, MiB", "Our peak over it", "Missed"], rows)


def run(names: Sequence[str], thread_counts: Sequence[int], rounds: int, out: Path) -> None:
    preloads = {EAGER: "", DIRECT: ""}
    if library := ctypes.util.find_library("tcmalloc_minimal"):
        preloads[TCMALLOC] = library
    else:
        print("tcmalloc is left out. On Debian, install libtcmalloc-minimal4.")
    text, cases, bars = "", [], []
    machine = {key: x for key, x in measure.describe_machine().items() if key != "threads"}
    for threads in thread_counts:
        programs = [measure_program(name, threads, rounds, preloads) for name in names]
        group = f"Whole programs on {threads} thread(s)"
        text += f"## {group}\n\n{markdown(programs)}\n\n"
        cases += [report.record(group, x.name, x.work, peak_mib=x.peak_mib) for x in programs]
        report.save(out / "programs", text, machine=machine, cases=cases)
        bars += [(group, x.name, x.work) for x in programs]
    print(text)
    report.write_plot(out / "programs.png", machine, bars)
