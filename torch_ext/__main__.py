"""`python -m torch_ext` reports the installation."""

import torch

from torch_ext._build import recipe
from torch_ext._native import direct


def main() -> None:
    report = {
        "binary": direct.__file__,
        **recipe.environment(),
        "kernels": f"CPU ({direct.cpu_isa()})",
        "threads": torch.get_num_threads(),
    }
    for name, value in report.items():
        print(f"{name:<13} {value}")


if __name__ == "__main__":
    main()
