"""The options that several commands share."""

from argparse import ArgumentParser
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import TypeVar

T = TypeVar("T")


class UsageError(Exception):
    """A bad argument, which the command line reports with its usage and no traceback."""


def add_out(parser: ArgumentParser) -> None:
    parser.add_argument("--out", type=Path, default=Path("results"), help="folder for the files")


def add_filter(parser: ArgumentParser) -> None:
    parser.add_argument("-k", default="", metavar="TEXT", help="only cases with TEXT in their name")


def matching(cases: Iterable[T], text: str, name_of: Callable[[T], str] = str) -> Iterator[T]:
    """The cases that `-k text` selects. It is lazy, because a case may hold large inputs."""
    found = False
    for case in cases:
        if text in name_of(case):
            found = True
            yield case
    if not found:
        raise UsageError(f"no case matches {text!r}")
