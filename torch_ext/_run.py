"""`python -m torch_ext run`: a script with `accelerate` on."""

import atexit
import os
import runpy
import sys
from collections.abc import Sequence
from pathlib import Path

from torch_ext.acceleration import accelerate


def run_script(script: str, arguments: Sequence[str]) -> None:
    """Runs it as `python script arguments` would. Its exception or exit status is the process's."""
    sys.argv = [script, *arguments]
    if sys.path[0] == os.getcwd():  # put there by `python -m`
        del sys.path[0]
    sys.path.insert(0, str(Path(script).resolve().parent))
    atexit.register(_print_counts, os.getpid())
    accelerate()
    runpy.run_path(script, run_name="__main__")


def _print_counts(process: int) -> None:
    if os.getpid() != process:  # a forked child
        return
    lines = [f"{'torch_ext':<14}{'served':>12}{'MiB':>12}{'declined':>12}{'MiB':>12}"]
    for name, counts in accelerate.counts().items():
        lines.append(
            f"{name:<14}{counts.served_calls:>12,}{counts.served_bytes / 2**20:>12,.1f}"
            f"{counts.declined_calls:>12,}{counts.declined_bytes / 2**20:>12,.1f}"
        )
    print(*lines, sep="\n", file=sys.stderr)
