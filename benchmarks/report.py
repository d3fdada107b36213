"""The tables, result files and plots that the commands share."""

import json
import statistics
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from benchmarks.timings import Timings


def table(header: Sequence[str], rows: Iterable[Sequence[str | int | float | None]]) -> str:
    """A Markdown table. A float is shown with two decimals, and None as an empty cell."""

    def cell(value: object) -> str:
        if isinstance(value, float):
            return f"{value:.2f}"
        return "" if value is None else str(value)

    lines = (header, ["---"] * len(header), *rows)
    return "\n".join(f"| {' | '.join(map(cell, line))} |" for line in lines)


def overview(speedups: Iterable[tuple[str, float]]) -> str:
    """A table with a row for each group, from the group and the speed-up of each case."""
    groups = defaultdict(list)
    for group, speedup in speedups:
        groups[group].append(speedup)
    rows = [(x, len(y), statistics.geometric_mean(y), min(y), max(y)) for x, y in groups.items()]
    return table(["Group", "Cases", "Geometric mean", "Lowest", "Highest"], rows)


def record(group: str, name: str, timings: Timings, **details: Any) -> dict[str, Any]:
    """One item of `cases` in a JSON file of results."""
    return {"group": group, "name": name, "seconds": timings.seconds, **details}


def save(stem: Path, markdown: str, **contents: Any) -> None:
    """Writes `stem.md`, and `contents` as `stem.json`.

    Each file is replaced atomically, so a run that is killed leaves complete files.
    """
    stem.parent.mkdir(parents=True, exist_ok=True)
    partial = stem.with_suffix(".partial")
    for suffix, text in {".md": markdown, ".json": json.dumps(contents, indent=1)}.items():
        partial.write_text(text)
        partial.replace(stem.with_suffix(suffix))


def load(path: Path) -> dict[tuple[str, str], Timings]:
    """The timings in a JSON file that `save` wrote, by the group and the name of each case."""
    cases = json.loads(path.read_text())["cases"]
    return {(case["group"], case["name"]): Timings(case["seconds"]) for case in cases}


def write_plot(
    path: Path, machine: Mapping[str, str], cases: Sequence[tuple[str, str, Timings]]
) -> None:
    """Draws a bar for each case's speed-up, from its group, its name and its timings."""
    from matplotlib.figure import Figure

    figure = Figure(figsize=(9, 1.5 + 0.17 * len(cases)), layout="constrained")
    axes = figure.subplots()
    for group in dict.fromkeys(case[0] for case in cases):
        rows = {row: case[2] for row, case in enumerate(cases) if case[0] == group}
        speedups = [timings.speedup() for timings in rows.values()]
        errors = [[abs(x.spread()[end] - x.speedup()) for x in rows.values()] for end in (0, 1)]
        widths, style = [x - 1 for x in speedups], {"linewidth": 0.6}
        bars = axes.barh(list(rows), widths, left=1, xerr=errors, label=group, error_kw=style)
        axes.bar_label(bars, [f"{x:.2f}x" for x in speedups], padding=2, fontsize=7)
    axes.set_yticks(range(len(cases)), [case[1].replace("`", "") for case in cases], fontsize=7)
    axes.set_ylim(len(cases) - 0.3, -0.7)
    axes.set_xscale("log", base=2)
    axes.margins(x=0.12)
    axes.xaxis.set_major_formatter("{x:g}x")
    axes.axvline(1, color="black", linewidth=0.8)
    axes.grid(axis="x", alpha=0.3)
    axes.set_xlabel("Speed over eager PyTorch: median, 10th to 90th percentile")
    axes.set_title(", ".join(machine.values()), fontsize=8)
    figure.legend(loc="outside upper center", ncols=4, fontsize=8, frameon=False)
    figure.savefig(path, dpi=100)
