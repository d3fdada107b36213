"""The sweep as tables and as heat maps."""

import bisect
import statistics
from collections import defaultdict
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from benchmarks.report import table
from benchmarks.sweep.draws import LAYOUTS, Draw
from benchmarks.sweep.points import COPY_SHARE_FLOOR, SPEEDUP_FLOOR, Point

# An axis of a heat map: the labels of its bands, and a function from a case to its band's index.
Axis = tuple[Sequence[str], Callable[[Draw], int]]


def _bands(starts: dict[str, int], value: Callable[[Draw], int]) -> Axis:
    return list(starts), lambda draw: bisect.bisect(list(starts.values()), value(draw)) - 1


def _kind(draw: Draw) -> int:
    return len(LAYOUTS) if len(draw.dtypes) > 1 else list(LAYOUTS).index(draw.family)


_SIZES = _bands(
    {"64 B": 0, "2 KiB": 2 << 10, "64 KiB": 64 << 10, "1 MiB": 1 << 20, "16 MiB": 16 << 20},
    lambda draw: draw.nbytes,
)
_ROWS: dict[str, Axis] = {
    "parts, from": _bands({str(n): n for n in (1, 2, 8, 64, 512)}, lambda draw: draw.count),
    "bytes in a run, from": _bands(
        {str(n): n for n in (1, 3, 9, 65, 1025, 16385)}, lambda draw: draw.run
    ),
    "inputs": ([*LAYOUTS, "mixed dtypes"], _kind),
}


def markdown(points: Sequence[Point]) -> str:
    groups = defaultdict(list)
    for point in points:
        groups[point.draw.op, point.threads].append(point)
    header = [
        *("Operator", "Threads", "Cases", "Geometric mean"),
        *("Lowest", f"Under {SPEEDUP_FLOOR}", f"Under {COPY_SHARE_FLOOR} of a copy"),
    ]
    summary = [(op, threads, *_summary(group)) for (op, threads), group in groups.items()]
    misses = [
        (str(x.draw), x.threads, x.speedup, x.best_recipe, x.copy_share, x.like_for_like)
        for x in sorted(points, key=lambda point: point.speedup)
        if x.is_under_a_floor
    ]
    missed = table(
        ["Case under a floor", "Threads", "vs stock", "Recipe", "vs copy", "vs made contiguous"],
        misses,
    )
    return f"{table(header, summary)}\n\n{missed if misses else 'No case is under a floor.'}\n"


def write_heat_maps(path: Path, title: str, points: Sequence[Point], figure_of: str) -> None:
    """`figure_of` names a property of Point. Each cell shows its geometric mean and minimum."""
    from matplotlib.figure import Figure

    joins = [(x.draw, getattr(x, figure_of)) for x in points if isinstance(x.draw, Draw)]
    ops = dict.fromkeys(draw.op for draw, _ in joins)
    figure = Figure(figsize=(12, 0.5 + 3 * len(ops)), layout="constrained")
    for row, op in zip(figure.subplots(len(ops), len(_ROWS), squeeze=False), ops, strict=True):
        for axes, (name, (labels, band)) in zip(row, _ROWS.items(), strict=True):
            cells = defaultdict(list)
            for draw, value in joins:
                if draw.op == op:
                    cells[band(draw), _SIZES[1](draw)].append(value)
            _paint(axes, labels, cells)
            axes.set(title=op, xlabel="output size, from", ylabel=name)
    figure.suptitle(title, fontsize=10)
    figure.savefig(path, dpi=90)


def _paint(axes: Any, labels: Sequence[str], cells: dict[tuple[int, int], list[float]]) -> None:
    from matplotlib.colors import LogNorm

    means = [[float("nan")] * len(_SIZES[0]) for _ in labels]
    for (row, column), values in cells.items():
        means[row][column] = mean = statistics.geometric_mean(values)
        text = f"{mean:.2f}\n({min(values):.2f})"
        axes.text(column, row, text, ha="center", va="center", fontsize=8)
    axes.imshow(means, cmap="RdBu", norm=LogNorm(1 / 32, 32), aspect="auto", alpha=0.8)
    axes.set_xticks(range(len(_SIZES[0])), _SIZES[0], fontsize=8)
    axes.set_yticks(range(len(labels)), labels, fontsize=8)


def _summary(points: Sequence[Point]) -> list[str | float]:
    speedups = [point.speedup for point in points]
    held = sum(point.has_copy_floor for point in points)
    return [
        len(points),
        statistics.geometric_mean(speedups),
        min(speedups),
        sum(point.is_slower for point in points),
        f"{sum(point.is_far_from_the_copy for point in points)} of {held}" if held else "",
    ]
