"""Runs one benchmark of torch_ext. `python -m benchmarks COMMAND --help` describes each."""

import argparse
import importlib
import sys
from collections.abc import Sequence

from benchmarks.options import UsageError

# Each command's module and summary. The module defines `run(args)`, which may return an exit
# status, and `add_arguments(parser)` if it has options. Only the chosen module is imported, so no
# command needs another's dependencies.
COMMANDS = {
    "operators": ("operators.command", "each operator against stock PyTorch"),
    "jobs": ("jobs.command", "whole jobs with and without torch_ext"),
    "sweep": ("sweep.command", "every operator and backward on random calls"),
    "accelerated": ("sweep.accelerated", "stock calls on random shapes, accelerate on and off"),
    "peers": ("peers", "large calls against NumPy, OpenCV, ONNX Runtime and JAX"),
    "scaling": ("scaling", "how time and memory grow with the size of a call"),
    "busy": ("busy", "stack and cat while other processes use the cores"),
    "import": ("importing", "the time and memory that importing torch_ext takes"),
    "gpu-check": ("gpu_check.command", "build, test and time the CUDA kernels"),
    "compare": ("compare", "two saved runs, from before and after a change"),
}


def main(argv: Sequence[str]) -> int:
    top = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    commands = top.add_subparsers(dest="command", required=True, metavar="COMMAND")
    for name, (_, summary) in COMMANDS.items():
        commands.add_parser(name, help=summary)
    name = top.parse_args(argv[:1]).command
    module = importlib.import_module(f"benchmarks.{COMMANDS[name][0]}")

    parser = argparse.ArgumentParser(prog=f"{top.prog} {name}", description=module.__doc__)
    if hasattr(module, "add_arguments"):
        module.add_arguments(parser)
    # A command that sets a default for `forwarded` gets the arguments after `--` there, unparsed.
    if "--" in argv and parser.get_default("forwarded") is not None:
        split = argv.index("--")
        parser.set_defaults(forwarded=argv[split + 1 :])
        argv = argv[:split]
    try:
        return module.run(parser.parse_args(argv[1:])) or 0
    except UsageError as error:
        parser.error(str(error))


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
