"""`python -m torch_ext` reports the installation."""

from pathlib import Path

import torch

from torch_ext import __version__
from torch_ext._build import recipe
from torch_ext._native import direct


def main() -> None:
    record = recipe.read_record(Path(str(direct.__file__)).parent) or {}
    gpus = record.get("gpus", recipe.NO_GPUS)
    cuda = recipe.choose_toolkit()[1] if gpus == recipe.NO_GPUS else f"CUDA ({gpus})"
    report = {
        "torch_ext": __version__,
        "binary": direct.__file__,
        **recipe.environment(),
        "kernels": f"CPU ({direct.cpu_isa()}), {cuda}",
        "threads": torch.get_num_threads(),
    }
    for name, value in report.items():
        print(f"{name:<13} {value}")


if __name__ == "__main__":
    main()
