"""Defines the operators from `csrc/ops/schemas.inc`, where there is no native library to do so."""

from pathlib import Path

import torch

_library = torch.library.Library("ext", "FRAGMENT")


def read_definitions(sources: Path) -> list[tuple[str, list[torch.Tag]]]:
    """Returns each schema with its tags."""
    # The first line and the last make the file a C++ string.
    lines = (sources / "ops/schemas.inc").read_text(encoding="utf-8").splitlines()[1:-1]
    return [_parse(line) for line in lines if line and not line.startswith("#")]


def _parse(line: str) -> tuple[str, list[torch.Tag]]:
    schema, *names = line.split(" @")
    if "needs_exact_strides" not in names:
        names.append("flexible_layout")
    return schema, [getattr(torch.Tag, name) for name in ("pt2_compliant_tag", *names)]


def define_operators(sources: Path) -> None:
    for schema, tags in read_definitions(sources):
        _library.define(schema, tags=tags)
