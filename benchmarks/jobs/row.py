"""What each group of jobs yields."""

from typing import NamedTuple

from benchmarks.timings import Timings


class Row(NamedTuple):
    name: str
    timings: Timings
    target: float | None = None  # the speed-up that the job should reach
