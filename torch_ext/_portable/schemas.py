"""Defines the operators from the C++ sources, which always ship, so no schema is written twice."""

import ast
import re
from collections.abc import Iterator
from pathlib import Path

import torch

# A call of `define`, from csrc/ops/support/registration.h: its string literals, and any tags.
_DEFINITION = re.compile(r'\bdefine\(\s*library,((?:\s*"(?:[^"\\]|\\.)*")+)([^;]*);')

_library = torch.library.Library("ext", "FRAGMENT")


def read_definitions(sources: Path) -> Iterator[tuple[str, list[torch.Tag]]]:
    for path in sorted(sources.glob("ops/*.cpp")):
        for literals, rest in _DEFINITION.findall(path.read_text(encoding="utf-8")):
            tags = [getattr(torch.Tag, name) for name in re.findall(r"at::Tag::(\w+)", rest)]
            if torch.Tag.needs_exact_strides not in tags:
                tags.append(torch.Tag.flexible_layout)
            yield ast.literal_eval(f"({literals})"), [*tags, torch.Tag.pt2_compliant_tag]


def define_operators(sources: Path) -> None:
    for schema, tags in read_definitions(sources):
        _library.define(schema, tags=tags)
