"""`python -m torch_ext` reports the installation, or runs a script with `accelerate` on."""

import argparse
import sys
from pathlib import Path

import torch

from torch_ext import __version__
from torch_ext._build import recipe
from torch_ext._core.native import HAS_KERNELS, WHY_NO_KERNELS, direct
from torch_ext.acceleration.run import run


def operators_library() -> Path:
    return Path(str(direct.__file__)).with_name(recipe.OPERATORS_LIBRARY)


def describe_binary() -> dict[str, object]:
    if not HAS_KERNELS:
        return {"torch": torch.__version__, "kernels": f"none, because {WHY_NO_KERNELS}"}
    record = recipe.read_record(Path(str(direct.__file__)).parent) or {}
    gpus = record.get("gpus", recipe.NO_GPUS)
    cuda = recipe.choose_toolkit()[1] if gpus == recipe.NO_GPUS else f"CUDA ({gpus})"
    return {
        "binary": direct.__file__,
        "library": operators_library(),
        **recipe.environment(),
        "kernels": f"CPU ({direct.cpu_isa()}), {cuda}",
    }


def report_installation() -> None:
    report = {"torch_ext": __version__, **describe_binary(), "threads": torch.get_num_threads()}
    for name, value in report.items():
        print(f"{name:<13} {value}")


def main() -> None:
    if sys.argv[1:2] == ["run"]:  # the rest is the program's to the letter, and not for argparse
        return run(sys.argv[2:])
    parser = argparse.ArgumentParser(prog="python -m torch_ext", description=__doc__)
    parser.add_argument(
        "--library", action="store_true", help="print the path of the library for C++ programs"
    )
    parser.add_subparsers().add_parser("run", help="run a program, and count the calls served")
    args = parser.parse_args()
    if args.library and not HAS_KERNELS:
        parser.error(f"there is no library, because {WHY_NO_KERNELS}")
    elif args.library:
        print(operators_library())
    else:
        report_installation()


if __name__ == "__main__":
    main()
