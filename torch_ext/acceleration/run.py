"""`python -m torch_ext run`: runs a program as `python` would, with `accelerate` on.

A program may set variables such as `OMP_NUM_THREADS` before it imports torch, and `python -m`
would import torch first, with the package. So the process starts again on this file alone, which
imports the package only when the program imports torch.
"""

import atexit
import builtins
import importlib.machinery
import importlib.util
import os
import pkgutil
import runpy
import sys
from types import ModuleType
from typing import Any, NoReturn

USAGE = "python -m torch_ext run (script | -m module | -c code) [arguments]"

_PACKAGE = os.path.dirname(os.path.dirname(os.path.abspath(__file__)))


def restart_if_command_is_run() -> None:
    """For the package's import. While `python -m` imports a package, `sys.argv[0]` is "-m"."""
    # Elsewhere than on POSIX, `exec` starts a second process and ends the first.
    if getattr(sys, "argv", [])[:2] != ["-m", "run"] or os.name != "posix":
        return
    *options, module = sys.orig_argv[1 : 1 - len(sys.argv)]
    if module == "torch_ext" and options[-1] == "-m":
        os.execv(sys.executable, [sys.executable, *options[:-1], __file__, *sys.argv[2:]])


def run(command: list[str]) -> None:
    """`command` is what would follow `python`. Its exception or exit status is the process's."""
    first = command[0] if command else "-m"
    if first in ("-h", "--help"):
        print(f"usage: {USAGE}")
        return
    if first.startswith("-m") and first != "-m":
        command[:1], first = ["-m", first[2:]], "-m"
    if first in ("-m", "-c") and len(command) < 2:
        _exit_with_usage("a script, a module or code is required")
    if first not in ("-m", "-c") and not os.path.exists(first):
        _exit_with_usage(f"script is {first!r}; it must be a file, or a folder with a __main__.py")

    # A fresh module that stays `__main__`, so that pickles find its classes even at exit.
    main: Any = ModuleType("__main__")
    main.__builtins__, main.__annotations__ = builtins, {}
    sys.modules["__main__"] = main
    # These two private calls are those that the interpreter makes itself.
    if first == "-m":
        _start(["-m", *command[2:]], os.getcwd())
        runpy._run_module_as_main(command[1])  # type: ignore[attr-defined]
    elif first == "-c":
        _start(["-c", *command[2:]], "")
        exec(compile(command[1], "<string>", "exec"), vars(main))
    elif pkgutil.get_importer(path := os.path.join(os.getcwd(), first)) is not None:
        _start(command, path, is_required=True)
        runpy._run_module_as_main("__main__", alter_argv=False)  # type: ignore[attr-defined]
    else:
        _start(command, os.path.dirname(os.path.realpath(path)))
        main.__file__, main.__cached__ = path, None
        exec(_read_code(main), vars(main))


def _exit_with_usage(problem: str) -> NoReturn:
    print(f"usage: {USAGE}\npython -m torch_ext run: error: {problem}", file=sys.stderr)
    sys.exit(2)


def _read_code(main: Any) -> Any:
    if main.__file__.endswith(".pyc"):
        main.__loader__ = importlib.machinery.SourcelessFileLoader("__main__", main.__file__)
        return main.__loader__.get_code("__main__")
    main.__loader__ = importlib.machinery.SourceFileLoader("__main__", main.__file__)
    return compile(main.__loader__.get_data(main.__file__), main.__file__, "exec")


def _start(arguments: list[str], folder: str, *, is_required: bool = False) -> None:
    """Sets `sys.argv`, puts the program's `folder` on the path, and waits for torch's import."""
    sys.argv = arguments
    if not (sys.flags.isolated or getattr(sys.flags, "safe_path", False)):
        sys.path[0] = folder
    elif is_required:
        sys.path.insert(0, folder)
    if importlib.util.find_spec("torch_ext") is None:  # a checkout that is not installed
        sys.path.append(os.path.dirname(_PACKAGE))

    imports = os.path.join(_PACKAGE, "_core", "imports.py")
    when_imported = runpy.run_path(imports)["when_imported"]
    atexit.register(_print_counts, os.getpid())
    when_imported("torch_ext", lambda package: package.accelerate())
    when_imported("torch", lambda _: importlib.import_module("torch_ext"))


def _print_counts(process: int) -> None:
    package: Any = sys.modules.get("torch_ext")
    accelerate = getattr(package, "accelerate", None)
    if os.getpid() != process or accelerate is None:  # a forked child, or no use of torch
        return
    lines = [f"{'torch_ext':<16}{'served':>12}{'MiB':>12}{'declined':>12}{'MiB':>12}"]
    for name, counts in accelerate.counts().items():
        lines.append(
            f"{name:<16}{counts.served_calls:>12,}{counts.served_bytes / 2**20:>12,.1f}"
            f"{counts.declined_calls:>12,}{counts.declined_bytes / 2**20:>12,.1f}"
        )
    usage = package.acceleration.cache.usage()
    lines.append(
        f"Large tensors took {usage.allocated / 2**20:,.1f} MiB, "
        f"of which {usage.reused / 2**20:,.1f} MiB were reused"
    )
    print(*lines, sep="\n", file=sys.stderr)


if __name__ == "__main__":
    run(sys.argv[1:])
