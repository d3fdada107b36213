"""The results of the operator benchmarks, as Markdown tables and as JSON."""

import dataclasses
import statistics
from collections.abc import Sequence
from itertools import groupby
from pathlib import Path
from typing import Any

from benchmarks import harness as h
from benchmarks.cases.stack import SUITE, SUITE_MEAN_TARGET
from benchmarks.operators.results import DIRECT_LOOP, EAGER_LOOP, Result, Run
from benchmarks.report import overview, record, save, table

# The title of each usual column, and the two contenders that it compares: ours, and the peer.
_COLUMNS = {
    "vs torch": (h.DIRECT, h.EAGER),
    "in a loop": (DIRECT_LOOP, EAGER_LOOP),
    "ops.ext vs ops.aten": (h.BOXED, h.ATEN),
    "vs compiled": (h.DIRECT, h.COMPILED),
    "vs NumPy": (h.DIRECT, h.NUMPY),
    "vs limit": (h.DIRECT, h.LIMIT),
}


def markdown(results: Sequence[Result]) -> str:
    lines = ["### Overview", "", overview((x.case.group, x.timings.speedup()) for x in results), ""]
    for group, grouped in groupby(results, key=lambda result: result.case.group):
        members = list(grouped)
        pairs = _columns(members)
        header = ["Case", "µs", *pairs, "Extra MiB, ours / torch"]
        rows = [_cells(result, list(pairs.values())) for result in members]
        lines += [f"### {group}", "", table(header, rows)]
        mean = _mean_speedup(members)
        target = f" (target {SUITE_MEAN_TARGET}x)" if group == SUITE else ""
        lines += ["", f"Geometric mean against torch: {mean:.2f}x{target}.", ""]

    missed = [
        f"- {result.case}: {target.ours} is "
        f"{result.timings.speedup(target.peer, target.ours):.2f}x {target.peer}, "
        f"short of {target.speedup}x."
        for result in results
        for target in result.missed_targets()
    ]
    return "\n".join([*lines, "### Cases that miss a target", "", *(missed or ["None."])]) + "\n"


def page(run: Run) -> str:
    """The tables, and then the cases that have no figure."""
    lists = {
        "Cases that failed": [f"- {failure.case}: {failure.error}" for failure in run.failures],
        "Cases that did not run": [f"- {case}" for case in run.pending()],
    }
    sections = [
        "\n".join([f"### {title}", "", *items, ""]) for title, items in lists.items() if items
    ]
    return "\n".join([markdown(run.results), *sections])


def summary(run: Run) -> str:
    missing = sum(bool(result.missed_targets()) for result in run.results)
    mean = f", mean {_mean_speedup(run.results):.2f}x torch" if run.results else ""
    return (
        f"{len(run.results)} of {len(run.cases)} cases timed, {len(run.failures)} failed, "
        f"{missing} short of a target{mean}"
    )


def save_run(folder: Path, machine: dict[str, str], run: Run) -> None:
    cases = [_record(result) for result in run.results]
    failed = [{"group": x.case.group, "name": x.case.name, "error": x.error} for x in run.failures]
    not_run = [{"group": case.group, "name": case.name} for case in run.pending()]
    save(
        folder / "results", page(run), machine=machine, cases=cases, failed=failed, not_run=not_run
    )


def _record(result: Result) -> dict[str, Any]:
    speedups = {}
    for ours, peer in _columns([result]).values():
        median, (low, high) = result.timings.speedup(peer, ours), result.timings.spread(peer, ours)
        speedups[f"{ours} / {peer}"] = {"median": median, "low": low, "high": high}
    return record(
        result.case.group,
        result.case.name,
        result.timings,
        peak_extra_bytes=result.extra_bytes,
        speedups=speedups,
        missed_targets=[dataclasses.asdict(target) for target in result.missed_targets()],
    )


def _mean_speedup(results: Sequence[Result]) -> float:
    return statistics.geometric_mean(result.timings.speedup() for result in results)


def _columns(results: Sequence[Result]) -> dict[str, tuple[str, str]]:
    """The usual comparisons and any other that a target names, if their peer was timed."""
    columns = dict(_COLUMNS)
    for target in (target for result in results for target in result.case.targets):
        if (target.ours, target.peer) not in columns.values():
            subject = "" if target.ours == h.DIRECT else f"{target.ours} "
            columns[f"{subject}vs {target.peer}"] = (target.ours, target.peer)
    timed = {name for result in results for name in result.timings.seconds}
    return {title: pair for title, pair in columns.items() if pair[1] in timed}


def _cells(result: Result, pairs: Sequence[tuple[str, str]]) -> list[str]:
    def speedup(ours: str, peer: str) -> str:
        if peer not in result.timings.seconds:
            return ""
        median, (low, high) = result.timings.speedup(peer, ours), result.timings.spread(peer, ours)
        digits = 2 if median < 2 else 1
        return f"{median:.{digits}f} ({low:.{digits}f}-{high:.{digits}f})"

    return [
        result.case.name,
        f"{result.timings.median() * 1e6:,.1f}",
        *(speedup(*pair) for pair in pairs),
        " / ".join(f"{result.extra_bytes[name] / 2**20:.1f}" for name in (h.DIRECT, h.EAGER)),
    ]
