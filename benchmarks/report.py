"""Results as a Markdown table, as JSON and as a plot."""

import dataclasses
import json
import platform
import re
import statistics
from collections.abc import Sequence
from itertools import groupby
from pathlib import Path

import torch

from benchmarks.cases.stack import STOCK_HAS_HUGE_PAGES, SUITE, SUITE_MEAN_TARGET
from benchmarks.harness import (
    ATEN,
    BOXED,
    COMPILED,
    DIRECT,
    DIRECT_LOOP,
    EAGER,
    EAGER_LOOP,
    LIMIT,
    NUMPY,
    Ratio,
    Result,
    Run,
)
from torch_ext._core.native import direct

_COLUMNS = {
    "vs torch": (DIRECT, EAGER),
    "in a loop": (DIRECT_LOOP, EAGER_LOOP),
    "ops.ext vs ops.aten": (BOXED, ATEN),
    "vs compiled": (DIRECT, COMPILED),
    "vs NumPy": (DIRECT, NUMPY),
    "vs limit": (DIRECT, LIMIT),
}


def describe_machine(device: str) -> dict[str, str]:
    model = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    processor = model[1] if model else platform.machine()
    if device == "cuda":
        gpu = torch.cuda.get_device_name()
        return {"gpu": gpu, "processor": processor, "torch": f"torch {torch.__version__}"}
    return {
        "processor": processor,
        "isa": direct.cpu_isa(),
        "threads": f"{torch.get_num_threads()} threads",
        "torch": f"torch {torch.__version__}" + " with huge pages" * STOCK_HAS_HUGE_PAGES,
    }


def table(header: Sequence[str], rows: Sequence[Sequence[str]]) -> str:
    return "\n".join(f"| {' | '.join(row)} |" for row in (header, ["---"] * len(header), *rows))


def overview(results: Sequence[Result]) -> str:
    """One row for each group, against eager PyTorch."""
    groups: dict[str, list[float]] = {}
    for result in results:
        groups.setdefault(result.case.group, []).append(result.speedup(DIRECT, EAGER).median)
    figures = statistics.geometric_mean, min, max
    rows = [[name, str(len(x)), *(f"{f(x):.2f}" for f in figures)] for name, x in groups.items()]
    return table(["Group", "Cases", "Geometric mean", "Lowest", "Highest"], rows)


def markdown(results: Sequence[Result]) -> str:
    lines = ["### Overview", "", overview(results), ""]
    for group, grouped in groupby(results, key=lambda result: result.case.group):
        members = list(grouped)
        pairs = {
            title: pair
            for title, pair in _columns(members).items()
            if any(pair[1] in result.seconds for result in members)
        }
        header = ["Case", "µs", *pairs, "Extra MiB, ours / torch"]
        rows = [_cells(result, list(pairs.values())) for result in members]
        lines += [f"### {group}", "", table(header, rows)]
        mean = _mean_speedup(members)
        target = f" (target {SUITE_MEAN_TARGET}x)" if group == SUITE else ""
        lines += ["", f"Geometric mean against torch: {mean:.2f}x{target}.", ""]

    missed = [
        f"- {result.case}: {target.ours} is "
        f"{result.speedup(target.ours, target.peer).median:.2f}x {target.peer}, "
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


def save(folder: Path, machine: dict[str, str], run: Run) -> None:
    """Replaces each file in one step, so a run that is killed leaves whole ones."""
    partial = folder / "results.partial"
    for name, text in {"results.md": page(run), "results.json": _json(machine, run)}.items():
        partial.write_text(text)
        partial.replace(folder / name)


def write_plot(path: Path, machine: dict[str, str], results: Sequence[Result]) -> None:
    from matplotlib.figure import Figure

    figure = Figure(figsize=(9, 1.5 + 0.17 * len(results)), layout="constrained")
    axes = figure.subplots()
    for group, grouped in groupby(enumerate(results), key=lambda item: item[1].case.group):
        rows, ratios = zip(*((row, r.speedup(DIRECT, EAGER)) for row, r in grouped), strict=True)
        spread = [[r.median - r.low for r in ratios], [r.high - r.median for r in ratios]]
        widths = [r.median - 1 for r in ratios]
        axes.barh(rows, widths, left=1, xerr=spread, label=group, error_kw={"linewidth": 0.6})
    axes.set_yticks(range(len(results)), [result.case.name for result in results], fontsize=7)
    axes.set_ylim(len(results) - 0.3, -0.7)
    axes.set_xscale("log", base=2)
    axes.xaxis.set_major_formatter("{x:g}x")
    axes.axvline(1, color="black", linewidth=0.8)
    axes.grid(axis="x", alpha=0.3)
    axes.set_xlabel("torch_ext's speed over eager PyTorch: median, 10th to 90th percentile")
    axes.set_title(", ".join(machine.values()), fontsize=8)
    figure.legend(loc="outside upper center", ncols=4, fontsize=8, frameon=False)
    figure.savefig(path, dpi=100)


def _json(machine: dict[str, str], run: Run) -> str:
    cases = [
        {
            "group": result.case.group,
            "name": result.case.name,
            "seconds": result.seconds,
            "peak_extra_bytes": result.extra_bytes,
            "speedups": {
                f"{ours} / {peer}": dataclasses.asdict(result.speedup(ours, peer))
                for ours, peer in _columns([result]).values()
                if peer in result.seconds
            },
            "missed_targets": [dataclasses.asdict(target) for target in result.missed_targets()],
        }
        for result in run.results
    ]
    failed = [{"group": x.case.group, "name": x.case.name, "error": x.error} for x in run.failures]
    not_run = [{"group": case.group, "name": case.name} for case in run.pending()]
    record = {"machine": machine, "cases": cases, "failed": failed, "not_run": not_run}
    return json.dumps(record, indent=1)


def _mean_speedup(results: Sequence[Result]) -> float:
    return statistics.geometric_mean(result.speedup(DIRECT, EAGER).median for result in results)


def _columns(results: Sequence[Result]) -> dict[str, tuple[str, str]]:
    """The usual comparisons, and any other that a target names."""
    columns = dict(_COLUMNS)
    for target in (target for result in results for target in result.case.targets):
        if (target.ours, target.peer) not in columns.values():
            subject = "" if target.ours == DIRECT else f"{target.ours} "
            columns[f"{subject}vs {target.peer}"] = (target.ours, target.peer)
    return columns


def _cells(result: Result, pairs: Sequence[tuple[str, str]]) -> list[str]:
    return [
        result.case.name,
        f"{statistics.median(result.seconds[DIRECT]) * 1e6:,.1f}",
        *(_ratio(result.speedup(*pair)) if pair[1] in result.seconds else "" for pair in pairs),
        " / ".join(f"{result.extra_bytes[name] / 2**20:.1f}" for name in (DIRECT, EAGER)),
    ]


def _ratio(ratio: Ratio) -> str:
    digits = 2 if ratio.median < 2 else 1
    return f"{ratio.median:.{digits}f} ({ratio.low:.{digits}f}-{ratio.high:.{digits}f})"
